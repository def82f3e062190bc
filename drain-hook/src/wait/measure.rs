//! Measures from inside the container, while the agent is away or cannot tell.

use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::completion::{Sample, needs_samples};
use idlefirst_core::policy::{Policy, Source};
use idlefirst_core::work::{Activity, CpuWindow, Reading, Readings};
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::cpu::CpuUse;

use super::drain::{Contact, Drain};
use crate::clock;
use crate::container::{self, proc_root};

const COMMAND_EVERY: Duration = Duration::from_secs(1);
const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub async fn measure(drain: &Drain<'_>, policy: &Policy) {
    let (probes, target) = (idlefirst_sources::probes(policy), container::target(drain.settings, drain.leads(), true));
    let (mut window, mut cgroup) = (CpuWindow::default(), None);
    while needs_samples(policy) {
        let (asked_at, mut readings) = (drain.now(), Readings::pending(policy).without_holds());
        // CPU is read all along, so that its window is full when the agent goes.
        if policy.cpu.is_some() {
            let used = cpu_used(&mut cgroup).map_err(Reading::failed);
            readings.set(Source::Cpu, window.read(used, policy, asked_at));
        }
        if drain.contact.get() != Contact::Untried && drain.agent_verdict().is_none() {
            let mut awaits_stop = false;
            for (source, probe) in &probes {
                let measurement = probe.clone().read(target.clone()).on_this_thread().await;
                awaits_stop |= measurement.awaits_stop;
                readings.set(*source, measurement.reading);
            }
            let activity =
                if policy.is_held(clock::wall_time()) { Activity::HELD } else { readings.activity_in_drain(policy) };
            let sample = Sample { asked_at, answered_at: drain.now(), activity, awaits_stop, last_work: None };
            drain.own_sample.replace(Some(sample));
            drain.news.notify_one();
        } else {
            drain.own_sample.take();
        }
        drain.pace(asked_at).await;
        // A command is too costly to run four times a second.
        if policy.exec.is_some() {
            tokio::time::sleep((asked_at + COMMAND_EVERY).since(drain.now())).await;
        }
    }
}

/// After a failure the cgroup is looked for again.
fn cpu_used(known: &mut Option<(Cgroup, CpuUse)>) -> Result<Duration, CgroupError> {
    let find = || Cgroup::own(Path::new(CGROUP_ROOT), proc_root()).map(|cgroup| (cgroup, CpuUse::default()));
    let (cgroup, mut cpu) = known.take().map_or_else(find, Ok)?;
    let used = cpu.take(&cgroup)?;
    *known = Some((cgroup, cpu));
    Ok(used)
}
