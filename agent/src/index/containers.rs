//! A pod's running containers and their cgroups.

use super::{Context, Effect};
use idlefirst_core::drain::grace_kill::{Ending, Role};
use idlefirst_core::objects::pod::{self, Pod};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::status::publish;
use idlefirst_core::work::Reading;
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use idlefirst_sources::cpu::CpuUse;
use std::collections::BTreeMap;
use std::time::Duration;

/// Looking for a cgroup that is not there walks the whole tree.
const FIND_EVERY: Duration = Duration::from_secs(5);
/// Most apps leave at once, and then a release is not worth a write.
const STORE_RELEASE_AFTER: Duration = Duration::from_secs(1);

struct Container {
    name: String,
    id: String,
    /// None until the first search for it has ended.
    cgroup: Option<Result<Cgroup, CgroupError>>,
    /// When to search again. None during a search, and once it is found.
    find_at: Option<Moment>,
    cpu: CpuUse,
    released: Option<Moment>,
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
    /// For `Detail::released`.
    stored_releases: BTreeMap<String, Moment>,
    /// In a deleted pod, the latest that a container which its status no longer lists can have ended.
    unlisted_ended: Option<Moment>,
    /// An `Effect::FindEnded` has yet to be answered.
    awaits_endings: bool,
}

impl Containers {
    pub fn resume(pod: &Pod) -> Self {
        let stored_releases = publish::published(pod).map(|detail| detail.released).unwrap_or_default();
        Self { stored_releases, ..Self::default() }
    }

    /// Takes up the pod's status. True if a container has started or stopped.
    pub fn follow(&mut self, pod: &Pod, context: &mut Context) -> bool {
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
                    cgroup: None,
                    find_at: Some(context.now),
                    cpu: CpuUse::default(),
                    // The stored time has lost its milliseconds, and the app must not.
                    released: self.stored_releases.get(id).map(|at| *at + Duration::from_secs(1)),
                    ended: None,
                },
            });
        }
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

    pub fn note_ended(&mut self, ids: &[String], now: Moment) {
        self.awaits_endings = false;
        for container in self.running.iter_mut().filter(|container| ids.contains(&container.id)) {
            container.ended.get_or_insert(now);
        }
    }

    /// For a deleted pod, whose status the kubelet leaves stale until its last container has gone.
    pub fn follow_endings(&mut self, pod: &Pod, context: &mut Context) {
        let now = context.now;
        self.unlisted_ended.get_or_insert(now);
        let cgroups: Vec<_> = self.alive().filter_map(|own| Some((own.id.clone(), own.cgroup()?.clone()))).collect();
        if !cgroups.is_empty() && !std::mem::replace(&mut self.awaits_endings, true) {
            context.effects.push(Effect::FindEnded { uid: pod.metadata.uid.clone(), cgroups });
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
        let ending = |(index, spec): (usize, &pod::Container)| {
            let role = match spec.hook {
                _ if index >= pod.spec.containers.len() => Role::NativeSidecar,
                Some(_) => Role::Hooked,
                None => Role::Unhooked,
            };
            match self.running.iter().find(|container| container.name == spec.name) {
                Some(own) => (Ending { role, released: own.released, ended: own.ended }, own.cgroup().cloned()),
                None => (Ending { role, released: None, ended: self.unlisted_ended }, None),
            }
        };
        pod.long_lived().enumerate().map(ending).collect()
    }
}
