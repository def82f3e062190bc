//! This container, seen from inside.

use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::record::StopTarget;
use idlefirst_core::gauge::Gauge;
use idlefirst_core::process::Process;
use idlefirst_core::verdict::Reading;
use idlefirst_core::worker;
use idlefirst_sources::gauge;
use idlefirst_sources::process::{self, ProcessError};

use crate::settings::Settings;

const GAUGE_TIMEOUT: Duration = Duration::from_secs(2);

pub fn proc_root() -> &'static Path {
    Path::new("/proc")
}

pub fn processes() -> Result<Vec<Process>, ProcessError> {
    process::read(proc_root(), &process::own_container(proc_root())?)
}

pub fn first_process() -> Option<Process> {
    worker::oldest(&processes().ok()?).cloned()
}

/// The kernel drops a TERM that a container's process 1 does not catch.
pub fn is_deaf_to_term() -> bool {
    first_process().is_some_and(|first| first.pid == 1 && !first.handles(signal_hook::consts::SIGTERM))
}

pub fn this_process() -> Option<Process> {
    process::read(proc_root(), &[std::process::id()]).ok()?.pop()
}

/// False when in doubt.
pub fn has_gone(target: StopTarget) -> bool {
    process::read(proc_root(), &[target.pid])
        .is_ok_and(|found| found.iter().all(|process| process.start_ticks != target.start_ticks))
}

/// Reads the gauge at the first of the pod's addresses that answers.
pub async fn read_gauge(settings: &Settings, gauge: &Gauge) -> Reading {
    let mut first_refusal = None;
    for address in settings.own_addresses() {
        match gauge::read(address, gauge, GAUGE_TIMEOUT).await {
            Err(error) if error.is_unreachable() => first_refusal = first_refusal.or(Some(error)),
            answer => return answer.into(),
        }
    }
    first_refusal.map_or(Reading::Pending, |error| Reading::Failed(error.to_string()))
}
