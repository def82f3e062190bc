//! What an unknown worker still has in hand while it shuts down: calls that are no polls, and children.
//!
//! It is read when the pod starts, until it is known how the worker fetches its jobs, and then again through the drain.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use idlefirst_core::drain::stop_target::{self, is_shell};
use idlefirst_core::policy::Signal;
use idlefirst_core::protocol::reader::{Order, Phase};
use idlefirst_core::work::unfinished::job_children;
use idlefirst_core::work::{Measurement, Reading};
use idlefirst_sources::exchanges::ExchangeProbe;
use idlefirst_sources::probe::{Target, TargetError};
use idlefirst_sources::proc;

#[derive(Debug)]
pub struct Unfinished {
    calls: Option<ExchangeProbe>,
    /// The children that the worker had at its signal, by PID and start. One that it starts later may be its next job.
    children: Mutex<BTreeSet<(u32, u64)>>,
}

impl Unfinished {
    /// A host-network pod's calls cannot be told from its node's.
    pub fn new(order: &Order) -> Self {
        let calls = (!order.host_network).then(|| ExchangeProbe::of_unknown_worker(order.is_service));
        Self { calls, children: Mutex::default() }
    }

    pub fn rests(&self) -> bool {
        !self.calls.as_ref().is_some_and(ExchangeProbe::is_learning)
    }

    pub fn measure(&self, target: &Target, phase: Phase) -> Measurement {
        let reading = Reading::from(self.count(target, phase));
        Measurement { totals: self.calls.as_ref().map(|calls| (calls.fetches(), 0)), ..reading.into() }
    }

    fn count(&self, target: &Target, phase: Phase) -> Result<f64, TargetError> {
        let calls = || match self.calls.as_ref().map(|calls| calls.count(target)) {
            Some(Ok(Reading::Count(calls))) => calls,
            _ => 0.0,
        };
        if phase == Phase::Running {
            // The reading only serves to learn how the worker fetches its jobs.
            calls();
            return Ok(0.0);
        }
        let all = proc::read(&target.proc_root, &target.pids()?)?;
        let workers = match stop_target::target(all.clone(), Signal::TERM.number, None) {
            stop_target::Target::Handles(workers) => workers,
            // Node has no handler after its first TERM, both where the app set none and where it used `process.once`.
            stop_target::Target::Unhandled(worker) if phase == Phase::Signalled => {
                self.calls.iter().for_each(ExchangeProbe::note_no_handler);
                vec![worker]
            }
            _ => return Ok(0.0),
        };
        // The child of an entrypoint script is the app itself.
        let parents = workers.iter().filter(|worker| !is_shell(worker));
        let now: BTreeSet<_> =
            parents.flat_map(|worker| job_children(worker, &all)).map(|child| (child.pid, child.start_ticks)).collect();
        let mut children = self.children.lock().unwrap_or_else(PoisonError::into_inner);
        *children = if phase == Phase::Signalled { &*children & &now } else { now };
        Ok(children.len() as f64 + calls())
    }
}
