//! Follows a pod whose containers are being stopped: surveys it, enforces its own grace, and gives its result.

use super::{Context, Effect, Entry, PodRef, notices, results};
use idlefirst_core::drain::containers::{Action, Obstacle, has_sidecar};
use idlefirst_core::drain::deadline::LEAST_GRACE;
use idlefirst_core::drain::machine::INTAKE_PATIENCE;
use idlefirst_core::drain::peers::RESTART_PATIENCE;
use idlefirst_core::drain::result::{Cause, Doubt};
use idlefirst_core::drain::survey::Survey;
use idlefirst_core::objects::event::RecordedEvent;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Mode;
use idlefirst_core::protocol::step::{Step, Wait};
use idlefirst_core::protocol::wire::{Deletion, Outcome};
use idlefirst_core::work::Activity;

impl Entry {
    /// Notices that the kubelet has begun to end the whole pod.
    pub(super) fn follow_ending(&mut self, now: Moment) {
        let is_ending = self.is_deleted() || self.pod.active_deadline().is_some_and(|at| at <= now);
        self.ending.since = self.ending.since.or(is_ending.then_some(now));
        self.follow_grant(Deletion::Unknown, now);
        if let Some((since, managed)) = self.ending.since.zip(self.managed.as_deref_mut()) {
            managed.evidence.begin(since);
            if self.pod.hook().is_none() {
                managed.evidence.note_signal(Cause::NoHook, since);
            }
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.ending.since.is_some() || self.ending.drain.is_some() || self.ending.containers.is_stopping_any()
    }

    /// At each tick.
    pub(super) fn follow_stopping(&mut self, context: &mut Context) {
        let (now, is_hooked, (asked_at, answered)) = (context.now, self.pod.hook().is_some(), self.ending.surveys);
        if self.pod.is_finished() || !(is_hooked || self.managed.is_some()) {
            return;
        }
        let is_due = if answered < asked_at {
            // A survey that has given no answer by then never will.
            now.since(asked_at) >= RESTART_PATIENCE
        } else {
            self.is_stopping() || (is_hooked && now.since(asked_at) >= LEAST_GRACE && self.may_be_stopping())
        };
        if is_due {
            self.ask_for_survey(context);
        }
        // A pause between two jobs can be short. After the first minutes it is a long job, and the usual pace will do.
        if let Some(managed) = self.managed.as_ref()
            && self.is_stopping()
            && now.since(self.drain_began(now)) < INTAKE_PATIENCE
        {
            managed.hurry_probes();
        }
        self.managed.iter().for_each(|managed| managed.follow_phase(self.is_stopping(), now));
    }

    /// Whether the worker has just ended a job in its drain. It may take the next, or be ended, at any moment.
    pub fn is_between_jobs(&self, now: Moment) -> bool {
        let leader = self.pod.hook().and_then(|hook| self.ending.containers.drain_of(hook.measured.first()?));
        leader.is_some_and(|(drain, _)| drain.has_just_worked(now))
            || self.managed.as_ref().is_some_and(|managed| managed.evidence.is_in_pause(now))
    }

    pub fn ask_for_survey(&mut self, context: &mut Context) {
        self.ending.surveys.0 = context.now;
        context.effects.push(Effect::Survey { uid: self.pod.metadata.uid.clone(), asked_at: context.now });
    }

    /// For a call whose hook the last survey did not show. Anyone can call, so one survey at a time is enough.
    pub fn survey_since(&mut self, since: Moment, context: &mut Context) -> bool {
        let (asked_at, answered) = self.ending.surveys;
        if answered < since && answered >= asked_at {
            self.ask_for_survey(context);
        }
        answered >= since
    }

    /// A hook's call would tell, but the pod may have no route to the node, or the hook may have run while no agent did.
    fn may_be_stopping(&self) -> bool {
        self.ending.containers.has_begun_to_stop_any()
            || (self.pod.never_restarts() && has_sidecar(&self.pod))
            || self.pod.may_be_stopped_unseen()
            || self.pod.long_lived().any(|spec| !self.containers.running().any(|name| name == spec.name))
    }

    /// Only its Events tell a new agent that the kubelet is stopping a pod which nobody has deleted.
    pub(super) fn ask_for_killings(&self, context: &mut Context) {
        let is_exposed = self.pod.hook().is_some() && self.pod.may_be_stopped_unseen();
        if is_exposed && self.ending.since.is_none() && self.pod.running().next().is_some() {
            context.effects.push(Effect::ListKillings(PodRef::of(&self.pod)));
        }
    }

    pub fn note_killing(&mut self, event: &RecordedEvent, context: &mut Context) {
        if let Some(since) = self.ending.containers.note_killing(event, &self.pod, context.now) {
            self.begin_drain(since, false, context);
            self.ending.drain.iter_mut().for_each(|drain| drain.is_undeleted = true);
        }
    }

    /// None if it failed.
    pub fn note_survey(&mut self, survey: Option<Survey>, asked_at: Moment, context: &mut Context) {
        let now = context.now;
        self.ending.surveys.1 = self.ending.surveys.1.max(asked_at);
        if let Some(survey) = &survey {
            self.ending.containers.note_survey(survey, now);
            self.containers.note_ended(self.ending.containers.ended(), now);
        }
        self.evaluate(context);
        let sample = self.drain_sample(false, now);
        let Some(action) = self.with_facts(&sample, context, |containers, facts| containers.step(facts, now)) else {
            return;
        };
        self.follow_worker(context);
        match action {
            _ if context.config.dry_run => {}
            Ok(None) => {}
            Ok(Some(_)) if !context.config.enforce_grace => self.note_obstacle(Obstacle::TurnedOff, context),
            Ok(Some(_)) if survey.is_none() => self.note_obstacle(Obstacle::Unseen, context),
            Ok(Some(action)) => context.effects.push(Effect::Enforce(PodRef::of(&self.pod), action)),
            Err(obstacle) => self.note_obstacle(obstacle, context),
        }
    }

    /// Reports what the first measured container's machine has come to, with its hook or without.
    fn follow_worker(&mut self, context: &mut Context) {
        let Some(hook) = self.pod.hook() else { return };
        let (any_runs, leader) =
            (self.containers.any_runs(&hook.measured), hook.measured.first().cloned().unwrap_or_default());
        if let Some((drain, step)) = self.ending.containers.drain_of(&leader) {
            let is_finishing = matches!(step, Step::Wait(Wait::WorkerExit | Wait::Work(Activity::Working { .. })));
            let (held_by, ignores_stop) = (drain.held_by().map(Wait::to_string), drain.ignores_stop());
            if let Some(managed) = self.managed.as_deref_mut()
                && *step == Step::Kill
                && held_by.is_none()
            {
                // A server that had to be killed may have been running tasks that no request shows.
                if managed.policy.may_hide_jobs() && !managed.measurements.is_counted_by_logs() {
                    managed.evidence.note_kill(Doubt::Uncounted);
                } else if ignores_stop {
                    managed.evidence.note_kill(Doubt::BetweenJobs);
                }
            }
            // An earlier agent let the hook go.
            if let Some(since) = self.ending.since
                && is_finishing
            {
                self.begin_drain(since, false, context);
            }
            if ignores_stop && self.managed.as_ref().is_some_and(|managed| managed.policy.mode == Mode::Job) {
                self.report_once(notices::intake_not_stopped(true), context);
            }
            if let Some(deadline) = self.deadline(context)
                && held_by.is_some()
            {
                self.end_drain(deadline.outcome, held_by, context);
            }
        }
        if self.ending.since.is_some() && !any_runs {
            self.end_drain(Outcome::Exited, None, context);
        }
        // The container was stopped with no deletion, and may run again. This drain says nothing of a later one.
        if self.ending.since.is_none()
            && !self.ending.containers.is_stopping_any()
            && self.ending.drain.take().is_some()
            && any_runs
        {
            self.managed.iter_mut().for_each(|managed| managed.evidence.start_over());
        }
    }

    fn note_obstacle(&mut self, obstacle: Obstacle, context: &mut Context) {
        let kind = std::mem::discriminant;
        if self.ending.obstacle.as_ref().map(kind) != Some(kind(&obstacle)) {
            context.record(&self.pod, [notices::grace_not_enforced(&obstacle)]);
            self.ending.obstacle = Some(obstacle);
        }
    }

    /// `done` is false if there was nothing left to do.
    pub fn note_enforcement(&mut self, action: &Action, done: Result<bool, String>, context: &mut Context) {
        match (done, self.pod.hook()) {
            (Ok(true), Some(hook)) => {
                context.counters.grace_kills.inc_by(matches!(action, Action::Kill(_)).into());
                context.record(&self.pod, [notices::grace_enforced(action, hook.own_grace)]);
                self.ending.obstacle = None;
            }
            (Err(why), _) => self.note_obstacle(Obstacle::Failed(why), context),
            (Ok(_), _) => {}
        }
    }

    /// Gives the pod's one result, once it has ended.
    pub(super) fn judge(&mut self, context: &mut Context) {
        let has_ended = self.pod.is_finished() || self.is_over();
        if !has_ended || std::mem::replace(&mut self.ending.is_judged, true) {
            return;
        }
        self.end_drain(Outcome::Exited, None, context);
        let Some(managed) = &self.managed else { return };
        let exit_code = |name: &str| self.pod.exit_code(name);
        let (verdict, exit_code) =
            managed.evidence.verdict(&managed.policy, managed.coverage(), exit_code, context.now);
        self.count_result(verdict, context);
        let waited = self
            .ending
            .drain
            .as_ref()
            .filter(|drain| drain.reported.contains(&"Draining"))
            .and_then(|drain| drain.took);
        let lost_its_hook = self.pod.hook().is_some()
            && managed.evidence.is_finishing()
            && self.ending.containers.released().is_empty();
        context.record(&self.pod, results::event(verdict, exit_code, waited, lost_its_hook));
    }
}
