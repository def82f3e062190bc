//! What an unknown worker still has in hand while it shuts down: calls that are no polls, and children.
//!
//! The agent asks from the start of the drain, so that the worker's polls are known by the end of its own grace. Here a
//! reading is "in the drain" once the worker has had its signal.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use idlefirst_core::drain::stop_target::{self, is_shell};
use idlefirst_core::policy::{Policy, Setting, Signal, Source};
use idlefirst_core::work::Reading;
use idlefirst_core::work::unfinished::job_children;
use idlefirst_sources::probe::{Probe, Read, Target, TargetError};
use idlefirst_sources::proc;

#[derive(Debug)]
pub struct UnfinishedProbe {
    calls: Option<Arc<dyn Probe>>,
    /// The children that the worker had at its signal, by PID and start. One that it starts later may be its next job.
    children: Mutex<BTreeSet<(u32, u64)>>,
}

impl Probe for UnfinishedProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || Reading::from(self.count(&target)).into()))
    }
}

impl UnfinishedProbe {
    /// A host-network pod's calls cannot be told from its node's.
    pub fn new(host_network: bool) -> Self {
        let all_calls = Policy::restate(&[(Setting::Calls.key(), "all".into())].into());
        let calls = all_calls.and_then(|policy| idlefirst_sources::probe(Source::Calls, &policy));
        Self { calls: if host_network { None } else { calls }, children: Mutex::default() }
    }

    fn count(&self, target: &Target) -> Result<f64, TargetError> {
        let all = proc::read(&target.proc_root, &target.pids()?)?;
        // Node drops its own handler at the first TERM, which shows that the app has none.
        let stop_target::Target::Handles(workers) = stop_target::target(all.clone(), Signal::TERM.number, None) else {
            return Ok(0.0);
        };
        // The child of an entrypoint script is the app itself.
        let parents = workers.iter().filter(|worker| !is_shell(worker));
        let now = parents.flat_map(|worker| job_children(worker, &all)).map(|child| (child.pid, child.start_ticks));
        let (now, mut children) =
            (now.collect::<BTreeSet<_>>(), self.children.lock().unwrap_or_else(PoisonError::into_inner));
        *children = if target.is_drain { &*children & &now } else { now };

        let usual = Arc::new(Target { is_drain: false, ..target.clone() });
        let calls = match self.calls.clone().map(|calls| calls.read(usual)) {
            Some(Read::Blocking(read)) => read().reading,
            Some(Read::Async(_)) | None => Reading::Count(0.0),
        };
        Ok(children.len() as f64 + if let Reading::Count(calls) = calls { calls } else { 0.0 })
    }
}
