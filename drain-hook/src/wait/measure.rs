//! Measures from inside the container, while the agent is away or cannot tell.

use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::progress::{Sample, needs_samples};
use idlefirst_core::policy::{Policy, ProcessRule};
use idlefirst_core::process::without_hook;
use idlefirst_core::quantity::Millicores;
use idlefirst_core::time::Moment;
use idlefirst_core::verdict::{CpuWindow, Reading, Readings};
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::connections::Counter;

use super::drain::{Contact, Drain};
use crate::container::{self, proc_root};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub async fn measure(drain: &Drain<'_>, policy: &Policy) {
    let mut meter = CpuMeter::default();
    let counter = Counter::default();
    while needs_samples(policy) {
        let asked_at = drain.now();
        // CPU is read all along, so that its window is full when the agent goes.
        let cpu = policy.cpu.map(|threshold| meter.read(asked_at, policy.cpu_window(), threshold));
        if drain.contact.get() != Contact::Untried && drain.agent_verdict().is_none() {
            let mut readings = Readings { cpu, ..Readings::default() };
            let mut awaits_stop = false;
            if let Some(rule) = &policy.process {
                let reading;
                (reading, awaits_stop) = count_processes(rule, drain.leads());
                readings.process = Some(reading);
            }
            if !policy.connections.is_empty() {
                readings.connections = Some(count_connections(drain, &counter, &policy.connections));
            }
            if let Some(gauge) = &policy.gauge {
                readings.gauge = Some(container::read_gauge(drain.settings, gauge).await);
            }
            let activity = readings.activity(policy);
            let sample = Sample { asked_at, answered_at: drain.now(), activity, awaits_stop, last_work: None };
            drain.own_sample.replace(Some(sample));
            drain.news.notify_one();
        } else {
            drain.own_sample.take();
        }
        drain.pace(asked_at).await;
    }
}

/// Each hook sees its own container alone. Only the first measured one must show the worker.
fn count_processes(rule: &ProcessRule, leads: bool) -> (Reading, bool) {
    match container::processes().map(without_hook) {
        Ok(processes) => {
            let commands: Vec<&str> = processes.iter().map(|process| process.command.as_str()).collect();
            let count = if leads || rule.matches(&commands) { rule.count(&commands) } else { Reading::Count(0.0) };
            (count, rule.awaits_stop(&commands))
        }
        Err(error) => (Reading::Failed(error.to_string()), false),
    }
}

fn count_connections(drain: &Drain<'_>, counter: &Counter, ports: &[u16]) -> Reading {
    let node = drain.settings.agent.map(|agent| agent.ip());
    counter.count(proc_root(), std::process::id(), ports, node.as_slice()).map(f64::from).into()
}

#[derive(Default)]
struct CpuMeter {
    /// The cgroup, and its use at the last reading.
    last: Option<(Cgroup, Duration)>,
    window: CpuWindow,
}

impl CpuMeter {
    fn read(&mut self, now: Moment, window: Duration, threshold: Millicores) -> Reading {
        match self.used() {
            Ok(used) => self.window.record(now, used, window, threshold),
            Err(error) => {
                *self = Self::default();
                Reading::Failed(error.to_string())
            }
        }
    }

    fn used(&mut self) -> Result<Duration, CgroupError> {
        let (cgroup, before) = match self.last.take() {
            Some((cgroup, before)) => (cgroup, Some(before)),
            None => (Cgroup::own(Path::new(CGROUP_ROOT), proc_root())?, None),
        };
        let total = cgroup.cpu_usage()?;
        self.last = Some((cgroup, total));
        Ok(total.saturating_sub(before.unwrap_or(total)))
    }
}
