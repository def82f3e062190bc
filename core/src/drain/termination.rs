//! What became of a pod's work when the pod ended. Each managed pod gets one result.

use crate::objects::pod::Pod;
use crate::objects::time::Moment;
use crate::policy::{DrainUntil, Policy, PreStopEffect, PreStopOrder, Source};
use crate::protocol::wire::Outcome;
use crate::work::Activity;
use std::time::Duration;

#[cfg(test)]
mod tests;

/// Work that vanishes this soon after a signal may have been cancelled, and a worker that leaves this soon has died of it.
const AT_ONCE: Duration = Duration::from_secs(2);
/// A dying worker shows no work for a moment, and a reading can be this old.
const GLIMPSE: Duration = Duration::from_secs(1);
/// A source that fails for less time than this may only have died with its worker.
const UNKNOWN_AFTER: Duration = Duration::from_secs(3);
/// The exit codes of a program that leaves on INT, QUIT or TERM. Some finish their work first.
const LEFT_ON_SIGNAL: [i32; 4] = [0, 130, 131, 143];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Clean,
    Cut(Cause),
    Unverified(Doubt),
}

/// What ended a worker with work in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NoHook,
    /// The hook stopped waiting.
    Bound(Outcome),
    OwnPreStop,
    /// It failed, or was killed, after the stop action.
    AfterStop {
        exit_code: i32,
    },
    HoldKilled,
    Died {
        exit_code: Option<i32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Unknown,
    /// The worker left after a signal, and its work was last seen in flight.
    LeftUnseen,
    EndedAtSignal,
    /// An open connection may be an idle one.
    Connections,
    /// The average was still high, though the last second was not.
    CpuPaused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Seen {
    #[default]
    Unread,
    Nothing,
    Unknown,
    Work(Work),
    Ended {
        work: Work,
        at: Moment,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Work {
    source: Source,
    amount: f64,
    /// False for CPU that is only high on average.
    is_current: bool,
}

/// A worker that went while work was in flight.
#[derive(Clone, Debug)]
struct Departure {
    /// None if its container lived on, whose exit code then says nothing.
    container: Option<String>,
    at: Moment,
}

/// When each thing that can end a worker comes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    pub own_pre_stop: Option<Moment>,
    pub stop: Option<Moment>,
    /// The kubelet's TERM, where no hook waited for the work to end.
    pub term: Option<(Moment, Cause)>,
}

impl Signals {
    /// As the hooks will bring them, in a drain that begins at `at`.
    pub fn of_hooks(pod: &Pod, policy: &Policy, at: Moment) -> Self {
        let at = at + policy.endpoint_wait;
        let hooks = pod.spec.containers.iter().filter_map(|container| container.hook.as_deref());
        let may_end_it = hooks.filter(|hook| hook.is_measured()).filter_map(|hook| hook.pre_stop.as_ref()).any(|own| {
            policy.pre_stop_order(own) == PreStopOrder::Before && PreStopEffect::of(own) != PreStopEffect::Harmless
        });
        Self {
            own_pre_stop: may_end_it.then_some(at),
            stop: (policy.drain_until == DrainUntil::Exit).then_some(at),
            term: None,
        }
    }

    fn times(self) -> impl Iterator<Item = Moment> {
        [self.own_pre_stop, self.stop, self.term.map(|(at, _)| at)].into_iter().flatten()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Termination {
    pub signals: Signals,
    seen: Seen,
    failing_since: Option<Moment>,
    departure: Option<Departure>,
    began: Option<Moment>,
    /// The hook, or the agent in its place, saw no work left.
    cleared: Option<Moment>,
    holds_killed: Option<u64>,
    hold_killed_at: Option<Moment>,
}

impl Termination {
    /// The kubelet has begun to stop the workers. What died earlier is no part of that.
    pub fn begin(&mut self, signals: Signals, now: Moment) {
        if self.began.is_none() {
            (self.began, self.signals) = (Some(now), signals);
            if self.departure.take_if(|departure| now.since(departure.at) > AT_ONCE).is_some() {
                self.seen = Seen::Nothing;
            }
        }
    }

    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    /// The workers run on, in a new life or after a stop that came to nothing.
    pub fn start_over(&mut self) {
        *self = Self { holds_killed: self.holds_killed, ..Self::default() };
    }

    pub fn observe(&mut self, activity: &Activity, cpu_is_busy_now: bool, now: Moment) {
        let is_signalled = self.cleared.is_some() || self.signals.times().any(|at| at <= now);
        if !matches!(activity, Activity::Unknown { .. }) {
            self.failing_since = None;
        }
        self.seen = match (activity, self.seen) {
            (Activity::Working { .. }, _) if self.cleared.is_some_and(|at| now.since(at) < GLIMPSE) => return,
            // Shutting down takes CPU too.
            (Activity::Working { source: Source::Cpu, .. }, Seen::Nothing | Seen::Ended { .. }) if is_signalled => {
                return;
            }
            (&Activity::Working { source, amount }, before) => {
                let is_all_there = !matches!(before, Seen::Work(was) if source != Source::Cpu && amount < was.amount);
                let is_current = source != Source::Cpu || cpu_is_busy_now;
                // Work that outlives a container was not that container's.
                self.departure.take_if(|departure| is_all_there && is_current && now.since(departure.at) > AT_ONCE);
                if self.departure.is_some() {
                    return;
                }
                Seen::Work(Work { source, amount, is_current })
            }
            _ if self.departure.is_some() => return,
            (Activity::Quiet, Seen::Work(work)) => Seen::Ended { work, at: now },
            (Activity::Quiet, Seen::Unread | Seen::Unknown) => Seen::Nothing,
            (Activity::Stopped, Seen::Unread) if self.began.is_none() => Seen::Nothing,
            (Activity::Unknown { .. }, _)
                if !is_signalled && now.since(*self.failing_since.get_or_insert(now)) >= UNKNOWN_AFTER =>
            {
                Seen::Unknown
            }
            _ => return,
        };
    }

    /// A measured container has ended, or with `None` the worker in one has.
    pub fn note_departure(&mut self, container: Option<&str>, now: Moment) {
        let departure = || Departure { container: container.map(String::from), at: now };
        let work = match self.seen {
            Seen::Work(work) => work,
            // That its source is no longer missed does not say that it had no work.
            Seen::Unknown => {
                self.departure.get_or_insert_with(departure);
                return;
            }
            // A hold is given back on purpose, and a kill is counted apart.
            Seen::Ended { work, at }
                if now.since(at) < GLIMPSE && work.source != Source::Holds && self.cleared.is_none() =>
            {
                work
            }
            _ => return,
        };
        self.seen = Seen::Work(work);
        self.departure.get_or_insert_with(departure);
    }

    /// A measured container's hook has stopped waiting.
    pub fn note_release(&mut self, outcome: Outcome, now: Moment) {
        match outcome {
            Outcome::Idle => {
                self.cleared = Some(now);
                self.seen = match self.seen {
                    _ if self.departure.is_some() => return,
                    Seen::Work(work) => Seen::Ended { work, at: now },
                    Seen::Unread | Seen::Unknown => Seen::Nothing,
                    seen => seen,
                };
            }
            Outcome::Exited => self.note_departure(None, now),
            Outcome::Followed | Outcome::Other => {}
            bound => {
                self.signals.term.get_or_insert((now, Cause::Bound(bound)));
                if bound == Outcome::NeverKnown {
                    self.seen = Seen::Unknown;
                }
            }
        }
    }

    /// The agent sends TERM in the kubelet's place. Work that it saw end before that did not end with its worker.
    pub fn note_agents_term(&mut self, now: Moment) {
        if matches!(self.seen, Seen::Ended { .. }) {
            self.cleared.get_or_insert(now);
        }
    }

    /// `count` is for the pod's whole life.
    pub fn note_holds_killed(&mut self, count: u64, now: Moment) {
        if self.holds_killed.is_some_and(|known| count > known) {
            self.hold_killed_at = Some(now);
        }
        self.holds_killed = self.holds_killed.max(Some(count));
    }

    /// `in_doubt` says that a wrong setting may hide work.
    pub fn verdict(&self, in_doubt: bool, exit_code: impl Fn(&str) -> Option<i32>, now: Moment) -> Verdict {
        let bound = self.signals.term.map(|(_, cause)| cause);
        if self.hold_killed_at.is_some_and(|at| at + AT_ONCE >= self.began.unwrap_or(now)) {
            return Verdict::Cut(bound.unwrap_or(Cause::HoldKilled));
        }
        match self.seen {
            Seen::Nothing if !in_doubt => Verdict::Clean,
            Seen::Nothing | Seen::Unread | Seen::Unknown => Verdict::Unverified(Doubt::Unknown),
            Seen::Ended { work, at }
                if work.source != Source::Holds
                    && self.began.is_none_or(|began| began <= at)
                    // A hook's word of its signal can be slow on its way here, which makes the signal seem later.
                    && self.signals.times().any(|signal| signal <= at + AT_ONCE && at.since(signal) <= AT_ONCE + GLIMPSE) =>
            {
                Verdict::Unverified(Doubt::EndedAtSignal)
            }
            Seen::Ended { .. } => Verdict::Clean,
            Seen::Work(work) => {
                let container = self.departure.as_ref().and_then(|departure| departure.container.as_deref());
                self.left_in_flight(
                    work,
                    container.and_then(exit_code),
                    self.departure.as_ref().map_or(now, |departure| departure.at),
                )
            }
        }
    }

    fn left_in_flight(&self, work: Work, exit_code: Option<i32>, at: Moment) -> Verdict {
        let came = |signal: &Moment| *signal <= at + GLIMPSE;
        let Signals { own_pre_stop, stop, term } = self.signals;
        // A worker that takes its time, and then exits with 0, may have finished.
        let after = |signal: Moment, cause| match exit_code {
            Some(0) if at.since(signal) > AT_ONCE => Verdict::Unverified(Doubt::LeftUnseen),
            _ => Verdict::Cut(cause),
        };
        let verdict = match (term, stop.filter(came), own_pre_stop.filter(came), exit_code) {
            (Some((signal, cause)), ..) => after(signal, cause),
            (None, Some(_), _, Some(exit_code)) if !LEFT_ON_SIGNAL.contains(&exit_code) => {
                Verdict::Cut(Cause::AfterStop { exit_code })
            }
            (None, Some(_), ..) => Verdict::Unverified(Doubt::LeftUnseen),
            (None, None, Some(signal), _)
                if exit_code.is_some_and(|code| LEFT_ON_SIGNAL.contains(&code))
                    || at.since(signal) <= AT_ONCE + GLIMPSE =>
            {
                after(signal, Cause::OwnPreStop)
            }
            // It came to its end by itself. A task's failure is such an end too.
            (None, None, _, Some(0)) => return Verdict::Clean,
            (None, None, _, Some(1..128)) if work.source == Source::Job => return Verdict::Clean,
            // The hook may have seen the work end, and run the app's own preStop, between two of our readings.
            (None, None, _, None)
                if self.cleared.is_some() && self.departure.as_ref().is_some_and(|gone| gone.container.is_some()) =>
            {
                Verdict::Unverified(Doubt::LeftUnseen)
            }
            (None, None, _, exit_code) => Verdict::Cut(Cause::Died { exit_code }),
        };
        match verdict {
            Verdict::Cut(_) if work.source == Source::Connections => Verdict::Unverified(Doubt::Connections),
            Verdict::Cut(_) if !work.is_current => Verdict::Unverified(Doubt::CpuPaused),
            verdict => verdict,
        }
    }
}
