//! Kills an app that outstays its own grace after a drain. The kubelet would give it the rest of the drain timeout.

use crate::entry::Entry;
use crate::state::Context;
use crate::{Agent, notices};
use anyhow::Context as _;
use idlefirst_core::enforce::{self, Ending, Overdue};
use idlefirst_core::process::is_hook;
use idlefirst_core::time::Moment;
use idlefirst_sources::cgroup::Cgroup;
use idlefirst_sources::process;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use std::time::Duration;

/// The app's grace should count from its TERM, which nobody reports. On a busy node that follows the release by seconds.
const TERM_ALLOWANCE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRY_FAILURE_AFTER: Duration = Duration::from_secs(3600);

enum Done {
    Killed(usize),
    StoodBack,
}

/// For a deleted pod, at each tick.
pub fn consider(entry: &mut Entry, context: &Context) {
    let config = &context.agent.config;
    let Some(own_grace) = entry.pod.hook().map(|hook| hook.own_grace) else { return };
    if !config.enforce_grace || config.dry_run || context.now < entry.containers.enforce_at {
        return;
    }
    let containers = entry.containers.endings(&entry.pod);
    let endings: Vec<_> = containers.iter().map(|(ending, _)| *ending).collect();
    let grace = own_grace + TERM_ALLOWANCE;
    let Some(overdue) = enforce::overdue(entry.is_deleted(), grace, &endings, entry.containers.hook_seen, context.now)
    else {
        return;
    };
    entry.containers.enforce_at = Moment::from_millis(u64::MAX);
    let (agent, pod) = (context.agent.clone(), entry.pod.clone());
    tokio::task::spawn_blocking(move || {
        let uid = &pod.metadata.uid;
        let done = kill(&agent, uid, &containers, overdue);
        let event = match &done {
            Ok(Done::Killed(0) | Done::StoodBack) => None,
            Ok(Done::Killed(_)) => {
                agent.metrics.grace_kills.inc();
                Some(notices::killed(own_grace, overdue.sidecars))
            }
            Err(error) => Some(notices::not_killed(error)),
        };
        if let Some(event) = event {
            agent.events.send(idlefirst_k8s::events::reference(&pod), event);
        }
        agent.state().with(uid, &agent, |entry, context| {
            entry.containers.enforce_at = context.now + if done.is_ok() { RETRY_AFTER } else { RETRY_FAILURE_AFTER };
            if let Ok(Done::StoodBack) = done {
                entry.containers.hook_seen = context.now;
            }
        });
    });
}

fn kill(agent: &Agent, uid: &str, containers: &[(Ending, Option<Cgroup>)], overdue: Overdue) -> anyhow::Result<Done> {
    let mut known = Vec::new();
    let mut victims = Vec::new();
    for (ending, cgroup) in containers {
        let Some(cgroup) = cgroup else { continue };
        let pids = cgroup.pids()?;
        known.extend(&pids);
        if overdue.covers(ending.role) && !pids.is_empty() {
            victims.push((cgroup, pids));
        }
    }
    if victims.is_empty() {
        return Ok(Done::Killed(0));
    }
    let processes = process::read(&agent.config.proc_root, &agent.cgroups.pod_pids(uid)?)?;
    let strangers = processes.iter().filter(|process| !known.contains(&process.pid)).count();
    if !overdue.is_confirmed(processes.iter().any(is_hook), strangers) {
        return Ok(Done::StoodBack);
    }
    let mut killed = 0;
    with_kill_capability(|| {
        for (cgroup, pids) in victims {
            let open = |pid: u32| Some((pid, pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty())));
            let handles: Vec<_> = pids.into_iter().filter_map(open).collect();
            // A PID may have been reused before its handle was opened. One that is still in the cgroup has not.
            let members = cgroup.pids()?;
            for (_, handle) in handles.into_iter().filter(|(pid, _)| members.contains(pid)) {
                match handle.and_then(|handle| pidfd_send_signal(handle, Signal::KILL)) {
                    Ok(()) => killed += 1,
                    Err(Errno::SRCH) => {}
                    Err(error) => return Err(error).context("sending SIGKILL"),
                }
            }
        }
        Ok(())
    })?;
    Ok(Done::Killed(killed))
}

/// The file only permits `CAP_KILL`, so that it also runs where that is dropped. This thread holds it while it kills.
fn with_kill_capability(act: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let usual = capabilities(None)?;
    let mut raised = usual;
    raised.effective |= usual.permitted & CapabilitySet::KILL;
    set_capabilities(None, raised)?;
    let result = act();
    set_capabilities(None, usual)?;
    result
}
