//! Measures from inside the container, while the agent is away or cannot tell.

use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::machine::INTAKE_PATIENCE;
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::wire::HEARTBEAT;
use idlefirst_core::work::{Activity, CpuWindow, Reading, Readings};
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::cpu::CpuUse;
use tokio::time::sleep;

use super::drain::{Drain, PACE, TICK};
use crate::clock;
use crate::container::{self, proc_root};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub async fn measure(drain: &Drain<'_>) {
    if !drain.spec.is_measured() {
        return;
    }
    let Some(policy) = drain.policy.as_ref() else { return };
    let (probes, target) =
        (idlefirst_sources::probes(policy), container::target(drain.settings, drain.spec.leads(), true));
    let (mut window, mut cgroup) = (CpuWindow::default(), None);
    loop {
        let (taken_at, mut readings) = (drain.now(), Readings::pending(policy).without(Source::Holds));
        // Only the node can read the logs. An agent that asks for this sample has seen to those.
        readings.set(Source::Logs, Reading::failed("only the node can read them"));
        if drain.agent_decides() {
            readings = readings.without(Source::Logs);
        }
        // CPU is read all along, so that its window is full when the agent goes.
        if policy.cpu.is_some() {
            let used = cpu_used(&mut cgroup).map_err(Reading::failed);
            readings.set(Source::Cpu, window.read(used, policy, taken_at));
        }
        if !drain.has_to_measure() && !drain.has_only_holds() {
            drain.own_sample.take();
            sleep(TICK).await;
            continue;
        }
        let (mut awaits_stop, mut gauge_is_unreachable) = (false, false);
        for (source, probe) in &probes {
            let measurement = probe.clone().read(target.clone()).on_this_thread().await;
            awaits_stop |= measurement.awaits_stop;
            gauge_is_unreachable |= measurement.unreachable;
            readings.set(*source, measurement.reading);
        }
        let has_hook = |name: &String| *name == drain.spec.container || drain.volume.states().hook_lives(name);
        let awaits_peer = drain.progress.borrow().as_ref().is_none_or(|progress| progress.awaited.is_some());
        if !awaits_peer && !drain.spec.measured.iter().all(has_hook) {
            readings = readings.without_those_of_a_dead_worker(gauge_is_unreachable);
        }
        let mut sample = readings.sample(policy, awaits_stop, taken_at);
        if !drain.agent_decides()
            && drain.had_logged_work.get()
            && sample.activity == Activity::Quiet
            && sample.count.is_none()
        {
            sample.activity = Activity::log_is_lost();
        }
        if policy.is_held(clock::wall_time()) {
            sample.activity = Activity::HELD;
        }
        // A command is too costly to run four times a second, and so is any source through a job of hours.
        let is_long_job = matches!(sample.activity, Activity::Working { .. }) && drain.elapsed() > INTAKE_PATIENCE;
        let pace = if policy.exec.is_some() || is_long_job { HEARTBEAT } else { PACE };
        drain.own_sample.replace(Some(sample));
        drain.news.notify_one();
        sleep((taken_at + pace).since(drain.now())).await;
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
