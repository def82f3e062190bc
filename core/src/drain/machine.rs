//! The state machine that ends one container. `docs/drain.md` has its table.
//!
//! It decides when the pod's own shutdown begins, and how long that may take. The agent runs it, and the hook runs it
//! while no agent answers. Its state follows from the facts, so nothing is handed over when one takes the other's place.

use super::deadline::{Deadline, LEAST_GRACE};
use super::turnover::Turnover;
use crate::objects::injection::{HookSpec, PreStop};
use crate::objects::time::Moment;
use crate::policy::{Mode, Policy, PreStopOrder, Source};
use crate::protocol::step::{Approach, Intake, Progress, Step, Wait};
use crate::protocol::wire::{Deletion, Outcome};
use crate::work::{Activity, Sample, WARM_UP};
use std::time::Duration;

#[cfg(test)]
mod tests;

/// How long a signal, or news of a deletion, may take on a busy node. A stopped worker may start a fetched job for as long.
pub const ALLOWANCE: Duration = Duration::from_secs(3);
/// A shorter pause after a job is likely to be a worker's fetching the next one.
const BETWEEN_JOBS: Duration = Duration::from_secs(1);
/// One exchange that looks like a fetch may be chance.
const FETCHES: u64 = 2;
/// A wait that nothing can shorten is reported after this long.
pub const INTAKE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    /// None if the pod is no longer managed.
    pub policy: Option<&'a Policy>,
    /// When the first hook started.
    pub since: Moment,
    pub deadline: Deadline,
    pub deletion: Deletion,
    pub sample: &'a Sample,
    pub hook: Hook<'a>,
}

#[derive(Clone, Copy)]
pub enum Hook<'a> {
    /// `has_agent` says that an agent will follow the container once the hook has gone.
    Runs { spec: &'a HookSpec, progress: &'a Progress, has_agent: bool },
    /// It has exited, or the container has none.
    Gone(Shutdown),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shutdown {
    /// When the kubelet sent its signal.
    pub began: Moment,
    /// The app's own grace, less what its preStop took.
    pub grace: Duration,
    /// The worker is finishing its jobs, and will exit after them.
    pub awaits_exit: bool,
    /// The worker catches the signal, so it may be finishing jobs that no source shows.
    pub catches_signal: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// Nothing has been done to the worker.
    #[default]
    Waiting,
    /// The hook has stopped the worker's intake.
    Stopped,
    /// The pod's own shutdown has begun.
    ShuttingDown,
}

#[derive(Clone, Debug, Default)]
pub struct Drain {
    state: State,
    /// When the wait in this state began.
    entered: Moment,
    stepped_at: Moment,
    pre_stop_done: bool,
    /// A sample that was taken before this may have missed a job.
    samples_from: Moment,
    /// The last time that work was seen or could not be ruled out, for `idle-after`.
    last_work: Moment,
    /// The last time that a count showed a job, or that a worker was finishing jobs which nothing counts.
    last_job: Moment,
    turnover: Turnover,
    counted_at: Moment,
    /// When the kubelet sent its signal. A hook that runs after that is followed by a second one.
    signalled_at: Option<Moment>,
    /// When the deadline ended the wait, and what was still there.
    gave_up: Option<(Moment, Wait)>,
}

fn begin(outcome: Outcome) -> Step {
    Step::Begin { outcome, held_by: None }
}

impl Drain {
    /// `last_job` is when the pod last had one, or the present if that is not known.
    pub fn new(last_job: Moment) -> Self {
        Self { last_job, ..Self::default() }
    }

    pub fn step(&mut self, facts: &Facts, now: Moment) -> Step {
        self.observe(facts, now);
        let (spec, progress, has_agent) = match facts.hook {
            Hook::Gone(shutdown) => return self.shut_down(facts, shutdown, now),
            Hook::Runs { spec, progress, has_agent } => (spec, progress, has_agent),
        };
        let Some(policy) = facts.policy else { return begin(Outcome::Followed) };
        // The kubelet's TERM would be this worker's second, and many workers cut their jobs on that.
        let is_finishing = progress.intake == Intake::Stopped && progress.plan.approach.ends_the_worker();
        if facts.deletion == Deletion::NotDeleted && !is_finishing {
            return self.undeleted(facts, progress, now);
        }
        if facts.deletion == Deletion::Unknown && has_agent && now.since(facts.since) < ALLOWANCE {
            return Step::Wait(Wait::Deletion);
        }
        let step = self.drain(facts, policy, spec, progress, has_agent, now);
        if now.since(facts.since) < facts.deadline.after || matches!(step, Step::Begin { .. }) {
            return step;
        }
        let reason = if let Step::Wait(reason) = step { reason } else { Wait::Work(facts.sample.activity.clone()) };
        // The worker has left by itself, so a source that has no reading yet is no reason to speak of a timeout.
        if progress.intake == Intake::Exited && reason == Wait::WorkerExit {
            return begin(Outcome::Exited);
        }
        let (gave_up_at, held_by) = self.gave_up.get_or_insert((now, reason));
        if is_finishing && now.since(*gave_up_at) < spec.own_grace {
            return Step::Wait(Wait::OwnGrace);
        }
        if !spec.is_measured() {
            return begin(Outcome::Followed);
        }
        Step::Begin { outcome: facts.deadline.outcome, held_by: Some(held_by.to_string()) }
    }

    /// What was still there when the deadline ended the wait.
    pub fn held_by(&self) -> Option<&Wait> {
        self.gave_up.as_ref().map(|(_, reason)| reason)
    }

    /// Whether a job ended so lately that the worker may still be reporting it.
    pub fn has_just_worked(&self, now: Moment) -> bool {
        now.since(self.last_job) < BETWEEN_JOBS
    }

    /// Whether a job has been seen to begin in this state, so that another may follow any reading of zero.
    pub fn takes_jobs(&self) -> bool {
        self.turnover.begun > 0.0
    }

    /// Whether jobs go on beginning although the worker was told to stop. One may come from a poll that was already open.
    pub fn ignores_stop(&self) -> bool {
        self.state != State::Waiting && self.turnover.begun > 1.0
    }

    /// Whether the worker should get no more holds. Its hook closes the gate, but a hook can fail to start.
    pub fn closes_gate(&self, now: Moment) -> bool {
        self.state == State::ShuttingDown && self.signalled_at.is_some_and(|at| now.since(at) >= ALLOWANCE)
    }

    fn observe(&mut self, facts: &Facts, now: Moment) {
        let state = match facts.hook {
            Hook::Gone(_) => State::ShuttingDown,
            Hook::Runs { progress: Progress { intake: Intake::Stopped | Intake::Exited, .. }, .. } => State::Stopped,
            Hook::Runs { .. } => State::Waiting,
        };
        if state != self.state {
            self.turnover = Turnover::default();
        }
        let pre_stop_done = matches!(facts.hook, Hook::Runs { progress, .. } if progress.pre_stop_done);
        // Nobody has watched through a gap between two steps, so it does not count as quiet.
        if state != self.state || pre_stop_done != self.pre_stop_done || now.since(self.stepped_at) > ALLOWANCE {
            self.restart_wait(now);
        }
        self.state = state;
        self.pre_stop_done = pre_stop_done;
        self.stepped_at = now;
        let is_settled = state == State::Waiting || now.since(self.entered) >= ALLOWANCE;
        if let Some(count) = facts.sample.count
            && is_settled
            && facts.sample.taken_at > self.counted_at
        {
            self.counted_at = facts.sample.taken_at;
            self.turnover.observe(count, facts.sample.totals);
        }
    }

    fn restart_wait(&mut self, now: Moment) {
        self.entered = now;
        self.samples_from = now;
        self.last_work = now;
    }

    /// The kubelet's grace cannot be known, so its first signal is not held up. A second one waits for the jobs that ran at
    /// the first, and for the worker to exit after them. A worker that takes a new job may have missed the first.
    fn undeleted(&mut self, facts: &Facts, progress: &Progress, now: Moment) -> Step {
        if facts.sample.count > Some(0.0) || progress.holds > Some(0) {
            self.last_job = now;
        }
        let may_be_finishing =
            self.signalled_at.is_some() && !self.takes_jobs() && now.since(self.last_job) < ALLOWANCE;
        if may_be_finishing && now.since(facts.since) < facts.deadline.after {
            return Step::Wait(Wait::WorkerExit);
        }
        begin(Outcome::NotDeleted)
    }

    /// The next step of a hook, if there were no deadline.
    fn drain(
        &mut self,
        facts: &Facts,
        policy: &Policy,
        spec: &HookSpec,
        progress: &Progress,
        has_agent: bool,
        now: Moment,
    ) -> Step {
        let after_peers = |outcome| match &progress.awaited {
            Some(container) => Step::Wait(Wait::Container(container.clone())),
            None => begin(outcome),
        };
        if now.since(facts.since) < policy.endpoint_wait {
            self.restart_wait(now);
            return Step::Wait(Wait::Endpoints);
        }
        if !spec.is_measured() {
            return after_peers(Outcome::Followed);
        }
        let runs_first = spec.pre_stop.as_ref().is_some_and(|own| policy.pre_stop_order(own) == PreStopOrder::Before);
        if runs_first && !progress.pre_stop_done {
            self.last_job = if facts.sample.count > Some(0.0) { now } else { self.last_job };
            return Step::PreStop;
        }
        let approach = progress.plan.approach;
        // A worker that is being stopped may still ask for the holds of jobs that it has fetched.
        let gate_waits = policy.holds && policy.stop.is_some() && now.since(self.entered) < LEAST_GRACE;
        if !progress.gate_closed && !gate_waits {
            return Step::CloseGate;
        }
        if spec.leads() && approach.stops_intake() && progress.intake == Intake::Open {
            // The app's own preStop may have waited for the jobs. A later reading alone would not show that they ended first.
            let is_stale = runs_first && facts.sample.count > Some(0.0) && facts.sample.taken_at < self.entered;
            return match work_beside_worker(facts, policy, progress) {
                _ if is_stale && now.since(self.entered) < BETWEEN_JOBS => Step::Wait(Wait::Work(Activity::Measuring)),
                Some(work) if approach.ends_the_worker() => Step::Wait(Wait::Work(work)),
                _ if approach == Approach::AtOnce && has_agent => begin(Outcome::Signalled),
                _ => Step::Stop,
            };
        }
        if !progress.gate_closed || progress.intake == Intake::Stopping {
            return Step::Wait(Wait::Stop);
        }
        match self.wait_for_work(facts, policy, spec, progress, now) {
            // Nothing is left here for the others to rely on, and a supervisor would soon start the worker again.
            Ok(Outcome::Exited) if spec.leads() => begin(Outcome::Exited),
            Ok(outcome) => after_peers(outcome),
            Err(reason) => Step::Wait(reason),
        }
    }

    fn wait_for_work(
        &mut self,
        facts: &Facts,
        policy: &Policy,
        spec: &HookSpec,
        progress: &Progress,
        now: Moment,
    ) -> Result<Outcome, Wait> {
        let (sample, approach, is_stopped) = (facts.sample, progress.plan.approach, self.state == State::Stopped);
        if progress.holds > Some(0) {
            self.samples_from = now;
        }
        let activity = self.activity(sample, policy, progress, now);
        match activity {
            // An average stays high for a window after the work, and that window counts as quiet.
            Activity::Working { source: Source::Cpu, .. } => {
                self.last_work = self.last_work.max(now - policy.cpu_window())
            }
            Activity::Working { .. } | Activity::Unknown { .. } if is_stopped => self.last_work = now,
            Activity::Working { .. } => self.last_job = now,
            _ => {}
        }
        if let Activity::Working { source, .. } = activity {
            let is_workers = !matches!(source, Source::Holds | Source::BusyUntil) && policy.mode == Mode::Job;
            // With no count, a worker that fetches again has ended its earlier job, and has only just begun the next.
            let has_fetched = sample.count.is_none() && policy.is_hint(source) && sample.fetches >= FETCHES;
            let is_least_work =
                is_workers && approach == Approach::LeastWork && (has_fetched || self.turnover.is_at_least_work());
            return if is_least_work { Ok(Outcome::Signalled) } else { Err(Wait::Work(activity)) };
        }
        if progress.intake == Intake::Exited && activity != Activity::Measuring {
            return Ok(Outcome::Exited);
        }
        let quiet_for = sample.taken_at.since(self.last_work);
        if is_stopped && approach.ends_the_worker() {
            // Only a count tells a worker that waits on its last job from one that has hung. A signal that the hook sent
            // in the kubelet's place began the pod's own shutdown, which has its own grace.
            let patience = if approach == Approach::AtOnce { spec.own_grace } else { policy.idle_after };
            let was_guess = policy.preset.is_none() && approach == Approach::AtOnce && sample.fetches >= FETCHES;
            let has_no_job = sample.count.map_or(was_guess && !sample.is_unfinished, |count| count == 0.0);
            let is_over = activity == Activity::Quiet && has_no_job && quiet_for >= patience.max(ALLOWANCE);
            return if is_over { Ok(Outcome::Idle) } else { Err(Wait::WorkerExit) };
        }
        let waited = now.since(self.entered);
        // A stop that has not worked yet gets this long to work.
        let stop_patience = match progress.intake {
            Intake::Starting => policy.idle_after.max(spec.own_grace),
            Intake::Failed => policy.idle_after,
            _ => Duration::ZERO,
        };
        // If jobs are known to follow each other at once, a short pause is the only boundary that there will be.
        let may_fetch_next = policy.mode == Mode::Job && !policy.holds && !is_stopped && !self.takes_jobs();
        // A preStop that ends just as the jobs do has waited for this moment, and another may not come.
        let is_owners_moment = progress.pre_stop_done
            && matches!(spec.pre_stop, Some(PreStop::Exec { .. } | PreStop::HttpGet { .. }))
            && waited < BETWEEN_JOBS
            && self.has_just_worked(now)
            && self.turnover.ended > 0.0;
        // A log that has shown a job would show the next. The worker takes jobs for as long as CPU is watched beside it.
        let is_logged = sample.count == Some(0.0) && sample.totals.is_some_and(|(begun, _)| begun > 0);
        let watch = match policy.cpu {
            _ if is_stopped => policy.idle_after,
            Some(_) if is_logged && policy.is_hint(Source::Cpu) => policy.idle_after.min(BETWEEN_JOBS),
            Some(_) => policy.idle_after,
            None => Duration::ZERO,
        };
        match activity {
            _ if waited < stop_patience => Err(Wait::Stop),
            Activity::Quiet | Activity::Measuring
                if may_fetch_next && is_owners_moment && sample.count == Some(0.0) =>
            {
                Ok(Outcome::Idle)
            }
            // The kubelet has restarted, and its next TERM would be this worker's second.
            _ if progress.ran_before && approach == Approach::LeastWork && sample.is_unfinished => {
                Err(Wait::WorkerExit)
            }
            Activity::Unknown { .. } if progress.ran_before => Ok(Outcome::Idle),
            Activity::Unknown { .. } if !progress.seen_busy && waited >= policy.idle_after + ALLOWANCE => {
                Ok(Outcome::NeverKnown)
            }
            Activity::Unknown { .. } | Activity::Measuring => Err(Wait::Work(activity)),
            _ if is_stopped && sample.awaits_stop => Err(Wait::StoppedTitle),
            _ if quiet_for < watch => Err(Wait::Quiet),
            _ if may_fetch_next && sample.taken_at.since(self.last_job) < BETWEEN_JOBS => Err(Wait::Quiet),
            _ => Ok(Outcome::Idle),
        }
    }

    /// The work that a hook has to wait for.
    fn activity(&self, sample: &Sample, policy: &Policy, progress: &Progress, now: Moment) -> Activity {
        let unknown = |reason: &str| Activity::Unknown { reason: reason.into() };
        if let Some(holds @ 1..) = progress.holds {
            return Activity::Working { source: Source::Holds, amount: holds.into() };
        }
        let hints_are_void =
            progress.intake == Intake::Exited || (self.state == State::Stopped && sample.count == Some(0.0));
        let is_void = |source| hints_are_void && policy.is_hint(source) && !progress.others_are_busy;
        match &sample.activity {
            Activity::Working { source, .. } if !is_void(*source) => sample.activity.clone(),
            Activity::Unknown { .. } => sample.activity.clone(),
            _ if progress.holds.is_none() && policy.holds => unknown("holds: the shared volume cannot be read"),
            activity if *activity != Activity::Measuring && sample.taken_at >= self.samples_from => Activity::Quiet,
            _ if now.since(self.samples_from) >= WARM_UP => unknown("a source has given no reading"),
            _ => Activity::Measuring,
        }
    }

    /// The app has its own grace, and longer while it has work.
    fn shut_down(&mut self, facts: &Facts, shutdown: Shutdown, now: Moment) -> Step {
        self.signalled_at = (shutdown.began <= now).then_some(shutdown.began).or(self.signalled_at);
        let Sample { activity, count, .. } = facts.sample;
        let is_hint = |source| facts.policy.is_some_and(|policy| policy.is_hint(source));
        // A worker that was signalled on a hint may be deaf, so its exit is not waited for.
        let was_guess = shutdown.catches_signal && facts.sample.fetches >= FETCHES;
        let awaits_exit = shutdown.awaits_exit && count.is_none() && !was_guess;
        let is_finishing_unseen = awaits_exit || (shutdown.catches_signal && facts.sample.is_unfinished);
        let reason = match *activity {
            // A pod that runs to completion never shows an end of its work.
            Activity::Working { source: Source::Job, .. } => None,
            Activity::Working { source, .. } if is_hint(source) && *count == Some(0.0) && !is_finishing_unseen => None,
            Activity::Working { .. } | Activity::Measuring => Some(Wait::Work(activity.clone())),
            _ => is_finishing_unseen.then_some(Wait::WorkerExit),
        };
        if let Some(reason) = reason
            && self.gave_up.is_none()
        {
            if is_finishing_unseen || *count > Some(0.0) {
                self.last_job = now;
            }
            if now.since(facts.since) < facts.deadline.after {
                return Step::Wait(reason);
            }
            self.gave_up = Some((now, reason));
        }
        // A worker that finishes its last job has yet to clean up. One that takes new jobs is deaf, and has had its time.
        let from = if self.ignores_stop() { shutdown.began } else { shutdown.began.max(self.last_job) };
        if now < from + shutdown.grace.max(LEAST_GRACE) + ALLOWANCE {
            return Step::Wait(Wait::OwnGrace);
        }
        Step::Kill
    }
}

/// Work that is not the worker's. The worker's exit may end the container, and would cut it.
fn work_beside_worker(facts: &Facts, policy: &Policy, progress: &Progress) -> Option<Activity> {
    match (progress.holds, &facts.sample.activity) {
        (_, held) if *held == Activity::HELD => Some(Activity::HELD),
        (Some(holds @ 1..), _) if !policy.holds => {
            Some(Activity::Working { source: Source::Holds, amount: holds.into() })
        }
        _ => {
            progress.others_are_busy.then(|| Activity::Unknown { reason: "a process beside the worker is busy".into() })
        }
    }
}
