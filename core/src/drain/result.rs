//! What became of a pod's work when the pod ended. Each managed pod gets one result, and only evidence makes it `clean`.

use super::deadline::LEAST_GRACE;
use super::machine::ALLOWANCE;
use crate::objects::time::Moment;
use crate::policy::{Policy, Source};
use crate::protocol::step::Plan;
use crate::protocol::wire::Outcome;
use crate::work::{Activity, Coverage, Measurement, Reading};
use std::time::Duration;

#[cfg(test)]
mod tests;

/// Work that vanishes this soon after a signal may have been cancelled, and a worker that leaves this soon has died of it.
const AT_ONCE: Duration = LEAST_GRACE;
/// A dying worker shows no work for about this long.
const GLIMPSE: Duration = Duration::from_millis(500);
/// How often a worker is read while it may be ended in a pause between two jobs.
pub const CLOSELY: Duration = Duration::from_millis(20);
/// The exit codes of a program that leaves on INT, QUIT or TERM. Some finish their work first.
const LEFT_ON_SIGNAL: [i32; 3] = [130, 131, 143];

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
    /// A deadline ended the wait.
    Bound(Outcome),
    OwnPreStop,
    /// It was asked to finish its jobs and leave, and did not finish them.
    Stop,
    HoldKilled,
    Died,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Unknown,
    /// Nothing counts the pod's jobs, so one that only waits would not have shown.
    Uncounted,
    /// The worker left after a signal, and its work was last seen in flight.
    LeftUnseen,
    EndedAtSignal,
    /// The worker was ended in a short pause between two jobs, and may have begun the next.
    BetweenJobs,
    /// An open connection may be an idle one, and a call may be a poll.
    Connections,
    /// The average was still high, though the last second was not.
    CpuPaused,
    /// A container beside the worker's ended a moment before the work did.
    OtherContainer,
}

/// One reading of the pod.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    pub activity: &'a Activity,
    /// A count says that there is no job.
    pub counts_zero: bool,
    /// The last second alone was above the threshold.
    pub cpu_is_busy_now: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Doubt(Doubt),
    NoWork,
    Work(Work),
    Ended(Work, Moment),
}

impl Default for Seen {
    fn default() -> Self {
        Self::Doubt(Doubt::Unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Work {
    source: Source,
    amount: f64,
    /// Why it was not plainly work.
    doubt: Option<Doubt>,
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    seen: Seen,
    /// When the sources last told anything.
    seen_at: Moment,
    /// Since when no measured container has run.
    stopped_at: Option<Moment>,
    /// How many jobs the log had begun when it last showed one running.
    logged_starts: u64,
    zero_read_at: Option<Moment>,
    /// A count was still zero at the very end of the worker.
    ended_idle: bool,
    /// When the kubelet began to stop the workers.
    began: Option<Moment>,
    /// Each thing that can have ended a worker, in order.
    signals: Vec<(Moment, Cause)>,
    /// The worker is known not to cancel its jobs on the stop that it got.
    stop_is_harmless: bool,
    /// When the agent gave the step that stops the worker. Work that was over by then cannot have been cancelled by it.
    stop_given_at: Option<Moment>,
    /// Until when an exit with 0 shows that the worker has finished its jobs.
    finishes_by: Option<Moment>,
    /// When a hook found no work left.
    cleared: Option<Moment>,
    was_found_idle: bool,
    /// When a worker left with work in flight, and the container that ended with it.
    departure: Option<(Moment, Option<String>)>,
    /// The containers beside the worker's whose hooks found no work left. Their ends cut nothing.
    idle_containers: Vec<String>,
    holds_killed: Option<u64>,
    hold_killed_at: Option<Moment>,
    /// Why the worker may have had a job when it was killed, whatever a count says until it has gone.
    doubt_at_kill: Option<Doubt>,
}

impl Evidence {
    /// The kubelet has begun to stop the workers. What died earlier is no part of that.
    pub fn begin(&mut self, now: Moment) {
        if self.began.is_none() && self.departure.take_if(|(at, _)| now.since(*at) > AT_ONCE).is_some() {
            self.seen = if self.stopped_at.is_some() { Seen::NoWork } else { Seen::Doubt(Doubt::Unknown) };
        }
        self.began.get_or_insert(now);
    }

    /// The workers run on, in a new life or after a stop that came to nothing.
    pub fn start_over(&mut self) {
        *self = Self { holds_killed: self.holds_killed, ..Self::default() };
    }

    pub fn note_signal(&mut self, cause: Cause, at: Moment) {
        if self.signals.iter().all(|(_, known)| *known != cause) {
            self.signals.push((at, cause));
        }
    }

    /// The worker is about to be asked to finish and leave.
    pub fn note_stop_given(&mut self, plan: Plan, now: Moment) {
        self.note_stop(plan, now);
        self.stop_given_at.get_or_insert(now);
    }

    /// The worker has been asked to finish and leave.
    pub fn note_stop(&mut self, plan: Plan, at: Moment) {
        self.note_signal(Cause::Stop, at);
        self.stop_is_harmless |= plan.finishes_jobs;
        self.finishes_by = self.finishes_by.or(plan.finishes_within.map(|seconds| at + Duration::from_secs(seconds)));
    }

    /// Whether anything has told the worker to end, or is about to.
    pub fn is_signalled(&self, now: Moment) -> bool {
        self.cleared.is_some() || self.signals.iter().any(|(at, _)| *at <= now)
    }

    /// Whether a hook has just let the worker go in a pause between two jobs. The next may yet begin before the signal comes.
    pub fn is_in_pause(&self, now: Moment) -> bool {
        self.seen == Seen::Doubt(Doubt::BetweenJobs) && self.cleared.is_some_and(|at| now.since(at) < AT_ONCE)
    }

    /// Whether the last thing that the worker was told is to finish its jobs.
    pub fn is_finishing(&self) -> bool {
        self.signals.last().is_some_and(|(_, cause)| *cause == Cause::Stop)
    }

    /// Whether CPU use after a signal can be a job's. After a pause it may be the shutdown's, unless the worker was only
    /// asked to finish, and has stayed.
    fn may_still_compute(&self, now: Moment) -> bool {
        let has_stayed = self.signals.last().is_some_and(|(at, _)| self.is_finishing() && now.since(*at) > AT_ONCE);
        matches!(self.seen, Seen::Work(work) if work.doubt != Some(Doubt::CpuPaused) || has_stayed)
    }

    pub fn observe(&mut self, sight: Sight, policy: &Policy, now: Moment) {
        let is_signalled = self.is_signalled(now);
        self.stopped_at = (*sight.activity == Activity::Stopped).then(|| self.stopped_at.unwrap_or(now));
        // A reading from before the hook's own can still be on its way.
        if self.cleared.is_some_and(|at| now.since(at) < GLIMPSE) {
            return;
        }
        let work = match *sight.activity {
            // Shutting down takes CPU too, and a hint never outweighs a count.
            Activity::Working { source, .. } if is_signalled && policy.is_hint(source) && sight.counts_zero => None,
            Activity::Working { source: Source::Cpu, .. } if is_signalled && !self.may_still_compute(now) => return,
            Activity::Working { source, amount } => {
                let doubt = match source {
                    Source::Cpu if !sight.cpu_is_busy_now => Some(Doubt::CpuPaused),
                    Source::Connections | Source::Calls => Some(Doubt::Connections),
                    _ => None,
                };
                Some(Work { source, amount, doubt })
            }
            _ => None,
        };
        if let (Some(work), Seen::Work(before)) = (work, self.seen) {
            // Work that outlives a container was not that container's.
            let is_all_there =
                work.doubt != Some(Doubt::CpuPaused) && (work.source == Source::Cpu || work.amount >= before.amount);
            self.departure.take_if(|(at, _)| is_all_there && now.since(*at) > AT_ONCE);
            if let Some((at, Some(container))) = &self.departure
                && is_all_there
                && now.since(*at) > GLIMPSE
                && policy.containers.first() != Some(container)
            {
                self.seen = Seen::Work(Work { doubt: Some(Doubt::OtherContainer), ..before });
            }
        }
        if self.departure.is_some() {
            return;
        }
        let was_hinted = matches!(self.seen, Seen::Work(work) if policy.is_hint(work.source));
        self.seen = match (work, sight.activity, self.seen) {
            (Some(work), ..) => Seen::Work(work),
            (_, Activity::Stopped, Seen::Doubt(_)) if self.began.is_none() => Seen::NoWork,
            (_, Activity::Stopped | Activity::Measuring, _) => return,
            (_, _, Seen::Work(work)) if sight.counts_zero => Seen::Ended(work, now),
            (_, _, Seen::Doubt(_)) if sight.counts_zero && !self.is_in_pause(now) => Seen::NoWork,
            (_, _, seen) if sight.counts_zero => seen,
            (_, Activity::Quiet, _) if was_hinted => Seen::Doubt(Doubt::Unknown),
            // A source that fails for a moment, or after a signal, may only have gone with its worker.
            _ if is_signalled || now.since(self.seen_at) < ALLOWANCE => return,
            _ => Seen::Doubt(Doubt::Unknown),
        };
        self.seen_at = now;
    }

    /// A measured container has ended, or with `None` the worker in one has.
    pub fn note_departure(&mut self, container: Option<&str>, now: Moment) {
        match self.seen {
            _ if self.idle_containers.iter().any(|idle| Some(idle.as_str()) == container) => return,
            // A hold is given back on purpose, and a kill is counted apart.
            Seen::Ended(work, at)
                if now.since(at) < GLIMPSE && work.source != Source::Holds && self.cleared.is_none() =>
            {
                // A deadline and a kill are known before the signal goes, so a zero from before that is no dying worker's.
                let was_earlier = self.doubt_at_kill == Some(Doubt::BetweenJobs)
                    || self.signals.iter().any(|(signal, cause)| matches!(cause, Cause::Bound(_)) && at <= *signal);
                self.seen = if was_earlier { Seen::Doubt(Doubt::BetweenJobs) } else { Seen::Work(work) };
            }
            Seen::Ended(..) | Seen::NoWork => return,
            Seen::Work(_) | Seen::Doubt(_) => {}
        }
        self.departure.get_or_insert_with(|| (now, container.map(String::from)));
    }

    /// A hook has exited with no work left. That is news only if it went by a reading of its own. If the agent let it go,
    /// a job may have begun since then.
    pub fn note_idle_release(&mut self, coverage: Coverage, now: Moment) {
        if !self.was_found_idle {
            self.note_idle(coverage, now);
        }
    }

    /// The newest reading shows no work left, so the pod's own shutdown begins.
    pub fn note_idle(&mut self, coverage: Coverage, now: Moment) {
        self.was_found_idle = true;
        self.cleared.get_or_insert(now);
        self.seen = match self.seen {
            seen if self.departure.is_some() => seen,
            _ if coverage != Coverage::Counted => Seen::Doubt(Doubt::Uncounted),
            Seen::Work(work) => Seen::Ended(work, now),
            Seen::Doubt(Doubt::Unknown) => Seen::NoWork,
            seen => seen,
        };
    }

    /// Settles whether a worker that was ended between two jobs had begun the next. A log can be read after its container
    /// has ended. A gauge cannot, so its zero counts only if the very next moment found the worker gone.
    pub fn note_reading(&mut self, source: Source, result: &Measurement, read_at: Moment, now: Moment) {
        let ended_at = self.stopped_at.filter(|at| *at <= read_at && self.began.is_some());
        let begun = result.totals.map_or(0, |(begun, _)| begun);
        match (source, &result.reading) {
            (Source::Logs | Source::Gauge, &Reading::Count(amount)) if amount > 0.0 => {
                let is_after_end = ended_at.is_some() && begun > self.logged_starts;
                if is_after_end || (self.is_in_pause(now) && self.cleared < Some(read_at)) {
                    self.seen = Seen::Work(Work { source, amount, doubt: None });
                    self.departure = self.departure.take().or(ended_at.map(|at| (at, None)));
                    self.cleared = None;
                }
                self.logged_starts = self.logged_starts.max(begun);
                self.zero_read_at = None;
                self.ended_idle = false;
            }
            (Source::Logs, Reading::Count(_)) => {
                self.ended_idle |= ended_at.is_some() && begun > 0 && begun == self.logged_starts;
            }
            (Source::Gauge, Reading::Count(_)) => {
                self.zero_read_at = Some(read_at);
                self.ended_idle = false;
            }
            (Source::Gauge, _) => self.ended_idle |= self.zero_read_at.is_some_and(|at| now.since(at) <= CLOSELY * 3),
            _ => {}
        }
    }

    pub fn note_idle_container(&mut self, name: &str) {
        self.idle_containers.push(name.into());
    }

    /// The last reading no longer holds, until another takes its place.
    pub fn note_doubt(&mut self, doubt: Doubt) {
        self.seen = Seen::Doubt(doubt);
    }

    pub fn note_kill(&mut self, doubt: Doubt) {
        self.doubt_at_kill = Some(doubt);
    }

    /// `count` is for the pod's whole life.
    pub fn note_holds_killed(&mut self, count: u64, now: Moment) {
        if self.holds_killed.is_some_and(|known| count > known) {
            self.hold_killed_at = Some(now);
        }
        self.holds_killed = self.holds_killed.max(Some(count));
    }

    /// Also gives the exit code that it goes by.
    pub fn verdict(
        &self,
        policy: &Policy,
        coverage: Coverage,
        exit_code: impl Fn(&str) -> Option<i32>,
        now: Moment,
    ) -> (Verdict, Option<i32>) {
        let last_signal = self.signals.last().map(|(_, cause)| *cause);
        if self.hold_killed_at.is_some_and(|at| at + AT_ONCE >= self.began.unwrap_or(now)) {
            let bound = last_signal.filter(|cause| matches!(cause, Cause::Bound(_) | Cause::NoHook));
            return (Verdict::Cut(bound.unwrap_or(Cause::HoldKilled)), None);
        }
        let (left_at, container) = self.departure.as_ref().map_or((now, None), |(at, name)| (*at, name.as_deref()));
        let worker = policy.containers.first().map(String::as_str);
        let has_finished = self.finishes_by.is_some_and(|limit| left_at < limit)
            && self.is_finishing()
            && (container.is_none() || container == worker)
            && worker.and_then(&exit_code) == Some(0);
        let is_at_signal = |at: Moment| {
            self.signals.iter().any(|(signal, cause)| {
                // A hook tells of a deadline before the signal goes. The news of any other may be slow, and make it seem later.
                let news_took = if matches!(cause, Cause::Bound(_)) { Duration::ZERO } else { AT_ONCE };
                let was_over = self.stop_given_at.is_some_and(|given| at <= given.min(*signal));
                let may_cancel = *cause != Cause::Stop || !(self.stop_is_harmless || was_over);
                may_cancel && *signal <= at + news_took && at <= *signal + AT_ONCE
            })
        };
        let exit_code = container.and_then(exit_code);
        let verdict = match self.seen {
            _ if has_finished => Verdict::Clean,
            Seen::Work(work) => self.left_in_flight(work, exit_code, left_at),
            Seen::Doubt(Doubt::Unknown) if coverage != Coverage::Counted => Verdict::Unverified(Doubt::Uncounted),
            Seen::Doubt(doubt) => Verdict::Unverified(doubt),
            // A wrong setting may hide work.
            _ if policy.doubt().is_some() => Verdict::Unverified(Doubt::Unknown),
            Seen::Ended(work, at) if work.source != Source::Holds && Some(at) >= self.began && is_at_signal(at) => {
                Verdict::Unverified(Doubt::EndedAtSignal)
            }
            Seen::Ended(..) | Seen::NoWork => self.doubt_at_kill.map_or(Verdict::Clean, Verdict::Unverified),
        };
        let is_settled = self.ended_idle && verdict == Verdict::Unverified(Doubt::BetweenJobs);
        (if is_settled && policy.doubt().is_none() { Verdict::Clean } else { verdict }, exit_code)
    }

    fn left_in_flight(&self, work: Work, exit_code: Option<i32>, at: Moment) -> Verdict {
        let signal = self.signals.iter().rev().find(|(signal, _)| *signal <= at + AT_ONCE);
        let took_its_time = signal.is_some_and(|(signal, _)| at.since(*signal) > AT_ONCE);
        let left_on_signal = exit_code.is_some_and(|code| LEFT_ON_SIGNAL.contains(&code));
        let cause = match (signal.map(|(_, cause)| *cause), exit_code) {
            // A task's exit is the end of its work, whether that has succeeded or failed.
            (None, Some(0..128)) if work.source == Source::Job => return Verdict::Clean,
            (None, Some(0)) | (Some(Cause::Stop), None | Some(0)) => return Verdict::Unverified(Doubt::LeftUnseen),
            (Some(_), Some(0)) if took_its_time => return Verdict::Unverified(Doubt::LeftUnseen),
            (Some(Cause::Stop), _) if took_its_time && left_on_signal => return Verdict::Unverified(Doubt::LeftUnseen),
            (Some(Cause::OwnPreStop), _) if took_its_time && !left_on_signal => Cause::Died,
            (Some(cause), _) => cause,
            // The hook may have seen the work end, and run the app's own preStop, between two of our readings.
            (None, None) if self.cleared.is_some() => return Verdict::Unverified(Doubt::LeftUnseen),
            (None, _) => Cause::Died,
        };
        work.doubt.map_or(Verdict::Cut(cause), Verdict::Unverified)
    }
}
