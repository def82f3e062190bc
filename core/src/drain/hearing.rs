//! A drain as the agent hears it from a pod's hooks: what to answer, when, and what to report once only.

use crate::pod::Pod;
use crate::time::Moment;
use crate::verdict::Activity;
use crate::wire::{Deletion, DrainRequest, StopTroubleKind};
use std::collections::BTreeMap;
use std::time::Duration;

/// Hooks call at every heartbeat, so ones that are this silent have ended.
const SILENT_AFTER: Duration = Duration::from_secs(5);
const LIVE_READ_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Hearing {
    since: Moment,
    /// A live read showed no deletion. The watch will show any later one.
    undeleted: bool,
    live_read_at: Moment,
    last_call: Moment,
    /// For each container, when its hook began to wait for a fresh reading.
    asked: BTreeMap<String, Moment>,
    /// How far into the drain the last release was made.
    released_after_ms: Option<u64>,
    announced: bool,
    trouble_reported: bool,
    concluded: bool,
}

/// What the agent sees of a pod's work, for one hook.
#[derive(Clone, Debug)]
pub enum Sight {
    /// There is no reading to wait for.
    Settled(Activity),
    /// A reading began before the hook asked, so a job may have started since.
    Stale(Activity),
    Fresh(Activity),
}

/// What the hooks' silence means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// The container was stopped with no deletion, and runs again.
    Restarted,
    /// A worker that exits takes its hook with it, before that can report.
    WorkerExited,
}

impl Hearing {
    /// At the first call heard. Of a drain that is older than the agent, an earlier agent has reported all so far.
    pub fn begin(elapsed_ms: u64, trouble: Option<StopTroubleKind>, agent_started: Moment, now: Moment) -> Self {
        let since = now - Duration::from_millis(elapsed_ms);
        let resumed = since < agent_started;
        Self { since, announced: resumed, trouble_reported: resumed && trouble.is_some(), ..Self::default() }
    }

    pub fn since(&self) -> Moment {
        self.since
    }

    pub fn note_call(&mut self, container: &str, now: Moment) {
        self.last_call = now;
        self.asked.entry(container.to_owned()).or_insert(now);
    }

    pub fn note_release(&mut self, elapsed_ms: u64, now: Moment) {
        (self.last_call, self.released_after_ms) = (now, Some(elapsed_ms));
    }

    /// Whether a call shows that its hook runs again. One that was made before a release can arrive after it.
    pub fn withdraws_release(&self, elapsed_ms: u64) -> bool {
        self.released_after_ms < Some(elapsed_ms)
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

    /// `gone` says that the pod's object is.
    pub fn deletion(&self, pod: &Pod, gone: bool) -> Deletion {
        match (pod.is_deleted(), pod.metadata.deletion_grace_period_seconds) {
            _ if gone => Deletion::Forced,
            (true, Some(0)) => Deletion::Forced,
            (true, Some(grace_seconds)) => Deletion::Deleted { grace_seconds },
            (false, _) if self.undeleted => Deletion::NotDeleted,
            _ => Deletion::Unknown,
        }
    }

    /// A reading is fresh for this hook if it began at this moment or later.
    pub fn asked_at(&self, container: &str) -> Option<Moment> {
        self.asked.get(container).copied()
    }

    /// What to tell a waiting hook. None while there is nothing new to say, unless the heartbeat is `due`.
    pub fn answer(&mut self, request: &DrainRequest, sight: Sight, deletion: Deletion, due: bool) -> Option<Activity> {
        let turned_quiet = matches!(sight, Sight::Fresh(Activity::Quiet));
        if !(due || turned_quiet || deletion != request.deletion) {
            return None;
        }
        Some(match sight {
            Sight::Stale(Activity::Quiet) => Activity::Measuring,
            Sight::Settled(activity) | Sight::Stale(activity) => activity,
            Sight::Fresh(activity) => {
                self.asked.remove(&request.container);
                activity
            }
        })
    }

    pub fn silence(&self, deleted: bool, worker_left: bool, now: Moment) -> Option<Silence> {
        match now.since(self.last_call) > SILENT_AFTER {
            true if !deleted => Some(Silence::Restarted),
            true if worker_left => Some(Silence::WorkerExited),
            _ => None,
        }
    }

    /// True the first time only, as are the next two.
    pub fn announce(&mut self) -> bool {
        !std::mem::replace(&mut self.announced, true)
    }

    pub fn report_trouble(&mut self) -> bool {
        !std::mem::replace(&mut self.trouble_reported, true)
    }

    pub fn conclude(&mut self) -> bool {
        !std::mem::replace(&mut self.concluded, true)
    }

    pub fn was_announced(&self) -> bool {
        self.announced
    }

    pub fn is_concluded(&self) -> bool {
        self.concluded
    }
}

#[cfg(test)]
mod tests;
