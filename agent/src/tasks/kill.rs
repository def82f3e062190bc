//! Kills an app that runs past its own grace after a drain. The kubelet would give it the rest of the drain timeout.

use crate::index::Kill;
use crate::shared::Agent;
use anyhow::Context;
use idlefirst_core::drain::grace_kill::Attempt;
use idlefirst_core::work::process::is_hook;
use idlefirst_sources::cgroup::Cgroups;
use idlefirst_sources::proc;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use std::path::Path;

/// It blocks, and has a thread of its own: reading one pod's processes can hang.
pub fn run(agent: &Agent, cgroups: &Cgroups, order: &Kill) {
    let attempt =
        kill(&agent.config.proc_root, cgroups, order).unwrap_or_else(|error| Attempt::Failed(format!("{error:#}")));
    agent.with_pod(&order.uid, |entry, context| entry.note_kill(order.overdue, &attempt, context));
}

fn kill(proc_root: &Path, cgroups: &Cgroups, Kill { uid, containers, overdue }: &Kill) -> anyhow::Result<Attempt> {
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
        return Ok(Attempt::NothingLeft);
    }
    let processes = proc::read(proc_root, &cgroups.pod_pids(uid)?)?;
    let unclaimed = processes.iter().filter(|process| !known.contains(&process.pid)).count();
    if !overdue.is_confirmed(processes.iter().any(is_hook), unclaimed) {
        return Ok(Attempt::CalledOff);
    }
    let mut attempt = Attempt::NothingLeft;
    with_kill_capability(|| {
        for (cgroup, pids) in victims {
            let open = |pid: u32| Some((pid, pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty())));
            let handles: Vec<_> = pids.into_iter().filter_map(open).collect();
            // A PID may have been reused before its handle was opened. One that is still in the cgroup has not.
            let members = cgroup.pids()?;
            for (_, handle) in handles.into_iter().filter(|(pid, _)| members.contains(pid)) {
                match handle.and_then(|handle| pidfd_send_signal(handle, Signal::KILL)) {
                    Ok(()) => attempt = Attempt::Killed,
                    Err(Errno::SRCH) => {}
                    Err(error) => return Err(error).context("sending SIGKILL"),
                }
            }
        }
        Ok(())
    })?;
    Ok(attempt)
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
