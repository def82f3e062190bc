//! The command line.

use clap::{ArgAction, Parser};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::limits::Limits;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::PRESETS_ENV;
use idlefirst_k8s::process::Logging;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

/// Watches this node's pods, measures which are working, and publishes that on them.
#[derive(Clone, Debug, Parser)]
#[command(name = "idlefirst-agent", version)]
pub struct Config {
    /// The node that this agent serves
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,
    /// The node's address, where hooks call
    #[arg(long, env = "NODE_IP")]
    pub node_ip: IpAddr,
    /// The port of the API and the metrics. Hooks call the default one
    #[arg(long, default_value_t = keys::AGENT_PORT)]
    pub port: u16,
    /// Where the node's cgroups are mounted
    #[arg(long, default_value = "/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
    /// Where the node's processes are listed
    #[arg(long, default_value = "/proc")]
    pub proc_root: PathBuf,
    /// Where the node's reader listens. Without it, sockets, wait states and logs are not read
    #[arg(long)]
    pub reader_socket: Option<PathBuf>,
    /// More presets, as JSON
    #[arg(long, env = PRESETS_ENV, default_value = "{}")]
    pub presets: String,
    /// Kill an app that runs past its own grace period after a drain
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub enforce_grace: bool,
    /// Measure and report, but publish nothing and kill nothing
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub dry_run: bool,
    /// Also protect with karpenter.sh/do-not-evict
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub legacy_do_not_evict: bool,
    /// The cap on any pod's drain-timeout
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    pub max_drain_timeout: Duration,
    /// The cap on any pod's protect-for
    #[arg(long, default_value = "168h", value_parser = parse_duration)]
    pub max_protect_for: Duration,
    /// A label that marks an autoscaled node. May be repeated
    #[arg(
        long = "autoscaled-label",
        value_name = "KEY[=VALUE]",
        default_values = [keys::KARPENTER_NODE_POOL, keys::KARPENTER_V1ALPHA5_PROVISIONER]
    )]
    pub autoscaled_labels: Vec<String>,
    /// How long a Karpenter node that jobs hold in turn is left unprotected
    #[arg(long, default_value = "6m", value_parser = parse_duration)]
    pub karpenter_window: Duration,
    /// The same for any other autoscaled node. It needs the controller's eviction guard
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    pub cluster_autoscaler_window: Duration,
    /// Give a namespace's label and settings to the pods in it that the webhook has missed
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub namespace_defaults: bool,
    /// The namespace that idlefirst runs in, where a pause and the history are stored
    #[arg(long)]
    pub namespace: Option<String>,
    /// A namespace whose label counts for nothing. May be repeated
    #[arg(long = "exclude-namespace")]
    pub excluded_namespaces: Vec<String>,
    /// Raise the CPU request of a loaded pod that sets burst-cpu
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub bursts: bool,
    /// The quiet time after which a raised request goes back
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    pub burst_shrink_after: Duration,
    #[command(flatten)]
    pub logging: Logging,
}

impl Config {
    pub fn limits(&self) -> Limits {
        Limits { drain: self.max_drain_timeout, protection: self.max_protect_for }
    }
}
