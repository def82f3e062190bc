//! Activity over time: busy at once, idle only after a quiet spell.

use super::Activity;
use crate::objects::time::Moment;
use crate::policy::{Policy, ProcessRule, Source};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long a source may take over its first answer before the pod counts as `unknown`.
pub const WARM_UP: Duration = Duration::from_secs(15);

/// In the order in which pods should go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Idle,
    Unknown,
    Busy,
}

impl State {
    pub const ALL: [Self; 3] = [Self::Idle, Self::Unknown, Self::Busy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Unknown => "unknown",
            Self::Busy => "busy",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub state: State,
    pub since: Moment,
    /// The last activity that bore the state out.
    pub why: Activity,
}

/// How long there has been no work.
#[derive(Clone, Debug)]
pub struct QuietClock {
    /// The last time that work was seen, or could not be ruled out.
    last_work: Moment,
    quiet: bool,
}

impl QuietClock {
    /// Quiet before `start` does not count.
    pub fn new(start: Moment) -> Self {
        Self { last_work: start, quiet: false }
    }

    pub fn observe(&mut self, activity: &Activity, policy: &Policy, now: Moment) {
        self.quiet = matches!(activity, Activity::Quiet | Activity::Stopped);
        self.last_work = self.last_work.max(match activity {
            // An average stays high for a window after the work, and that window counts as quiet.
            Activity::Working { source: Source::Cpu, .. } => now - policy.cpu_window(),
            Activity::Working { source: Source::Process, .. } => {
                now - policy.process.as_ref().map_or(Duration::ZERO, ProcessRule::lag)
            }
            Activity::Working { .. } | Activity::Unknown { .. } => now,
            Activity::Quiet | Activity::Stopped | Activity::Measuring => self.last_work,
        });
    }

    /// Whether the last activity was quiet, and has been for `idle-after`.
    pub fn is_idle(&self, policy: &Policy, now: Moment) -> bool {
        self.quiet && now.since(self.last_work) >= policy.idle_after
    }
}

#[derive(Clone, Debug)]
pub struct Tracker {
    verdict: Verdict,
    clock: QuietClock,
    /// Busy since it was last idle. Only then is a quiet spell needed.
    unfinished: bool,
    seen_busy: bool,
    measuring_since: Option<Moment>,
    settled: bool,
    /// Until when the readings showed no work.
    quiet_at: Option<Moment>,
}

impl Tracker {
    pub fn new(now: Moment) -> Self {
        Self {
            verdict: Verdict { state: State::Unknown, since: now, why: Activity::Measuring },
            clock: QuietClock::new(now),
            unfinished: false,
            seen_busy: false,
            measuring_since: None,
            settled: false,
            quiet_at: None,
        }
    }

    /// Goes on from what an earlier agent published. Its `idle` is not trusted: work may have begun since.
    pub fn resume(busy_since: Option<Moment>, was_protected: bool, seen_busy: bool, now: Moment) -> Self {
        let mut tracker = Self { seen_busy, unfinished: busy_since.is_some() || was_protected, ..Self::new(now) };
        if let Some(since) = busy_since {
            tracker.verdict = Verdict { state: State::Busy, since, why: Activity::Measuring };
        }
        tracker
    }

    pub fn observe(&mut self, mut activity: Activity, policy: &Policy, now: Moment) {
        if activity != Activity::Measuring {
            self.measuring_since = None;
        } else if now.since(*self.measuring_since.get_or_insert(now)) >= WARM_UP {
            activity = Activity::Unknown { reason: "a source has given no reading".into() };
        }
        let was_quiet = self.clock.quiet;
        self.clock.observe(&activity, policy, now);
        self.quiet_at = (was_quiet || self.clock.quiet).then_some(now).or(self.quiet_at);
        let state = match activity {
            Activity::Working { .. } => State::Busy,
            Activity::Quiet if self.unfinished && !self.clock.is_idle(policy, now) => return self.settled = true,
            Activity::Quiet | Activity::Stopped => State::Idle,
            Activity::Measuring if self.verdict.state != State::Idle => return,
            Activity::Measuring | Activity::Unknown { .. } => State::Unknown,
        };
        self.settled = activity != Activity::Measuring;
        self.seen_busy |= state == State::Busy;
        self.unfinished = state == State::Busy || (self.unfinished && state == State::Unknown);
        let (state, activity) = match policy.doubt() {
            Some(error) if state != State::Busy && activity != Activity::Stopped => {
                (State::Unknown, Activity::Unknown { reason: error.to_string() })
            }
            _ => (state, activity),
        };
        let since = if state == self.verdict.state { self.verdict.since } else { now };
        self.verdict = Verdict { state, since, why: activity };
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// False while the sources have yet to answer, when the verdict is not worth publishing.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// The last time that work was seen, or could not be ruled out.
    pub fn last_work(&self) -> Moment {
        self.clock.last_work
    }

    /// Whether the last reading showed no work, whatever `idle-after` makes of that.
    pub fn is_quiet(&self) -> bool {
        self.clock.quiet
    }

    /// Whether the last reading showed no work, but a source has yet to answer.
    pub fn is_measuring(&self) -> bool {
        self.measuring_since.is_some()
    }

    pub fn quiet_at(&self) -> Option<Moment> {
        self.quiet_at
    }

    /// Whether work was seen, and has not been seen to end.
    pub fn is_unfinished(&self) -> bool {
        self.unfinished
    }

    pub fn seen_busy(&self) -> bool {
        self.seen_busy
    }

    /// The verdict's reason, in words.
    pub fn reason(&self) -> String {
        match self.verdict.state {
            State::Busy if self.clock.quiet => "quiet, but not yet for idle-after".into(),
            _ => self.verdict.why.to_string(),
        }
    }
}
