//! Which children of an unknown worker may be its jobs.

use super::process::Process;

/// A child that starts this soon after its parent is part of the worker: a pool, a browser or a helper. In clock ticks.
const START_UP_TICKS: u64 = 300;

/// Those that run another program than the worker, and that it started after its own start-up.
pub fn job_children<'a>(worker: &'a Process, all: &'a [Process]) -> impl Iterator<Item = &'a Process> {
    all.iter().filter(move |child| {
        child.parent == worker.pid
            && child.name != worker.name
            && child.start_ticks >= worker.start_ticks + START_UP_TICKS
    })
}
