//! The `process` source: a count of work from command lines.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use idlefirst_core::policy::ProcessRule;
use idlefirst_core::work::process::without_hook;
use idlefirst_core::work::{Measurement, Reading};

use crate::probe::{Probe, Read, Target, TargetError, thread_time};
use crate::proc;

/// The CPU time that a pattern may take over one reading.
const MOST_TIME: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct ProcessProbe {
    rule: ProcessRule,
    /// The last answer, by the hash of its command lines. They seldom change, and matching is most of the cost.
    last: Mutex<Option<(u64, Measurement)>>,
}

impl Probe for ProcessProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.count(&target).unwrap_or_else(|error| Reading::failed(error).into())))
    }
}

impl ProcessProbe {
    pub fn new(rule: ProcessRule) -> Self {
        Self { rule, last: Mutex::default() }
    }

    fn count(&self, target: &Target) -> Result<Measurement, TargetError> {
        let (pids, mut hasher) = (target.pids()?, DefaultHasher::new());
        (&pids, proc::commands(&target.proc_root, &pids)?).hash(&mut hasher);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = last.as_ref().filter(|(hash, _)| *hash == hasher.finish()) {
            return Ok(known.clone());
        }
        let processes = without_hook(proc::read(&target.proc_root, &pids)?);
        let commands: Vec<_> = processes.iter().map(|process| process.command.as_str()).collect();
        let (began, mut bearing) = (thread_time(), Vec::new());
        let in_time = commands.iter().all(|command| {
            bearing.extend(self.rule.bears_on(command).then_some(*command));
            thread_time() - began < MOST_TIME
        });
        let reading = if !in_time {
            Reading::failed("the pattern takes too long on these command lines: anchor it with ^")
        } else if target.is_beside_worker() && bearing.is_empty() {
            Reading::Count(0.0)
        } else if commands.is_empty() {
            return Err(TargetError::NoProcess);
        } else {
            self.rule.count(&bearing).into()
        };
        let measurement = Measurement { awaits_stop: in_time && self.rule.awaits_stop(&bearing), ..reading.into() };
        // The command lines were read twice, and a title that changed in between must not be kept under the old hash.
        let mut again = DefaultHasher::new();
        (&pids, proc::commands(&target.proc_root, &pids)?).hash(&mut again);
        *last = (again.finish() == hasher.finish()).then(|| (hasher.finish(), measurement.clone()));
        Ok(measurement)
    }
}
