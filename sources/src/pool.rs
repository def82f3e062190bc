//! The `pool` source: reads what a worker's processes and threads wait for.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use idlefirst_core::drain::stop_target::{Regex, program_pattern, workers};
use idlefirst_core::policy::{Policy, Pool};
use idlefirst_core::work::process::{Process, without_hook};
use idlefirst_core::work::{Reading, pool};

use crate::probe::{Probe, Read, Target, TargetError};
use crate::proc;

/// An idle thread wakes now and then, but not twice within this time.
const SECOND_LOOK: Duration = Duration::from_millis(30);

#[derive(Debug)]
pub(crate) struct PoolProbe {
    pool: Pool,
    program: Regex,
    /// The sockets that the worker had when it last waited for jobs, by descriptor.
    sockets_in_service: Mutex<BTreeMap<u32, String>>,
}

impl Probe for PoolProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.count(&target).unwrap_or_else(Reading::failed).into()))
    }
}

impl PoolProbe {
    pub fn new(policy: &Policy) -> Option<Self> {
        Some(Self {
            pool: policy.pool?,
            program: program_pattern(policy.preset?)?,
            sockets_in_service: Mutex::default(),
        })
    }

    fn count(&self, target: &Target) -> Result<Reading, TargetError> {
        let all = without_hook(proc::read(&target.proc_root, &target.pids()?)?);
        let mut workers = workers(&all, &self.program);
        // A probe such as `celery inspect ping` is started from outside, as only the container's first process is too.
        let first = all.iter().map(|process| process.start_ticks).min();
        workers
            .retain(|worker| Some(worker.start_ticks) == first || all.iter().any(|other| other.pid == worker.parent));
        if workers.is_empty() && target.is_beside_worker() {
            return Ok(Reading::Count(0.0));
        }
        if let (Pool::PipeReaders, [worker]) = (self.pool, &workers[..])
            && self.has_shut_down(&target.proc_root, worker.pid)
        {
            return Ok(Reading::Count(0.0));
        }
        let root = &target.proc_root;
        let is_fed = |process: &Process| reads_from_parent(root, process).unwrap_or(false);
        let count = || pool::count(self.pool, &workers, &all, |pid| waits(root, pid), is_fed);
        let jobs = count().and_then(|jobs| match self.pool {
            Pool::LockWaiters if jobs > 0 => {
                std::thread::sleep(SECOND_LOOK);
                Ok(count()?.min(jobs))
            }
            _ => Ok(jobs),
        });
        Ok(jobs.map(|jobs| jobs as f64).into())
    }

    /// Whether Celery has finished its shutdown, and Python now only waits for a thread that the app left running. Celery
    /// needs its connections to the broker until its last job is acknowledged, and closes them only then.
    fn has_shut_down(&self, proc_root: &Path, pid: u32) -> bool {
        let main_wait = fs::read_to_string(proc_root.join(format!("{pid}/wchan"))).unwrap_or_default();
        let mut in_service = self.sockets_in_service.lock().unwrap_or_else(PoisonError::into_inner);
        if main_wait.contains("poll") {
            *in_service = sockets(proc_root, pid);
        }
        main_wait.contains("futex") && {
            let left = sockets(proc_root, pid);
            let has_closed_first =
                in_service.values().next().is_some_and(|first| left.values().all(|own| own != first));
            has_closed_first && left.len() * 2 < in_service.len()
        }
    }
}

fn sockets(proc_root: &Path, pid: u32) -> BTreeMap<u32, String> {
    let descriptors = fs::read_dir(proc_root.join(format!("{pid}/fd"))).into_iter().flatten().flatten();
    let socket = |entry: fs::DirEntry| {
        let target =
            fs::read_link(entry.path()).ok()?.to_str().filter(|target| target.starts_with("socket:"))?.to_owned();
        Some((entry.file_name().to_str()?.parse().ok()?, target))
    };
    descriptors.filter_map(socket).collect()
}

/// Whether the parent has open what the process waits on. The first argument of a blocked `read` is its descriptor.
fn reads_from_parent(proc_root: &Path, process: &Process) -> Option<bool> {
    let call = fs::read_to_string(proc_root.join(format!("{}/syscall", process.pid))).ok()?;
    let descriptor = u32::from_str_radix(call.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()?;
    let pipe = fs::read_link(proc_root.join(format!("{}/fd/{descriptor}", process.pid))).ok()?;
    let mut parents = fs::read_dir(proc_root.join(format!("{}/fd", process.parent))).ok()?.flatten();
    Some(parents.any(|entry| fs::read_link(entry.path()).is_ok_and(|own| own == pipe)))
}

/// The first thread comes first. Empty if the process has gone.
fn waits(proc_root: &Path, pid: u32) -> Option<Vec<String>> {
    let dir = proc_root.join(pid.to_string());
    // This link has the same guard as `wchan`, which answers a stranger with the `0` of a running thread.
    if fs::read_link(dir.join("cwd")).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) {
        return None;
    }
    let threads = fs::read_dir(dir.join("task")).into_iter().flatten().flatten();
    Some(threads.filter_map(|thread| fs::read_to_string(thread.path().join("wchan")).ok()).collect())
}
