//! A pod's running containers and their cgroups.

use super::{Context, Effect};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::work::Reading;
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::cpu::{CpuUse, Peek};
use std::time::Duration;

/// Looking for a cgroup that is not there walks the whole tree.
const FIND_EVERY: Duration = Duration::from_secs(5);

struct Container {
    name: String,
    id: String,
    /// None until the first search for it has ended.
    cgroup: Option<Result<Cgroup, CgroupError>>,
    /// When to search again. None during a search, and once it is found.
    find_at: Option<Moment>,
    cpu: CpuUse,
    ended: Option<Moment>,
}

impl Container {
    fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()?.as_ref().ok()
    }
}

#[derive(Default)]
pub struct Containers {
    running: Vec<Container>,
}

impl Containers {
    /// Takes up the pod's status. True if a container has started or stopped.
    pub fn follow(&mut self, pod: &Pod, context: &mut Context) -> bool {
        if pod.running().map(|(_, id)| id).eq(self.running.iter().map(|container| container.id.as_str())) {
            return false;
        }
        let mut old = std::mem::take(&mut self.running);
        for (name, id) in pod.running() {
            self.running.push(match old.iter().position(|container| container.id == id) {
                Some(index) => old.swap_remove(index),
                None => Container {
                    name: name.to_owned(),
                    id: id.to_owned(),
                    cgroup: None,
                    find_at: Some(context.now),
                    cpu: CpuUse::default(),
                    ended: None,
                },
            });
        }
        self.running.shrink_to_fit();
        self.find_missing(pod, context);
        true
    }

    pub fn find_missing(&mut self, pod: &Pod, context: &mut Context) {
        for container in &mut self.running {
            if container.find_at.take_if(|at| *at <= context.now).is_some() {
                let (uid, container_id) = (pod.metadata.uid.clone(), container.id.clone());
                context.effects.push(Effect::FindCgroup { uid, container_id });
            }
        }
    }

    /// True if that changes what can be measured.
    pub fn note_cgroup(&mut self, id: &str, cgroup: Result<Cgroup, CgroupError>, now: Moment) -> bool {
        let Some(container) = self.running.iter_mut().find(|container| container.id == id) else { return false };
        container.find_at = cgroup.is_err().then_some(now + FIND_EVERY);
        container.cgroup.replace(cgroup).is_none() || container.cgroup().is_some()
    }

    fn alive(&self) -> impl Iterator<Item = &Container> {
        self.running.iter().filter(|container| container.ended.is_none())
    }

    pub fn any_runs(&self, names: &[String]) -> bool {
        self.alive().any(|container| names.contains(&container.name))
    }

    pub fn all_run(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.alive().any(|container| container.name == *name))
    }

    /// The names of those that still run.
    pub fn running(&self) -> impl Iterator<Item = &str> {
        self.alive().map(|container| container.name.as_str())
    }

    /// One whose cgroup cannot be found would never be seen to end, so it does not count.
    pub fn any_may_have_processes(&self) -> bool {
        self.alive().any(|container| !matches!(container.cgroup, Some(Err(_))))
    }

    /// None while one of them is being searched for the first time.
    pub fn cgroups(&self, names: &[String]) -> Option<Result<Vec<Cgroup>, CgroupError>> {
        let named = self.alive().filter(|container| names.contains(&container.name));
        named.map(|container| container.cgroup.clone()).collect()
    }

    /// The name and the ID of each of these that runs.
    pub fn ids(&self, names: &[String]) -> Vec<(String, String)> {
        let named = self.alive().filter(|container| names.contains(&container.name));
        named.map(|container| (container.name.clone(), container.id.clone())).collect()
    }

    /// Changes whenever one of these containers restarts.
    pub fn life(&self, names: &[String]) -> String {
        let named = self.running.iter().filter(|container| names.contains(&container.name));
        named.map(|container| container.id.as_str()).collect::<Vec<_>>().join(",")
    }

    /// The CPU time that these containers have used since the last call, or the reading that stands in its place.
    pub fn take_cpu(&mut self, names: &[String], now: Moment) -> Result<Duration, Reading> {
        let mut used = Duration::ZERO;
        for container in self.running.iter_mut().filter(|c| c.ended.is_none() && names.contains(&c.name)) {
            let cgroup = container.cgroup.as_ref().ok_or(Reading::Pending)?.as_ref().map_err(Reading::failed)?;
            match container.cpu.take(cgroup) {
                Ok(own) => used += own,
                Err(CgroupError::Gone) => container.ended = Some(now),
                Err(error) => return Err(Reading::failed(error)),
            }
        }
        Ok(used)
    }

    /// Together these give the CPU time that the next `take_cpu` would.
    pub fn cpu_peeks(&self) -> impl Iterator<Item = Peek<'_>> {
        self.alive().filter_map(|container| container.cpu.peek(container.cgroup()?))
    }

    /// The kubelet leaves the status stale for as long as it is stopping any container.
    pub fn note_ended<'a>(&mut self, ids: impl Iterator<Item = &'a str>, now: Moment) {
        for id in ids {
            if let Some(container) = self.running.iter_mut().find(|container| container.id == id) {
                container.ended.get_or_insert(now);
            }
        }
    }
}
