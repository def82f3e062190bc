//! The agent's side of a drain: what to answer a pod's hooks, when, and what to report once only.

use super::grace::LEAST_GRACE;
use crate::objects::pod::Pod;
use crate::objects::time::{Moment, millis};
use crate::policy::{Policy, Source};
use crate::protocol::wire::{Deletion, DrainReply, DrainRequest, Outcome, Release, StopTrouble, StopTroubleKind};
use crate::work::{Activity, Measurements, Observation, State, Tracker};
use std::collections::BTreeMap;
use std::time::Duration;

/// Hooks call at every heartbeat, so ones that are this silent have ended.
const SILENT_AFTER: Duration = Duration::from_secs(5);
const LIVE_READ_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct AgentSession {
    since: Moment,
    /// A live read showed no deletion. The watch will show any later one.
    undeleted: bool,
    live_read_at: Moment,
    last_call: Moment,
    /// For each container, when its hook began to wait for a fresh reading.
    asked: BTreeMap<String, Moment>,
    /// The deletion's grace as the pod shows it, and as the hooks were told it.
    grace_seconds: Option<(u64, u64)>,
    announced: bool,
    trouble_reported: bool,
    /// How long the drain took, once it has ended.
    took: Option<Duration>,
}

/// What the agent knows of the pod at the moment of a call.
pub struct Facts<'a> {
    pub pod: &'a Pod,
    /// The pod's object is gone.
    pub gone: bool,
    /// The containers that still have a process.
    pub running: Vec<&'a str>,
    /// None if the pod is no longer managed.
    pub work: Option<Work<'a>>,
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub policy: &'a Policy,
    pub measurements: &'a Measurements,
    pub tracker: &'a Tracker,
}

/// What the pod's owner is told, each once in a drain.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Waiting { reason: String },
    StopTrouble(StopTrouble),
    Ended(Ended),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    pub outcome: Outcome,
    pub took: Duration,
    pub held_by: Option<String>,
    /// An open connection does not count: it may be an idle one.
    pub busy: bool,
}

/// What the time since the last call has shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Lapse {
    /// The container was stopped with no deletion, and runs again. This drain says nothing of a later one.
    Restarted,
    Ended(Ended),
}

impl Facts<'_> {
    pub fn is_deleted(&self) -> bool {
        self.gone || self.pod.is_deleted()
    }

    fn any_runs(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.running.contains(&name.as_str()))
    }

    fn is_measured(&self, container: &str) -> bool {
        self.pod.hook().is_some_and(|hook| hook.measured.iter().any(|name| name == container))
    }

    fn busy(&self) -> Option<&Tracker> {
        self.work.map(|work| work.tracker).filter(|tracker| tracker.verdict().state == State::Busy)
    }

    fn observe(&self, caller: &str, asked_at: Moment) -> Observation {
        // It calls, so it runs: the pod's status is behind.
        if self.is_measured(caller) && !self.running.contains(&caller) {
            return Observation::Settled(Activity::Unknown { reason: "the agent does not see this container".into() });
        }
        match self.work {
            Some(work) if self.any_runs(&work.policy.containers) => {
                let worker_down = work.policy.containers.iter().any(|name| !self.running.contains(&name.as_str()));
                work.measurements.observe(work.policy, worker_down, asked_at)
            }
            Some(_) => Observation::Settled(Activity::Stopped),
            None => Observation::Settled(Activity::Quiet),
        }
    }
}

/// Whether a busy pod would lose a job if it were stopped now.
pub fn has_job(tracker: &Tracker) -> bool {
    !matches!(tracker.verdict().why, Activity::Working { source: Source::Connections, .. })
}

/// What the hooks' silence means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Silence {
    Restarted,
    /// A worker that exits takes its hook with it, before that can report.
    WorkerExited,
}

impl AgentSession {
    /// At the first call. Of a drain that is older than the agent, an earlier agent has reported all so far.
    pub fn begin(elapsed_ms: u64, trouble: Option<StopTroubleKind>, agent_started: Moment, now: Moment) -> Self {
        let since = now - Duration::from_millis(elapsed_ms);
        let resumed = since < agent_started;
        Self { since, announced: resumed, trouble_reported: resumed && trouble.is_some(), ..Self::default() }
    }

    pub fn since(&self) -> Moment {
        self.since
    }

    /// A waiting hook has called.
    pub fn call(&mut self, request: &DrainRequest, facts: &Facts, now: Moment) -> Vec<Notice> {
        self.note_call(&request.container, now);
        let trouble = self.new_trouble(request.stop_trouble.as_ref());
        let waiting = facts.busy().filter(|_| facts.is_deleted() && self.announce());
        trouble.into_iter().chain(waiting.map(|tracker| Notice::Waiting { reason: tracker.reason() })).collect()
    }

    /// None while there is nothing new to say, unless the heartbeat is `due`.
    pub fn reply(
        &mut self,
        request: &DrainRequest,
        facts: &Facts,
        cap: Duration,
        due: bool,
        now: Moment,
    ) -> Option<DrainReply> {
        let observation = facts.observe(&request.container, self.asked_at(&request.container).unwrap_or(now));
        let deletion = self.deletion(facts.pod, facts.gone, request.deletion, now);
        Some(DrainReply {
            deletion,
            activity: self.answer(request, observation, deletion, due)?,
            seen_busy: facts.work.is_some_and(|work| work.tracker.seen_busy()),
            quiet_ms: facts.work.map(|work| millis(now.since(work.tracker.last_work()))),
            awaits_stop: facts.work.is_some_and(|work| work.measurements.awaits_stop()),
            max_drain_timeout_seconds: Some(cap.as_secs()),
        })
    }

    /// A hook is about to exit. The first measured container's to do so ends the drain.
    pub fn release(&mut self, release: &Release, facts: &Facts, now: Moment) -> Vec<Notice> {
        self.last_call = now;
        if release.repeat && facts.is_measured(&release.container) {
            self.conclude(now);
        }
        let trouble = self.new_trouble(release.stop_trouble.as_ref());
        let is_measured = facts.is_measured(&release.container);
        let ended = is_measured.then(|| self.end(release.outcome, release.held_by.clone(), facts, now)).flatten();
        trouble.into_iter().chain(ended.map(Notice::Ended)).collect()
    }

    /// `is_last` says that the agent is about to forget the pod.
    pub fn tick(&mut self, facts: &Facts, is_last: bool, now: Moment) -> Option<Lapse> {
        let worker_left = facts.pod.hook().is_some_and(|hook| !facts.any_runs(&hook.measured));
        match self.silence(facts.is_deleted(), worker_left, now) {
            Some(Silence::Restarted) if !is_last => Some(Lapse::Restarted),
            None if !is_last => None,
            _ => self.end(Outcome::Exited, None, facts, now).map(Lapse::Ended),
        }
    }

    fn new_trouble(&mut self, trouble: Option<&StopTrouble>) -> Option<Notice> {
        trouble.filter(|_| self.report_trouble()).cloned().map(Notice::StopTrouble)
    }

    fn end(&mut self, outcome: Outcome, held_by: Option<String>, facts: &Facts, now: Moment) -> Option<Ended> {
        let (took, busy) = (now.since(self.since), facts.busy().is_some_and(has_job));
        self.conclude(now).then_some(Ended { outcome, took, held_by, busy })
    }

    fn note_call(&mut self, container: &str, now: Moment) {
        self.last_call = now;
        self.asked.entry(container.to_owned()).or_insert(now);
    }

    /// Whether to ask the API server now about a pod that looks undeleted: the watch may be behind the kubelet's.
    pub fn take_live_read(&mut self, now: Moment) -> bool {
        let is_due = !self.undeleted && now >= self.live_read_at;
        if is_due {
            self.live_read_at = now + LIVE_READ_EVERY;
        }
        is_due
    }

    pub fn note_live_read(&mut self, pod: &Pod) {
        self.undeleted = !pod.is_deleted();
    }

    /// `gone` says that the pod's object is, and `heard` is what the hook was last told.
    fn deletion(&mut self, pod: &Pod, gone: bool, heard: Deletion, now: Moment) -> Deletion {
        match (pod.is_deleted(), pod.metadata.deletion_grace_period_seconds) {
            _ if gone => Deletion::Forced,
            (true, Some(0)) => Deletion::Forced,
            (true, Some(shown)) => Deletion::Deleted { grace_seconds: self.restate(shown, pod, heard, now) },
            (false, _) if self.undeleted => Deletion::NotDeleted,
            _ => Deletion::Unknown,
        }
    }

    /// A later deletion's grace counts from then, though the API server counts it from the first. Where that would be past
    /// already, the pod shows 1 s. All that is known then is that the grant was no longer than the drain so far.
    fn restate(&mut self, shown: u64, pod: &Pod, heard: Deletion, now: Moment) -> u64 {
        let earlier = match (self.grace_seconds, heard) {
            (Some((known, told)), _) if known == shown => return told,
            (Some((_, told)), _) => Some(told),
            (None, Deletion::Deleted { grace_seconds }) => Some(grace_seconds).filter(|heard| *heard > shown),
            (None, _) => None,
        };
        let told = earlier.map_or(shown, |earlier| {
            let elapsed = now.since(self.since).as_secs() + 1;
            let granted = if shown == 1 { elapsed } else { shown };
            // Hooks leave the app its own grace. Here the job comes first, and the app only has time to take its TERM.
            let own_grace = pod.hook().map_or(0, |hook| hook.own_grace.saturating_sub(LEAST_GRACE).as_secs());
            earlier.min(elapsed.saturating_add(granted).saturating_add(own_grace))
        });
        self.grace_seconds = Some((shown, told));
        told
    }

    /// A reading is fresh for this hook if it began at this moment or later.
    fn asked_at(&self, container: &str) -> Option<Moment> {
        self.asked.get(container).copied()
    }

    /// What to tell a waiting hook. None while there is nothing new to say, unless the heartbeat is `due`.
    fn answer(
        &mut self,
        request: &DrainRequest,
        observation: Observation,
        deletion: Deletion,
        due: bool,
    ) -> Option<Activity> {
        let turned_quiet = matches!(observation, Observation::Fresh(Activity::Quiet));
        if !(due || turned_quiet || deletion != request.deletion) {
            return None;
        }
        Some(match observation {
            Observation::Stale(Activity::Quiet) => Activity::Measuring,
            Observation::Settled(activity) | Observation::Stale(activity) => activity,
            Observation::Fresh(activity) => {
                self.asked.remove(&request.container);
                activity
            }
        })
    }

    fn silence(&self, deleted: bool, worker_left: bool, now: Moment) -> Option<Silence> {
        match now.since(self.last_call) > SILENT_AFTER {
            true if !deleted => Some(Silence::Restarted),
            true if worker_left => Some(Silence::WorkerExited),
            _ => None,
        }
    }

    /// True the first time only, as are the next two.
    fn announce(&mut self) -> bool {
        !std::mem::replace(&mut self.announced, true)
    }

    fn report_trouble(&mut self) -> bool {
        !std::mem::replace(&mut self.trouble_reported, true)
    }

    fn conclude(&mut self, now: Moment) -> bool {
        let is_first = self.took.is_none();
        self.took.get_or_insert(now.since(self.since));
        is_first
    }

    /// How long the drain took, if it had work to wait for.
    pub fn waited(&self) -> Option<Duration> {
        self.took.filter(|_| self.announced)
    }

    pub fn is_concluded(&self) -> bool {
        self.took.is_some()
    }
}

#[cfg(test)]
mod tests;
