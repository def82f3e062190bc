//! A pod's running containers and their cgroups.

use crate::state::Context;
use idlefirst_core::enforce::{Ending, Role};
use idlefirst_core::pod::Pod;
use idlefirst_core::publish;
use idlefirst_core::time::Moment;
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use std::collections::BTreeMap;
use std::time::Duration;

/// Looking for a cgroup that is not there walks the whole tree.
const FIND_EVERY: Duration = Duration::from_secs(5);
/// Most apps leave at once, and then a release is not worth a write.
const STORE_RELEASE_AFTER: Duration = Duration::from_secs(1);

struct Container {
    name: String,
    id: String,
    cgroup: Result<Cgroup, CgroupError>,
    find_at: Moment,
    cpu_so_far: Option<Duration>,
    released: Option<Moment>,
    ended: Option<Moment>,
}

#[derive(Default)]
pub struct Containers {
    running: Vec<Container>,
    /// For `Detail::released`.
    stored_releases: BTreeMap<String, Moment>,
    /// In a deleted pod, the latest that a container which its status no longer lists can have ended.
    unlisted_ended: Option<Moment>,
    /// When the enforcer last had to stand back.
    pub hook_seen: Moment,
    pub enforce_at: Moment,
}

impl Containers {
    pub fn resume(pod: &Pod) -> Self {
        let stored_releases = publish::published(pod).map(|detail| detail.released).unwrap_or_default();
        Self { stored_releases, ..Self::default() }
    }

    /// Takes up the pod's status. True if a container has started or stopped.
    pub fn follow(&mut self, pod: &Pod, context: &Context) -> bool {
        if pod.running().map(|(_, id)| id).eq(self.running.iter().map(|container| container.id.as_str())) {
            return false;
        }
        self.unlisted_ended = None;
        let mut old = std::mem::take(&mut self.running);
        for (name, id) in pod.running() {
            self.running.push(match old.iter().position(|container| container.id == id) {
                Some(index) => old.swap_remove(index),
                None => Container {
                    name: name.to_owned(),
                    id: id.to_owned(),
                    cgroup: context.agent.cgroups.find(id),
                    find_at: context.now + FIND_EVERY,
                    cpu_so_far: None,
                    // The stored time has lost its milliseconds, and the app must not.
                    released: self.stored_releases.get(id).map(|at| *at + Duration::from_secs(1)),
                    ended: None,
                },
            });
        }
        true
    }

    /// True if one was found.
    pub fn find_missing(&mut self, context: &Context) -> bool {
        let mut found = false;
        for container in self.running.iter_mut().filter(|c| c.cgroup.is_err() && c.find_at <= context.now) {
            container.cgroup = context.agent.cgroups.find(&container.id);
            container.find_at = context.now + FIND_EVERY;
            found |= container.cgroup.is_ok();
        }
        found
    }

    fn alive(&self) -> impl Iterator<Item = &Container> {
        self.running.iter().filter(|container| container.ended.is_none())
    }

    pub fn any_runs(&self, names: &[String]) -> bool {
        self.alive().any(|container| names.contains(&container.name))
    }

    pub fn any_runs_at_all(&self) -> bool {
        self.alive().next().is_some()
    }

    /// Whether any has a cgroup that still held processes when last read.
    pub fn any_seen_alive(&self) -> bool {
        self.alive().any(|container| container.cgroup.is_ok())
    }

    pub fn cgroups(&self, names: &[String]) -> Result<Vec<Cgroup>, CgroupError> {
        self.alive()
            .filter(|container| names.contains(&container.name))
            .map(|container| container.cgroup.clone())
            .collect()
    }

    /// Changes whenever one of these containers restarts.
    pub fn life(&self, names: &[String]) -> String {
        let named = self.running.iter().filter(|container| names.contains(&container.name));
        named.map(|container| container.id.as_str()).collect::<Vec<_>>().join(",")
    }

    /// The CPU time that these containers have used since the last call.
    pub fn take_cpu(&mut self, names: &[String], now: Moment) -> Result<Duration, CgroupError> {
        let mut used = Duration::ZERO;
        for container in self.running.iter_mut().filter(|c| c.ended.is_none() && names.contains(&c.name)) {
            match container.cgroup.as_ref().map_err(|error| *error)?.cpu_usage() {
                Ok(total) => used += total.saturating_sub(container.cpu_so_far.replace(total).unwrap_or(total)),
                Err(CgroupError::Gone) => container.ended = Some(now),
                Err(error) => return Err(error),
            }
        }
        Ok(used)
    }

    /// For a deleted pod, whose status the kubelet leaves stale until its last container has gone.
    pub fn note_endings(&mut self, now: Moment) {
        self.unlisted_ended.get_or_insert(now);
        for container in self.running.iter_mut().filter(|container| container.ended.is_none()) {
            if container.cgroup.as_ref().is_ok_and(|cgroup| cgroup.pids().is_ok_and(|pids| pids.is_empty())) {
                container.ended = Some(now);
            }
        }
        if self.alive().any(|container| container.released.is_some_and(|at| now.since(at) >= STORE_RELEASE_AFTER)) {
            for (container, at) in self.running.iter().filter_map(|container| Some((container, container.released?))) {
                self.stored_releases.entry(container.id.clone()).or_insert(at.whole_seconds());
            }
        }
    }

    /// None withdraws the release: after a restart of the kubelet the hook runs again.
    pub fn set_released(&mut self, name: &str, at: Option<Moment>) {
        if let Some(container) = self.running.iter_mut().find(|container| container.name == name) {
            container.released = at;
            self.stored_releases.remove(&container.id);
        }
    }

    /// The containers outlived their drain, so its releases say nothing of a later one.
    pub fn forget_releases(&mut self) {
        self.running.iter_mut().for_each(|container| container.released = None);
        self.stored_releases.clear();
    }

    pub fn released(&self) -> Vec<String> {
        self.running.iter().filter(|container| container.released.is_some()).map(|c| c.name.clone()).collect()
    }

    pub fn stored_releases(&self) -> &BTreeMap<String, Moment> {
        &self.stored_releases
    }

    /// How far each long-lived container of a deleted pod has come, and its cgroup if that is known.
    pub fn endings(&self, pod: &Pod) -> Vec<(Ending, Option<Cgroup>)> {
        let ending = |(index, spec): (usize, &idlefirst_core::pod::Container)| {
            let role = match spec.hook {
                _ if index >= pod.spec.containers.len() => Role::NativeSidecar,
                Some(_) => Role::Hooked,
                None => Role::Unhooked,
            };
            match self.running.iter().find(|container| container.name == spec.name) {
                Some(own) => (Ending { role, released: own.released, ended: own.ended }, own.cgroup.clone().ok()),
                None => (Ending { role, released: None, ended: self.unlisted_ended }, None),
            }
        };
        pod.long_lived().enumerate().map(ending).collect()
    }
}
