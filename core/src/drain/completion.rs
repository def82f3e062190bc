//! Whether a measured container's work is over, once the gate is closed.

use crate::objects::time::Moment;
use crate::policy::Source;
use crate::policy::{DrainUntil, Policy};
use crate::protocol::wire::Outcome;
use crate::work::{Activity, QuietClock, Readings};
use std::fmt;
use std::time::Duration;

#[cfg(test)]
mod tests;

/// How much longer than `idle-after` a pod is waited for that is `unknown`, and was never seen busy.
pub const NEVER_KNOWN: Duration = Duration::from_secs(3);
/// A source that has given no reading by then has failed.
const NO_READING: Duration = Duration::from_secs(15);
/// A stopped worker may still start a job that it had fetched, and the kubelet's TERM would be its second.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);
/// An older sample says nothing about now.
pub const SAMPLE_LIFE: Duration = Duration::from_secs(3);

/// What every source but holds showed.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Its readings were taken between these two.
    pub asked_at: Moment,
    pub answered_at: Moment,
    pub activity: Activity,
    /// See `ProcessRule::awaits_stop`.
    pub awaits_stop: bool,
    /// When the agent last saw work, which may have been between two samples.
    pub last_work: Option<Moment>,
}

impl Sample {
    pub fn is_current(&self, now: Moment) -> bool {
        now.since(self.answered_at) < SAMPLE_LIFE
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intake {
    /// There is no stop action to run.
    Open,
    /// The first try at the stop is under way.
    Stopping,
    /// The stop has not worked so far.
    Retrying,
    Stopped {
        at: Moment,
        worker_gone: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Facts<'a> {
    /// None if they cannot be read.
    pub holds: Option<usize>,
    pub sample: Option<&'a Sample>,
    pub intake: Intake,
    pub seen_busy: bool,
    /// This is the container whose worker gets the stop.
    pub leads: bool,
    /// Another measured container has ended.
    pub peer_is_down: bool,
}

/// What a drain is waiting for.
#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    Activity(Activity),
    Stop,
    WorkerExit,
    StoppedTitle,
    IdleAfter,
}

impl WaitReason {
    /// Whether the next sample could end the wait.
    pub fn turns_on_samples(&self) -> bool {
        !matches!(self, Self::Stop | Self::WorkerExit | Self::Activity(Activity::Working { source: Source::Holds, .. }))
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Activity(activity) => activity.fmt(f),
            Self::Stop => f.write_str("the stop action has not finished"),
            Self::WorkerExit => f.write_str("the stopped worker has not exited"),
            Self::StoppedTitle => f.write_str("the worker's title does not show the stop yet"),
            Self::IdleAfter => f.write_str("quiet, but not yet for idle-after"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Completion {
    gate_closed_at: Moment,
    /// An earlier hook of this life stopped waiting, so the app may have had its TERM and closed its gauge.
    released_before: bool,
    clock: QuietClock,
    stopped_at: Option<Moment>,
    /// A sample asked for before this may have missed a job.
    samples_from: Moment,
}

/// Whether anything but holds is measured.
pub fn needs_samples(policy: &Policy) -> bool {
    policy.sources().any(|source| source != Source::Holds)
}

impl Completion {
    pub fn new(gate_closed_at: Moment, released_before: bool, now: Moment) -> Self {
        // Nobody watched between an earlier hook and this one, so quiet counts from now.
        Self { gate_closed_at, released_before, clock: QuietClock::new(now), stopped_at: None, samples_from: now }
    }

    pub fn observe(&mut self, facts: &Facts, policy: &Policy, now: Moment) -> Result<Outcome, WaitReason> {
        if let Intake::Stopped { at, .. } = facts.intake
            && self.stopped_at.replace(at).is_none()
            && at > self.samples_from
        {
            (self.clock, self.samples_from) = (QuietClock::new(at), at);
        }
        let activity = self.activity(facts, policy, now);
        let stopped = self.stopped_at.is_some();
        // With intake open, a moment with no work is the best there will be. Only CPU needs a quiet spell then.
        let counted = matches!(activity, Activity::Working { source, .. } if source != Source::Cpu);
        self.clock.observe(if counted && !stopped { &Activity::Measuring } else { &activity }, policy, now);
        if let Some(at) = facts.sample.and_then(|sample| sample.last_work).filter(|_| stopped && needs_samples(policy))
        {
            self.clock.note_work(at);
        }

        if let Some(holds @ 1..) = facts.holds {
            self.samples_from = now;
            return Err(WaitReason::Activity(Activity::Working { source: Source::Holds, amount: holds as f64 }));
        }
        match facts.intake {
            Intake::Stopping => return Err(WaitReason::Stop),
            // Another container may have a worker of its own, which had no stop.
            Intake::Stopped { worker_gone: true, .. }
                if !facts.leads && matches!(activity, Activity::Working { .. } | Activity::Measuring) =>
            {
                return Err(WaitReason::Activity(activity));
            }
            Intake::Stopped { worker_gone: true, .. } => return Ok(Outcome::Exited),
            // Only a full count tells a worker that waits on its last job from one that has hung.
            Intake::Stopped { .. } if policy.drain_until == DrainUntil::Exit => {
                let is_over = policy.counts_all_work()
                    && self.clock.is_idle(policy, now)
                    && now.since(self.samples_from) >= EXIT_PATIENCE;
                return if is_over { Ok(Outcome::Idle) } else { Err(WaitReason::WorkerExit) };
            }
            _ => {}
        }
        let waited = now.since(self.gate_closed_at);
        match activity {
            Activity::Working { .. } => Err(WaitReason::Activity(activity)),
            Activity::Unknown { .. } if self.released_before => Ok(Outcome::Idle),
            Activity::Unknown { .. } if !facts.seen_busy && waited >= policy.idle_after + NEVER_KNOWN => {
                Ok(Outcome::NeverKnown)
            }
            Activity::Unknown { .. } | Activity::Measuring => Err(WaitReason::Activity(activity)),
            _ if stopped && facts.sample.is_some_and(|sample| sample.awaits_stop) => Err(WaitReason::StoppedTitle),
            _ if (stopped || policy.cpu.is_some()) && !self.clock.is_idle(policy, now) => Err(WaitReason::IdleAfter),
            // The stop's retries get that long to work.
            _ if facts.intake == Intake::Retrying && waited < policy.idle_after => Err(WaitReason::IdleAfter),
            _ => Ok(Outcome::Idle),
        }
    }

    fn activity(&self, facts: &Facts, policy: &Policy, now: Moment) -> Activity {
        let unknown = |reason: &str| Activity::Unknown { reason: reason.into() };
        let activity = match facts.sample.filter(|sample| sample.is_current(now)) {
            Some(sample) if sample.activity == Activity::HELD => Activity::HELD,
            _ if !needs_samples(policy) => Readings::default().activity(policy),
            Some(sample) if sample.activity == Activity::Quiet && sample.asked_at < self.samples_from => {
                Activity::Measuring
            }
            Some(sample) => sample.activity.clone(),
            None => Activity::Measuring,
        };
        match activity {
            Activity::Unknown { .. } if facts.peer_is_down => Activity::Quiet,
            Activity::Quiet if facts.holds.is_none() && policy.holds => {
                unknown("holds: the shared volume cannot be read")
            }
            Activity::Measuring if now.since(self.samples_from) >= NO_READING => {
                unknown("a source has given no reading")
            }
            activity => activity,
        }
    }
}
