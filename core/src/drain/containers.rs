//! The agent's view of a pod whose containers are being stopped. It runs the state machine for each of them.
//!
//! Injection lengthened the pod's grace period by hours, and the kubelet would give all of that to a container that
//! ignores its signal. So the agent kills such a container. All of this follows from the pod and its processes, so a new
//! agent comes to the same answer.

mod lost;
mod signal;

use super::deadline::{Deadline, LEAST_GRACE};
use super::machine::{ALLOWANCE, Drain, Facts, Hook};
use super::survey::{HookProcess, Survey};
use crate::objects::event::RecordedEvent;
use crate::objects::injection::HookSpec;
use crate::objects::pod::Pod;
use crate::objects::time::Moment;
use crate::policy::Policy;
use crate::protocol::step::{Approach, Progress, Step, Wait};
use crate::protocol::wire::{Deletion, Outcome};
use crate::work::{Activity, Sample};
use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(test)]
mod tests;

/// A stored time has lost its milliseconds, and the age of a process is no more exact.
const SLACK: Duration = Duration::from_secs(1);

/// What the agent knows of the pod as a whole.
#[derive(Clone, Copy)]
pub struct EndingPod<'a> {
    pub pod: &'a Pod,
    pub policy: Option<&'a Policy>,
    /// When the drain began.
    pub since: Moment,
    /// Since when the kubelet has been ending the whole pod, and not just one container.
    pub ending_since: Option<Moment>,
    pub deadline: Deadline,
    pub deletion: Deletion,
    pub sample: &'a Sample,
    /// When the pod last had work, and whether that was not seen to end.
    pub last_work: Moment,
    pub is_unfinished: bool,
    pub node_is_ready: bool,
    pub agent_started: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// The IDs of the containers.
    Kill(Vec<String>),
    /// Nothing runs, but the kubelet has lost the pod, and would not say so until the whole grace period had passed.
    DeletePod,
}

/// Why a pod is still there after its own grace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The node shows none of its processes.
    Unseen,
    /// The kubelet has lost a pod that nobody was ending.
    Lost,
    TurnedOff,
    Failed(String),
}

#[derive(Clone, Copy, Debug)]
struct HookExit {
    token: Option<u64>,
    at: Moment,
    grace_used: Duration,
    outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
struct Container {
    name: String,
    /// A survey has shown it. Under a runtime such as Kata none does.
    found: bool,
    ended: Option<Moment>,
    hooks: Vec<HookProcess>,
    /// When its latest hook started, and when that was last seen or heard.
    hook_ran: Option<(Moment, Moment)>,
    latest_token: Option<u64>,
    swallows_term: bool,
    approach: Approach,
    release: Option<HookExit>,
    drain: Option<Drain>,
    step: Option<Step>,
}

impl Container {
    fn hook_runs(&self) -> bool {
        let is_there = if self.found { self.hooks.iter().any(|hook| hook.waits) } else { self.hook_ran.is_some() };
        is_there && self.release.is_none() && self.ended.is_none()
    }

    fn step(&mut self, hook: Hook, sample: &Sample, facts: &EndingPod, now: Moment) -> Step {
        let EndingPod { policy, since, deadline, deletion, last_work, .. } = *facts;
        let drain = self.drain.get_or_insert_with(|| Drain::new(last_work));
        self.step.insert(drain.step(&Facts { policy, since, deadline, deletion, sample, hook }, now)).clone()
    }

    /// Whether its worker is finishing jobs with no hook beside it. Measured containers see for themselves those that show.
    fn is_finishing(&self, for_measured: bool, now: Moment) -> bool {
        let is_signalled = self.release.is_some_and(|release| release.outcome == Outcome::Signalled);
        match &self.step {
            _ if self.ended.is_some() => false,
            Some(Step::Begin { outcome, .. }) => *outcome == Outcome::Signalled,
            _ if self.hook_runs() => false,
            Some(Step::Wait(Wait::WorkerExit)) => true,
            _ if for_measured => false,
            Some(Step::Wait(Wait::Work(_))) => true,
            _ => is_signalled && self.drain.as_ref().is_some_and(|drain| drain.has_just_worked(now)),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Containers {
    /// By ID. They are boxed because the map makes room for eleven at once, and most pods have one.
    all: BTreeMap<String, Box<Container>>,
    /// For `Detail::released`.
    stored: BTreeMap<String, Moment>,
    runtime_started: Option<Moment>,
    kubelet_started: Option<Moment>,
    /// Since when a pod that never restarts has had no app container left.
    apps_ended: Option<Moment>,
    acted_at: Moment,
}

impl Containers {
    pub fn resume(stored: BTreeMap<String, Moment>) -> Self {
        Self { stored, ..Self::default() }
    }

    /// Takes up the pod's status, which the kubelet leaves stale for as long as it is stopping a container.
    pub fn follow(&mut self, pod: &Pod, now: Moment) {
        for (name, id) in pod.running() {
            let stored = self.stored.get(id);
            let release = stored.map(|at| HookExit {
                token: None,
                at: *at + SLACK,
                grace_used: Duration::ZERO,
                outcome: Outcome::Idle,
            });
            self.all.entry(id.into()).or_insert_with(|| Box::new(Container { release, ..Container::default() })).name =
                name.into();
        }
        let is_listed = |id: &str| pod.running().any(|(_, own)| own == id);
        for (id, container) in &mut self.all {
            // One that the status has never listed, as after a failed postStart, is known by its hook alone.
            if !is_listed(id) && (!container.found || container.hook_ran.is_none() || pod.is_finished()) {
                container.ended.get_or_insert(now);
            }
        }
        if !pod.is_deleted() {
            self.all.retain(|id, container| container.ended.is_none() || is_listed(id));
            self.stored.retain(|id, _| self.all.contains_key(id));
        }
    }

    pub fn note_survey(&mut self, survey: &Survey, now: Moment) {
        for (id, hook) in survey.containers.iter().filter_map(|(id, hooks)| Some((id, hooks.first()?))) {
            self.all
                .entry(id.clone())
                .or_insert_with(|| Box::new(Container { name: hook.container.clone(), ..Container::default() }));
        }
        let sees_any = self.all.iter().any(|(id, own)| own.found || survey.containers.contains_key(id));
        for (id, container) in &mut self.all {
            container.hooks = survey.containers.get(id).cloned().unwrap_or_default();
            container.swallows_term = survey.swallow_term.contains(id);
            if survey.containers.contains_key(id) {
                container.found = true;
            } else if sees_any {
                container.ended.get_or_insert(now);
            }
            if let Some(&HookProcess { token, age, .. }) =
                container.hooks.iter().filter(|hook| hook.waits).min_by_key(|hook| hook.age)
            {
                // After a restart the hook runs again, and the earlier one may be the last to exit.
                let later = container.hook_ran.filter(|(at, _)| token != container.latest_token && *at > now - age);
                container.latest_token = if later.is_some() { container.latest_token } else { token };
                container.hook_ran = Some((later.map_or(now - age, |(at, _)| at), now));
                container.release.take_if(|release| now - age > release.at + SLACK);
            }
            // Most apps leave at once, and then a release is not worth a write.
            match container.release.filter(|release| release.outcome != Outcome::Signalled) {
                Some(release) if container.ended.is_none() && now.since(release.at) >= SLACK => {
                    self.stored.entry(id.clone()).or_insert((release.at - release.grace_used).whole_seconds());
                }
                Some(_) => {}
                None => drop(self.stored.remove(id)),
            }
        }
        self.runtime_started = survey.runtime_age.map(|age| now - age);
        self.kubelet_started = survey.kubelet_age.map(|age| now - age);
    }

    /// The ID of the container in which the last survey showed this hook.
    pub fn with_hook(&self, name: &str, token: Option<u64>) -> Option<String> {
        let is_it = |hook: &HookProcess| hook.token == token && (token.is_some() || hook.container == name);
        let may_be = |own: &Container| own.name == name || own.name.is_empty();
        self.alive().find(|(_, own)| may_be(own) && own.hooks.iter().any(is_it)).map(|(id, _)| id.clone())
    }

    /// The ID of the container of this name, if the node does not show its processes.
    pub fn unseen(&self, name: &str) -> Option<String> {
        self.alive().find(|(_, own)| own.name == name && !own.found).map(|(id, _)| id.clone())
    }

    pub fn note_call(&mut self, id: &str, name: &str, token: Option<u64>, now: Moment) {
        if let Some(container) = self.all.get_mut(id) {
            // After a restart of the runtime two hooks run, and the kubelet waits only for the second.
            container.release.take_if(|release| release.token != token);
            container.name = name.into();
            container.hook_ran = Some((container.hook_ran.map_or(now, |(started, _)| started), now));
        }
    }

    pub fn note_release(&mut self, id: &str, token: Option<u64>, outcome: Outcome, grace_used: Duration, now: Moment) {
        if let Some(container) = self.all.get_mut(id) {
            container.release = Some(HookExit { token, at: now, grace_used, outcome });
        }
    }

    /// Takes the kubelet's `Killing` Event as the sign of a hook that ran while no agent did. Gives when that was, or None
    /// if the Event is about an earlier life of the container, or if the agent has seen the hook for itself.
    pub fn note_killing(&mut self, event: &RecordedEvent, pod: &Pod, now: Moment) -> Option<Moment> {
        let (name, at) = (event.container()?, event.last_timestamp?);
        let mut statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        let status = statuses.find(|own| own.name == name && own.started_at().is_some_and(|started| started < at))?;
        let container = self.all.get_mut(status.running_id()?)?;
        let was_missed = pod.hook_of(name).is_some() && container.hook_ran.is_none();
        was_missed.then(|| container.hook_ran.insert((at, now)).0)
    }

    pub fn is_released(&self, id: &str) -> bool {
        self.all.get(id).is_some_and(|container| container.release.is_some())
    }

    /// The next step of a hook. `facts.sample` is the one for a hook.
    pub fn step_hook(&mut self, id: &str, progress: &Progress, facts: &EndingPod, now: Moment) -> Option<Step> {
        let spec = facts.pod.hook_of(&self.all.get(id)?.name)?;
        let runs = |name: &String| self.alive().any(|(_, own)| own.name == *name);
        let finishing = self.alive().find(|(other, own)| {
            *other != id && spec.measured.contains(&own.name) && own.is_finishing(spec.is_measured(), now)
        });
        let by_agent = finishing.map(|(_, own)| own.name.clone());
        let progress = &Progress { awaited: progress.awaited.clone().filter(runs).or(by_agent), ..progress.clone() };
        let container = self.all.get_mut(id)?;
        container.approach = progress.plan.approach;
        Some(container.step(Hook::Runs { spec, progress, has_agent: true }, facts.sample, facts, now))
    }

    /// Steps each container that has no hook running. An action that has no effect is asked for again.
    pub fn step(&mut self, facts: &EndingPod, now: Moment) -> Result<Option<Action>, Obstacle> {
        self.follow_apps(facts, now);
        // A pod whose apps have run to their end is never deleted from here, since its Job would count it as failed.
        let ended_early =
            &EndingPod { ending_since: facts.ending_since.or_else(|| self.lost_after_a_probe(facts)), ..*facts };
        let facts = &EndingPod { ending_since: ended_early.ending_since.or(self.apps_ended), ..*facts };
        let no_work = Sample { activity: Activity::Quiet, ..Sample::default() };
        let shutdowns: Vec<_> = self.all.values().map(|container| self.shutdown(container, facts)).collect();
        for (container, shutdown) in self.all.values_mut().zip(shutdowns) {
            // In a pod that is ending, the containers beside the work serve it.
            let shares_work = facts.ending_since.is_some() || is_measured(facts.pod, &container.name);
            match shutdown {
                Some(shutdown) => {
                    _ = container.step(
                        Hook::Gone(shutdown),
                        if shares_work { facts.sample } else { &no_work },
                        facts,
                        now,
                    )
                }
                None if container.hook_runs() => {}
                None => container.step = None,
            }
        }
        // A native sidecar gets its signal only once those ahead of it have gone.
        let has_had_its_turn = |own: &Container| {
            let gets_signal = own.hook_ran.is_some() || !self.is_lost(facts);
            let turn = if gets_signal { LEAST_GRACE + SLACK } else { Duration::ZERO };
            self.ahead_of(&own.name, facts).all(|other| other.ended.is_some_and(|at| now.since(at) >= turn))
        };
        let overdue: Vec<_> =
            self.alive().filter(|(_, own)| own.step == Some(Step::Kill) && has_had_its_turn(own)).collect();
        if overdue.iter().any(|(_, own)| !own.found) {
            return Err(Obstacle::Unseen);
        }
        let action = match overdue.into_iter().map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            ids if ids.is_empty() => self.is_left_over(ended_early, now)?.then_some(Action::DeletePod),
            ids => Some(Action::Kill(ids)),
        };
        if action.is_none() || now.since(self.acted_at) < LEAST_GRACE {
            return Ok(None);
        }
        self.acted_at = now;
        Ok(action)
    }

    /// The kubelet stops the native sidecars once the apps are over, and may leave the pod's status stale until then.
    fn follow_apps(&mut self, facts: &EndingPod, now: Moment) {
        let pod = facts.pod;
        let has_ended = |name: &str| {
            pod.exit_code(name).is_some() || self.all.values().any(|own| own.name == name && own.ended.is_some())
        };
        let are_over = pod.never_restarts() && pod.spec.containers.iter().all(|app| has_ended(&app.name));
        // What an agent finds at its first survey has happened before its start.
        let is_first = now.since(facts.agent_started) < LEAST_GRACE + ALLOWANCE;
        let at = if is_first { facts.agent_started - SLACK } else { now };
        self.apps_ended = are_over.then(|| self.apps_ended.unwrap_or(at));
    }

    /// The containers that the kubelet is stopping before this one: for a native sidecar, the app and the later sidecars.
    fn ahead_of<'a>(&'a self, name: &'a str, facts: &'a EndingPod) -> impl Iterator<Item = &'a Container> {
        let pod = facts.pod;
        let place = |name: &str| pod.spec.init_containers.iter().position(|init| init.name == name);
        let goes_first = move |other: &Container| {
            let is_app = pod.spec.containers.iter().any(|app| app.name == other.name);
            is_app || (is_sidecar(pod, &other.name) && place(&other.name) > place(name))
        };
        let is_stopped = |other: &Container| facts.ending_since.is_some() || other.hook_ran.is_some();
        self.all
            .values()
            .map(Box::as_ref)
            .filter(move |other| is_sidecar(pod, name) && goes_first(other) && is_stopped(other))
    }

    fn alive(&self) -> impl Iterator<Item = (&String, &Container)> {
        self.all.iter().map(|(id, container)| (id, &**container)).filter(|(_, container)| container.ended.is_none())
    }

    pub fn stored(&self) -> &BTreeMap<String, Moment> {
        &self.stored
    }

    /// The IDs of those that have ended.
    pub fn ended(&self) -> impl Iterator<Item = &str> {
        self.all.iter().filter(|(_, container)| container.ended.is_some()).map(|(id, _)| id.as_str())
    }

    /// The names of those whose hooks have exited, and that wait for no work.
    pub fn released(&self) -> Vec<String> {
        let waits_for_work = |own: &Container| matches!(own.step, Some(Step::Wait(Wait::Work(_) | Wait::WorkerExit)));
        self.all
            .values()
            .filter(|own| own.release.is_some() && !waits_for_work(own))
            .map(|own| own.name.clone())
            .collect()
    }

    /// The machine of a running container, and its last step.
    pub fn drain_of(&self, name: &str) -> Option<(&Drain, &Step)> {
        self.alive().find(|(_, own)| own.name == name).and_then(|(_, own)| own.drain.as_ref().zip(own.step.as_ref()))
    }

    /// Whether the kubelet is known to be stopping any container.
    pub fn is_stopping_any(&self) -> bool {
        self.alive().any(|(_, own)| own.hook_runs() || own.release.is_some() || own.step.is_some())
    }

    /// Whether a hook has run in any container. A restart of the runtime may have killed it.
    pub fn has_begun_to_stop_any(&self) -> bool {
        self.all.values().any(|container| container.hook_ran.is_some())
    }
}

fn is_measured(pod: &Pod, name: &str) -> bool {
    pod.hook_of(name).is_some_and(HookSpec::is_measured)
}

fn is_sidecar(pod: &Pod, name: &str) -> bool {
    pod.spec.init_containers.iter().any(|init| init.name == name && init.is_native_sidecar())
}

pub fn has_sidecar(pod: &Pod) -> bool {
    pod.spec.init_containers.iter().any(|init| init.is_native_sidecar())
}
