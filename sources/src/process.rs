//! The `process` source: a count of work from command lines.

use std::sync::Arc;

use idlefirst_core::policy::ProcessRule;
use idlefirst_core::work::process::without_hook;
use idlefirst_core::work::{Measurement, Reading};

use crate::probe::{Containers, Probe, Read, Target, TargetError};
use crate::proc;

#[derive(Debug)]
pub(crate) struct ProcessProbe(pub ProcessRule);

impl Probe for ProcessProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.count(&target).unwrap_or_else(|error| Reading::failed(error).into())))
    }
}

impl ProcessProbe {
    fn count(&self, target: &Target) -> Result<Measurement, TargetError> {
        let processes = without_hook(proc::read(&target.proc_root, &target.pids()?)?);
        let commands: Vec<_> = processes.iter().map(|process| process.command.as_str()).collect();
        let reading = match target.containers {
            Containers::Own { is_first: false } if !self.0.matches(&commands) => Reading::Count(0.0),
            _ if commands.is_empty() => return Err(TargetError::NoProcess),
            _ => self.0.count(&commands).into(),
        };
        Ok(Measurement { awaits_stop: self.0.awaits_stop(&commands), ..reading.into() })
    }
}
