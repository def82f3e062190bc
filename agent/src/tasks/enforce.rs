//! Kills a container that has run past its own grace, since the kubelet would give it the rest of the drain timeout.
//! Also deletes a pod that the kubelet has lost.

use crate::index::PodRef;
use crate::shared::Agent;
use anyhow::Context;
use idlefirst_core::drain::containers::Action;
use idlefirst_core::drain::deadline::LEAST_GRACE;
use idlefirst_core::objects::pod::Pod;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::slim::Slim;
use idlefirst_sources::cgroup::{Cgroup, CgroupError, Cgroups};
use idlefirst_sources::survey::hooks;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use std::path::Path;
use std::sync::Arc;
use tokio::task::spawn_blocking;

pub async fn run(agent: Arc<Agent>, cgroups: Arc<Cgroups>, pod: PodRef, action: Action) {
    let done = match &action {
        Action::Kill(ids) => {
            let (proc_root, ids) = (agent.config.proc_root.clone(), ids.clone());
            // This gets a thread of its own, because reading a pod's processes can hang, and that must not hold up
            // other pods.
            let kill_all =
                move || ids.iter().try_fold(false, |any, id| Ok(any | kill_container(&proc_root, &cgroups, id)?));
            spawn_blocking(kill_all).await.unwrap_or_else(|panic| Err(panic.into()))
        }
        Action::DeletePod => delete(&agent, &pod).await,
    };
    let done = done.map_err(|error: anyhow::Error| format!("{error:#}"));
    agent.with_pod(&pod.uid, |entry, context| entry.note_enforcement(&action, done, context));
}

/// Deletes the pod with no grace. Gives false if it has already gone, or if another pod now has its name.
async fn delete(agent: &Agent, pod: &PodRef) -> anyhow::Result<bool> {
    let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let pods = Api::<Slim<Pod>>::namespaced(agent.client.clone(), &pod.namespace);
    match timed(pods.delete(&pod.name, &DeleteParams::default().grace_period(0).preconditions(same_pod))).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(false),
        result => result.map(|_| true).context("deleting the pod"),
    }
}

/// Kills every process of the container. Gives false if it killed none.
fn kill_container(proc_root: &Path, cgroups: &Cgroups, id: &str) -> anyhow::Result<bool> {
    let cgroup = match cgroups.find(id) {
        Err(CgroupError::Missing) => return Ok(false),
        found => found?,
    };
    let pids = cgroup.pids()?;
    // The kubelet may have run the hook again since the survey. A drain is then under way, and the kill could cut a
    // job.
    if hooks(proc_root, &pids)?.iter().any(|hook| hook.waits && hook.age < LEAST_GRACE) {
        return Ok(false);
    }
    with_kill_capability(|| kill(&cgroup, &pids))
}

fn kill(cgroup: &Cgroup, pids: &[u32]) -> anyhow::Result<bool> {
    let open = |pid: &u32| Some((*pid, pidfd_open(Pid::from_raw((*pid).try_into().ok()?)?, PidfdFlags::empty())));
    let handles: Vec<_> = pids.iter().filter_map(open).collect();
    // A PID may have been reused by another process before its handle was opened. So the cgroup is read again, and only
    // the PIDs that are still in it are killed.
    let (members, mut sent) = (cgroup.pids()?, false);
    for (_, handle) in handles.into_iter().filter(|(pid, _)| members.contains(pid)) {
        match handle.and_then(|handle| pidfd_send_signal(handle, Signal::KILL)) {
            Ok(()) => sent = true,
            Err(Errno::SRCH) => {}
            Err(error) => return Err(error).context("sending a signal"),
        }
    }
    Ok(sent)
}

/// Runs `act` with `CAP_KILL` in effect on this thread. The agent's file has that capability as permitted but not as
/// effective, because the kernel would otherwise refuse to run it in a container that drops the capability.
fn with_kill_capability(act: impl FnOnce() -> anyhow::Result<bool>) -> anyhow::Result<bool> {
    let usual = capabilities(None)?;
    let mut raised = usual;
    raised.effective |= usual.permitted & CapabilitySet::KILL;
    set_capabilities(None, raised)?;
    let result = act();
    set_capabilities(None, usual)?;
    result
}
