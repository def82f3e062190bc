//! Looks, from the node, at which containers of a pod still run, and how far their hooks have come.

use std::fs;
use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::grace::Survey;
use idlefirst_core::drain::hook_trace::{HookTrace, Stage};
use idlefirst_core::work::process::has_hook_name;

use crate::cgroup::Cgroups;
use crate::probe::TargetError;
use crate::proc::{self, ProcessError};

const RUNTIMES: [&str; 2] = ["containerd", "crio"];

pub fn survey(proc_root: &Path, cgroups: &Cgroups, pod_uid: &str, with_runtime: bool) -> Result<Survey, TargetError> {
    let mut survey =
        Survey { runtime_age: with_runtime.then(|| runtime_age(proc_root)).flatten(), ..Survey::default() };
    for (id, pids) in cgroups.containers_of(pod_uid)? {
        survey.containers.insert(id, hook_trace(proc_root, &pids)?);
    }
    Ok(survey)
}

/// A hook that waits, or else what the latest one left. Hooks are among the youngest processes, so those come first.
pub fn hook_trace(proc_root: &Path, pids: &[u32]) -> Result<Option<HookTrace>, ProcessError> {
    let mut released = None;
    let is_hook = |pid: u32| proc::name(proc_root, pid).is_some_and(|name| has_hook_name(&name));
    for pid in pids.iter().rev().filter(|pid| is_hook(**pid)) {
        let Some(process) = proc::read(proc_root, &[*pid])?.pop() else { continue };
        match HookTrace::of(&process.command, proc::age(proc_root, &process)?) {
            // Until its exec, a hook's child looks like a hook that the kubelet has just run again.
            Some(HookTrace { stage: Stage::Waiting { .. }, .. }) if is_hook(process.parent) => {}
            waiting @ Some(HookTrace { stage: Stage::Waiting { .. }, .. }) => return Ok(waiting),
            trace => released = released.or(trace),
        }
    }
    Ok(released)
}

/// A pod can run a runtime too, but in a PID namespace of its own.
fn runtime_age(proc_root: &Path) -> Option<Duration> {
    let is_the_nodes = |pid: &u32| {
        let status = fs::read_to_string(proc_root.join(format!("{pid}/status"))).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.split_whitespace().count() == 2)
    };
    let pids = fs::read_dir(proc_root).ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let runtimes = pids.filter(|pid| proc::name(proc_root, *pid).is_some_and(|name| RUNTIMES.contains(&name.as_str())));
    let runtimes = proc::read(proc_root, &runtimes.filter(is_the_nodes).collect::<Vec<_>>()).ok()?;
    runtimes.iter().filter_map(|runtime| proc::age(proc_root, runtime).ok()).min()
}
