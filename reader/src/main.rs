//! The node's reader. It reads what takes privilege to read: pods' sockets, wait states and logs.
//!
//! It has no API token and listens on no network. It answers the agent over a Unix socket, and only ever with counts.

mod gauge;
mod logs;
mod node;
mod serve;
mod unfinished;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::Parser;
use idlefirst_core::policy::{PRESETS_ENV, Preset};
use idlefirst_sources::cgroup::Cgroups;
use idlefirst_sources::readers::Readers;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::UnixListener;

use node::Node;

/// Reads pods' sockets, wait states and logs for the agent, and gives out only counts.
#[derive(Parser)]
#[command(name = "idlefirst-reader", version)]
struct Flags {
    /// The Unix socket to listen on
    #[arg(long)]
    socket: PathBuf,
    /// Where the node's cgroups are mounted
    #[arg(long, default_value = "/sys/fs/cgroup")]
    cgroup_root: PathBuf,
    /// Where the kubelet's folder of pods' logs is mounted
    #[arg(long, default_value = "/var/log/pods")]
    log_root: PathBuf,
    /// More presets, as JSON
    #[arg(long, env = PRESETS_ENV, default_value = "{}")]
    presets: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let flags = Flags::parse();
    // The agent names a preset that is wrong.
    let _ = Preset::add(&flags.presets);
    signal_hook::flag::register_conditional_shutdown(signal_hook::consts::SIGTERM, 0, Arc::new(AtomicBool::new(true)))?;
    // Each pod takes a few open files.
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;

    let _ = fs::remove_file(&flags.socket);
    let listener = UnixListener::bind(&flags.socket)?;
    // The agent runs as another user. Only the containers of this pod mount the socket's folder.
    fs::set_permissions(&flags.socket, Permissions::from_mode(0o666))?;
    let node = Arc::new(Node {
        cgroups: Cgroups::new(&flags.cgroup_root),
        log_root: flags.log_root,
        readers: Readers::start(),
    });
    loop {
        match listener.accept().await {
            Ok((agent, _)) => drop(tokio::spawn(serve::serve(agent, node.clone()))),
            // The error of a full table of files lasts until another connection closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
