//! Takes back the grace that injection added. A container that the kubelet is stopping, and that waits for no work, gets
//! the pod's own. All of it follows from the pod and from its processes, so a new agent comes to the same answer.

use super::hook_trace::{HookTrace, Stage};
use crate::objects::pod::Pod;
use crate::objects::time::Moment;
use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(test)]
mod tests;

/// What the kubelet itself always leaves between TERM and KILL.
pub const LEAST_GRACE: Duration = Duration::from_secs(2);
/// The app's grace should count from its TERM, which nobody reports. On a busy node that follows the release by seconds.
pub const TERM_ALLOWANCE: Duration = Duration::from_secs(3);
/// A hook that has left no trace may be yet to run. A node whose kubelet is down for this long is no longer ready.
const TRACELESS_ALLOWANCE: Duration = Duration::from_secs(60);
/// Most apps leave at once, and then a release is not worth a write.
const STORE_AFTER: Duration = Duration::from_secs(1);
/// For the kubelet's own next step, and for the inexact age of a process.
const SLACK: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// One look at a pod's processes.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// By ID, each container that has a process. The sandbox is among them.
    pub containers: BTreeMap<String, Option<HookTrace>>,
    /// Since the container runtime started. Only when `Grace::asks_about_runtime`.
    pub runtime_age: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
struct Container {
    name: String,
    /// A survey has shown it. Under a runtime such as Kata none does.
    found: bool,
    ended: Option<Moment>,
    hook_waits: bool,
    hook_started: Option<Moment>,
    hook_seen: Moment,
    grace_began: Option<Moment>,
    terminated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A source shows some, or has yet to answer.
    Seen,
    /// It was in flight when the sources last worked.
    NotSeenToEnd,
    Over,
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub pod: &'a Pod,
    /// Since when the kubelet has been ending the whole pod.
    pub ending_since: Option<Moment>,
    pub work: Work,
    pub node_is_ready: bool,
}

/// Each names containers by ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// In the kubelet's place, since it has lost track of them.
    Terminate(Vec<String>),
    Kill(Vec<String>),
    /// Nothing runs, but the kubelet would not say so until the whole grace period had passed.
    DeletePod,
}

/// Why a container is still there after its own grace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Work,
    /// The node shows none of its processes.
    Unseen,
    /// Nothing runs, and the kubelet has not said so, but it may yet.
    Lost,
    TurnedOff,
    Failed(String),
}

#[derive(Clone, Debug, Default)]
pub struct Grace {
    containers: BTreeMap<String, Container>,
    /// For `Detail::released`.
    stored: BTreeMap<String, Moment>,
    /// The runtime restarted under a pod with a native sidecar. The kubelet then sends no TERM, runs no hook again, and
    /// waits out the whole grace period for containers that it has given up on.
    abandoned: bool,
    runtime_started: Option<Moment>,
    /// Or could not be ruled out.
    work_seen: Moment,
    next_at: Moment,
}

impl Grace {
    pub fn resume(stored: BTreeMap<String, Moment>, now: Moment) -> Self {
        Self { stored, work_seen: now, ..Self::default() }
    }

    /// Takes up the pod's status, which the kubelet leaves stale for as long as it is stopping a container.
    pub fn follow(&mut self, pod: &Pod, now: Moment) {
        for (name, id) in pod.running() {
            // The stored time has lost its milliseconds, and the app must not.
            let grace_began = self.stored.get(id).map(|at| *at + Duration::from_secs(1));
            self.containers.entry(id.into()).or_insert_with(|| Container {
                name: name.into(),
                grace_began,
                ..Container::default()
            });
        }
        for (id, container) in &mut self.containers {
            // One that the status has never listed is known by its hook alone.
            if !pod.running().any(|(_, own)| own == id)
                && (!container.found || container.hook_started.is_none() || pod.is_finished())
            {
                container.ended.get_or_insert(now);
            }
        }
        if !pod.is_deleted() {
            self.containers
                .retain(|id, container| container.ended.is_none() || pod.running().any(|(_, own)| own == id));
            self.stored.retain(|id, _| self.containers.contains_key(id));
        }
    }

    /// The hook may be killed before any survey has shown it.
    pub fn note_hook_call(&mut self, name: &str, now: Moment) {
        for container in self.containers.values_mut().filter(|own| own.name == name && own.ended.is_none()) {
            container.hook_started.get_or_insert(now);
        }
    }

    /// A hook's word, which is all that an earlier release's leaves.
    pub fn note_release(&mut self, name: &str, grace_used: Duration, now: Moment) {
        for container in self.containers.values_mut().filter(|own| own.name == name && own.ended.is_none()) {
            container.grace_began = Some(now - grace_used);
        }
    }

    pub fn note_survey(&mut self, survey: &Survey, now: Moment) {
        for (id, trace) in &survey.containers {
            if let Some(trace) = trace {
                self.containers
                    .entry(id.clone())
                    .or_insert_with(|| Container { name: trace.container.clone(), ..Container::default() });
            }
        }
        let sees_any = self.containers.iter().any(|(id, own)| own.found || survey.containers.contains_key(id));
        for (id, container) in &mut self.containers {
            match survey.containers.get(id) {
                Some(trace) => container.note(trace.as_ref().map(|trace| trace.stage), now),
                None if sees_any => (container.hook_waits, container.ended) = (false, container.ended.or(Some(now))),
                None => {}
            }
            match container.grace_began.filter(|_| !container.hook_waits) {
                Some(at) if container.ended.is_none() && now.since(at.max(container.hook_seen)) >= STORE_AFTER => {
                    self.stored.entry(id.clone()).or_insert(at.whole_seconds());
                }
                Some(_) => {}
                None => drop(self.stored.remove(id)),
            }
        }
        self.runtime_started = survey.runtime_age.map(|age| now - age).or(self.runtime_started);
    }

    /// Whether a survey should look for a restart of the runtime, which takes a pass over the node's processes.
    pub fn asks_about_runtime(&self, pod: &Pod, now: Moment) -> bool {
        let last_hook = self.containers.values().map(|container| container.hook_seen).max();
        pod.spec.init_containers.iter().any(|init| init.is_native_sidecar())
            && !self.containers.values().any(|container| container.hook_waits)
            && last_hook.is_some_and(|at| now.since(at) >= SLACK)
    }

    pub fn stored(&self) -> &BTreeMap<String, Moment> {
        &self.stored
    }

    fn alive(&self) -> impl Iterator<Item = (&String, &Container)> {
        self.containers.iter().filter(|(_, container)| container.ended.is_none())
    }

    /// The IDs of those that have ended.
    pub fn ended(&self) -> impl Iterator<Item = &str> {
        self.containers.iter().filter(|(_, container)| container.ended.is_some()).map(|(id, _)| id.as_str())
    }

    /// The names of those whose hooks have exited.
    pub fn released(&self) -> Vec<String> {
        let released =
            self.containers.values().filter(|container| container.grace_began.is_some() && !container.hook_waits);
        released.map(|container| container.name.clone()).collect()
    }

    /// Whether the kubelet is known to be stopping any container.
    pub fn is_stopping_any(&self) -> bool {
        let is_lost = self.abandoned && self.has_begun_to_stop_any();
        is_lost || self.alive().any(|(_, container)| container.hook_waits || container.grace_began.is_some())
    }

    /// Whether a hook has run in a container that lives on. A restart of the runtime may have killed that hook.
    pub fn has_begun_to_stop_any(&self) -> bool {
        self.alive().any(|(_, container)| container.hook_started.is_some())
    }

    /// Whether the pod's object holds the release of this container, or it has ended.
    pub fn is_on_record(&self, name: &str, published: &BTreeMap<String, Moment>) -> bool {
        self.alive().filter(|(_, own)| own.name == name).all(|(id, _)| published.contains_key(id))
    }

    /// What is due, right after a survey. An action that has no effect is asked for again.
    pub fn next(&mut self, facts: &Facts, now: Moment) -> Result<Option<Action>, Obstacle> {
        let last_hook = self.containers.values().filter_map(|container| container.hook_started).max();
        let stop_began = last_hook.or_else(|| Some(facts.pod.first_deletion().or(facts.ending_since)? + SLACK));
        self.abandoned = stop_began.is_some_and(|at| self.runtime_started > Some(at));
        let facts =
            &Facts { ending_since: facts.ending_since.or_else(|| self.lost_after_a_probe(facts.pod)), ..*facts };
        if facts.work == Work::Seen {
            self.work_seen = now;
        }
        let due =
            |(_, container): &(&String, &Container)| self.due(container, facts).is_some_and(|due| now >= due.kill);
        let (spared, overdue): (Vec<_>, Vec<_>) = self.alive().filter(due).partition(|(_, own)| has_work(own, facts));
        if overdue.iter().any(|(_, container)| !container.found) {
            return Err(Obstacle::Unseen);
        }
        let ids = |containers: Vec<(&String, &Container)>| {
            containers.into_iter().map(|(id, _)| id.clone()).collect::<Vec<_>>()
        };
        let patience = self.patience_with_kubelet(facts);
        let lacks_term = |(_, own): &(&String, &Container)| {
            let is_late = |due: Due| patience.is_some_and(|patience| now >= due.term + patience);
            own.found && !own.terminated && self.due(own, facts).is_some_and(is_late)
        };
        let (unsignalled, overdue) = (ids(self.alive().filter(lacks_term).collect()), ids(overdue));
        let last_end = self
            .containers
            .values()
            .map(|container| container.ended)
            .try_fold(Moment::default(), |last, at| Some(last.max(at?)));
        // One that nobody has deleted would lose its logs and exit codes, so that takes a sure sign and a longer wait.
        let wait = if facts.pod.is_deleted() { patience } else { self.abandoned.then_some(TERM_ALLOWANCE) };
        let is_quiet_for = |wait: Option<Duration>| {
            !facts.pod.is_finished() && last_end.zip(wait).is_some_and(|(at, wait)| now.since(at) >= LEAST_GRACE + wait)
        };
        let is_left_over = facts.ending_since.is_some() && is_quiet_for(wait);
        let action = match () {
            () if !unsignalled.is_empty() => Action::Terminate(unsignalled),
            () if !overdue.is_empty() => Action::Kill(overdue),
            () if !spared.is_empty() => return Err(Obstacle::Work),
            () if is_left_over => Action::DeletePod,
            () if is_quiet_for(patience.map(|_| TRACELESS_ALLOWANCE)) => return Err(Obstacle::Lost),
            () => return Ok(None),
        };
        match &action {
            Action::Terminate(ids) => {
                self.containers
                    .iter_mut()
                    .filter(|(id, _)| ids.contains(id))
                    .for_each(|(_, own)| own.terminated = true);
            }
            Action::Kill(_) | Action::DeletePod if now < self.next_at => return Ok(None),
            Action::Kill(_) | Action::DeletePod => self.next_at = now + RETRY_AFTER,
        }
        Ok(Some(action))
    }

    /// A failed probe of the last container ends a pod that never restarts. Gives when, if the kubelet then lost the pod.
    fn lost_after_a_probe(&self, pod: &Pod) -> Option<Moment> {
        let apps =
            || self.containers.values().filter(|own| pod.spec.containers.iter().any(|spec| spec.name == own.name));
        let is_ending = pod.never_restarts() && apps().all(|own| own.ended.or(own.hook_started).is_some());
        apps().filter_map(|own| own.hook_started).max().filter(|_| self.abandoned && is_ending)
    }

    /// How late the kubelet may be before the agent acts in its place. None if nothing suggests that it has lost the pod.
    /// It can also lose one whose worker exits under its hook: the runtime may then fail the call to stop that container.
    fn patience_with_kubelet(&self, facts: &Facts) -> Option<Duration> {
        let left_under_hook = |own: &Container| {
            own.ended.is_some()
                && own.grace_began.is_none()
                && facts.pod.hook().is_some_and(|hook| hook.measured.contains(&own.name))
        };
        let has_sidecar = facts.pod.spec.init_containers.iter().any(|init| init.is_native_sidecar());
        match () {
            () if self.abandoned => Some(Duration::ZERO),
            () if has_sidecar && facts.ending_since.is_some() && facts.node_is_ready => {
                self.containers.values().any(left_under_hook).then_some(TERM_ALLOWANCE)
            }
            () => None,
        }
    }

    /// None while the container is not being stopped, or waits for something.
    fn due(&self, container: &Container, facts: &Facts) -> Option<Due> {
        let pod = facts.pod;
        let mut own_grace = pod.hook()?.own_grace;
        let spec =
            pod.spec.containers.iter().chain(&pod.spec.init_containers).find(|spec| spec.name == container.name)?;
        let is_sidecar =
            |name: &str| pod.spec.init_containers.iter().any(|init| init.name == name && init.is_native_sidecar());
        let began = match (container.grace_began, facts.ending_since) {
            _ if container.hook_waits => return None,
            (Some(at), None) => {
                let is_listed = pod.running().any(|(name, _)| name == container.name);
                own_grace = spec.own_probe_grace().filter(|_| is_listed).unwrap_or(own_grace);
                at
            }
            (Some(at), Some(_)) => at,
            (None, None) => return None,
            (None, Some(since)) if spec.hook.is_some() => self.without_trace(container, since, facts)?,
            // It has no hook of its own, so it stays as long as those that have.
            (None, Some(since)) => {
                let mut hooked = self.containers.values().filter(|other| {
                    pod.spec.containers.iter().any(|spec| spec.name == other.name && spec.hook.is_some())
                });
                hooked.try_fold(since, |last, other| {
                    Some(last.max(other.grace_began.filter(|_| !other.hook_waits).or(other.ended)?))
                })?
            }
        };
        let mut due = Due { term: began.max(container.hook_seen) + SLACK, kill: began + own_grace + TERM_ALLOWANCE };
        due.kill = due.kill.max(began.max(container.hook_seen) + LEAST_GRACE + TERM_ALLOWANCE);
        if facts.ending_since.is_some() && is_sidecar(&container.name) {
            // Its TERM comes once the app and the sidecars that started after it have gone.
            let place = |name: &str| pod.spec.init_containers.iter().position(|init| init.name == name);
            let goes_first =
                |other: &&Container| !is_sidecar(&other.name) || place(&other.name) > place(&container.name);
            let turn = self
                .containers
                .values()
                .filter(goes_first)
                .try_fold(Moment::default(), |last, other| Some(last.max(other.ended?)))?;
            due = Due { term: due.term.max(turn), kill: due.kill.max(turn + LEAST_GRACE + SLACK) };
        }
        Some(due)
    }

    /// When the grace begins for a container whose hook was killed, or could not start.
    fn without_trace(&self, container: &Container, ending_since: Moment, facts: &Facts) -> Option<Moment> {
        let last = ending_since.max(container.hook_seen).max(self.work_seen);
        let allowance = if self.abandoned { Duration::ZERO } else { TRACELESS_ALLOWANCE };
        (facts.node_is_ready && facts.work == Work::Over).then_some(last + allowance)
    }
}

struct Due {
    term: Moment,
    kill: Moment,
}

impl Container {
    fn note(&mut self, stage: Option<Stage>, now: Moment) {
        (self.found, self.hook_waits) = (true, matches!(stage, Some(Stage::Waiting { .. })));
        match stage {
            Some(Stage::Waiting { age }) => {
                (self.hook_started, self.hook_seen) = (Some(now - age), now);
                // After a restart of the kubelet the hook runs again.
                self.grace_began.take_if(|began| now - age > *began + SLACK);
            }
            Some(Stage::Released { grace_used }) => {
                self.hook_started.get_or_insert(now - grace_used);
                self.grace_began = self.grace_began.max(Some(now - grace_used));
            }
            None => {}
        }
    }
}

/// In a pod that is ending, the containers beside the work serve it.
fn has_work(container: &Container, facts: &Facts) -> bool {
    let is_measured = facts.pod.hook().is_some_and(|hook| hook.measured.contains(&container.name));
    facts.work == Work::Seen && (is_measured || facts.ending_since.is_some())
}
