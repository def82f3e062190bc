//! Looks, from the node, at which containers of a pod still run, and at the hooks in them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::stop_target::swallows_term;
use idlefirst_core::drain::survey::{HookProcess, Survey};
use idlefirst_core::work::process::{Process, has_hook_name};

use crate::cgroup::Cgroups;
use crate::probe::TargetError;
use crate::proc::{self, ProcessError};

const RUNTIMES: [&str; 2] = ["containerd", "crio"];
const KUBELETS: [&str; 4] = ["kubelet", "kubelite", "k3s-agent", "k3s-server"];

/// It remembers the node's daemons, since finding one takes a pass over every process.
#[derive(Debug, Default)]
pub struct Surveyor {
    runtime: Option<Process>,
    kubelet: Option<Process>,
}

impl Surveyor {
    pub fn survey(&mut self, proc_root: &Path, cgroups: &Cgroups, pod_uid: &str) -> Result<Survey, TargetError> {
        let mut survey = Survey::default();
        for (id, pids) in cgroups.containers_of(pod_uid)? {
            let hooks = hooks(proc_root, &pids)?;
            if hooks.is_empty() && proc::oldest(proc_root, &pids).is_some_and(|first| swallows_term(&first)) {
                survey.swallow_term.insert(id.clone());
            }
            survey.containers.insert(id, hooks);
        }
        // These are read last, so that a hook which died with its kubelet is never seen gone beside a kubelet that lives.
        survey.runtime_age = daemon_age(proc_root, &RUNTIMES, &mut self.runtime);
        survey.kubelet_age = daemon_age(proc_root, &KUBELETS, &mut self.kubelet);
        Ok(survey)
    }
}

pub fn hooks(proc_root: &Path, pids: &[u32]) -> Result<Vec<HookProcess>, ProcessError> {
    let is_hook = |pid: u32| proc::name(proc_root, pid).is_some_and(|name| has_hook_name(&name));
    let mut hooks = Vec::new();
    for process in proc::read(proc_root, &pids.iter().copied().filter(|pid| is_hook(*pid)).collect::<Vec<_>>())? {
        let hook = HookProcess::of(&process.command, proc::age(proc_root, &process)?);
        // Until its exec, a hook's child looks like a hook that the kubelet has just run again.
        hooks.extend(hook.filter(|hook| !(hook.waits && is_hook(process.parent))));
    }
    Ok(hooks)
}

/// Zero while one that has been seen is down.
fn daemon_age(proc_root: &Path, names: &[&str], known: &mut Option<Process>) -> Option<Duration> {
    let lives = |daemon: &Process| {
        proc::read(proc_root, &[daemon.pid])
            .is_ok_and(|now| now.iter().any(|own| own.start_ticks == daemon.start_ticks))
    };
    if !known.as_ref().is_some_and(lives) {
        let Some(found) = find_daemon(proc_root, names) else { return known.as_ref().map(|_| Duration::ZERO) };
        *known = Some(found);
    }
    proc::age(proc_root, known.as_ref()?).ok()
}

/// A pod can run such a program too, but in a PID namespace of its own.
fn find_daemon(proc_root: &Path, names: &[&str]) -> Option<Process> {
    let is_the_nodes = |pid: &u32| {
        let status = fs::read_to_string(proc_root.join(format!("{pid}/status"))).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.split_whitespace().count() == 2)
    };
    let pids = fs::read_dir(proc_root).ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let named = pids.filter(|pid| proc::name(proc_root, *pid).is_some_and(|name| names.contains(&name.as_str())));
    // The oldest, since a child that has yet to exec has its parent's name.
    proc::read(proc_root, &named.filter(is_the_nodes).collect::<Vec<_>>())
        .ok()?
        .into_iter()
        .min_by_key(|own| own.start_ticks)
}
