//! This container, seen from inside.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::drain::hook_state::StopDone;
use idlefirst_core::drain::stop_target;
use idlefirst_core::work::process::Process;
use idlefirst_sources::probe::{Containers, Target};
use idlefirst_sources::proc::{self, ProcessError};

use crate::settings::Settings;

const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub fn proc_root() -> &'static Path {
    Path::new("/proc")
}

pub fn processes() -> Result<Vec<Process>, ProcessError> {
    proc::read(proc_root(), &proc::own_container(proc_root())?)
}

/// What the container's own command has started.
pub fn app_processes() -> Vec<Process> {
    stop_target::app_processes(processes().unwrap_or_default())
}

pub fn first_process() -> Option<Process> {
    stop_target::oldest(&processes().ok()?).cloned()
}

/// Since the container's first process started.
pub fn age() -> Duration {
    first_process().and_then(|first| proc::age(proc_root(), &first).ok()).unwrap_or(Duration::MAX)
}

/// The text of an entrypoint script. A relative path starts at the container's working directory, as this process does.
pub fn script(path: &str) -> Option<String> {
    const MOST_BYTES: u64 = 256 * 1024;
    let mut text = Vec::new();
    Path::new(path).is_file().then(|| File::open(path)?.take(MOST_BYTES).read_to_end(&mut text))?.ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

pub fn this_process() -> Option<Process> {
    proc::read(proc_root(), &[std::process::id()]).ok()?.pop()
}

/// Whether a stop went to processes, and all of them have gone. False when in doubt.
pub fn have_gone(stop: &StopDone) -> bool {
    stop.target.is_some()
        && stop.targets().all(|target| {
            let found = proc::read(proc_root(), &[target.pid]);
            found.is_ok_and(|found| found.iter().all(|process| process.start_ticks != target.start_ticks))
        })
}

/// The pod, for a probe that runs in this container.
pub fn target(settings: &Settings, is_first: bool, is_drain: bool) -> Arc<Target> {
    Arc::new(Target {
        proc_root: proc_root().into(),
        containers: Containers::Own { is_first },
        addresses: settings.own_addresses(),
        node_addresses: settings.agent.map(|agent| agent.ip()).into_iter().collect(),
        meshed: false,
        is_drain,
        timeout: READ_TIMEOUT,
    })
}
