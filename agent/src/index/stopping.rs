//! Follows a pod whose containers are being stopped: surveys it, enforces its own grace, and gives its result.

use super::{Context, Effect, Entry, PodRef, notices, results};
use idlefirst_core::drain::grace::{Action, Facts, Obstacle, Survey, Work};
use idlefirst_core::drain::termination::{Cause, Signals, Verdict};
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::work::Activity;
use std::time::Duration;

/// For a pod that the kubelet may be stopping though nothing says so, as after a failed `postStart`.
const SUSPECT_EVERY: Duration = Duration::from_secs(2);
/// A survey that has given no answer by then never will.
const SURVEY_LOST: Duration = Duration::from_secs(30);
const RUNTIME_EVERY: Duration = Duration::from_secs(1);

impl Entry {
    /// Notices that the kubelet has begun to end the whole pod.
    pub(super) fn follow_ending(&mut self, now: Moment) {
        let is_ending = self.is_deleted() || self.pod.active_deadline().is_some_and(|at| at <= now);
        self.ending.since = self.ending.since.or(is_ending.then_some(now));
        if let Some(since) = self.ending.since {
            self.begin_termination(since);
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.ending.since.is_some() || self.drain.is_some() || self.ending.grace.is_stopping_any()
    }

    pub(super) fn begin_termination(&mut self, at: Moment) {
        if let Some(managed) = self.managed.as_mut().filter(|managed| !managed.termination.has_begun()) {
            let unhooked = Signals { term: Some((at, Cause::NoHook)), ..Signals::default() };
            let signals =
                if self.pod.hook().is_some() { Signals::of_hooks(&self.pod, &managed.policy, at) } else { unhooked };
            managed.termination.begin(signals, at);
        }
    }

    /// At each tick.
    pub(super) fn ask_for_survey(&mut self, context: &mut Context) {
        let (now, is_hooked) = (context.now, self.pod.hook().is_some());
        if self.pod.is_finished() || !(is_hooked || self.managed.is_some()) {
            return;
        }
        let waited = now.since(self.ending.surveyed_at);
        let is_due = match self.ending.awaits_survey {
            true => waited >= SURVEY_LOST,
            false if self.is_stopping() => true,
            false => is_hooked && waited >= SUSPECT_EVERY && self.may_be_stopping(),
        };
        if is_due {
            let ending = &mut self.ending;
            let with_runtime =
                now.since(ending.runtime_asked_at) >= RUNTIME_EVERY && ending.grace.asks_about_runtime(&self.pod, now);
            (ending.awaits_survey, ending.surveyed_at) = (true, now);
            if with_runtime {
                ending.runtime_asked_at = now;
            }
            context.effects.push(Effect::Survey { uid: self.pod.metadata.uid.clone(), with_runtime });
        }
    }

    /// A hook's call would tell, but the pod may have no address on record, or no route to the node.
    fn may_be_stopping(&self) -> bool {
        self.ending.grace.has_begun_to_stop_any()
            || self.pod.long_lived().any(|spec| {
                spec.restarts_on_resize.cpu
                    || spec.restarts_on_resize.memory
                    || !self.containers.running().any(|name| name == spec.name)
            })
    }

    /// None if it failed.
    pub fn note_survey(&mut self, survey: Option<Survey>, context: &mut Context) {
        self.ending.awaits_survey = false;
        if let Some(survey) = &survey {
            self.ending.grace.note_survey(survey, context.now);
            self.containers.note_ended(self.ending.grace.ended(), context.now);
            self.evaluate(context);
        }
        if context.config.dry_run {
            return;
        }
        let node_is_ready = context.node.is_some_and(Node::is_ready);
        let facts = Facts { pod: &self.pod, ending_since: self.ending.since, work: self.work(context), node_is_ready };
        match self.ending.grace.next(&facts, context.now) {
            Ok(None) => {}
            Ok(Some(_)) if !context.config.enforce_grace => self.note_obstacle(Obstacle::TurnedOff, context),
            Ok(Some(_)) if survey.is_none() => self.note_obstacle(Obstacle::Unseen, context),
            Ok(Some(action)) => {
                if let (Action::Terminate(_), Some(managed)) = (&action, &mut self.managed) {
                    managed.termination.note_agents_term(context.now);
                }
                context.effects.push(Effect::Enforce(PodRef::of(&self.pod), action));
            }
            Err(obstacle) => self.note_obstacle(obstacle, context),
        }
    }

    fn work(&self, context: &Context) -> Work {
        match self.managed.as_deref().map(|managed| (managed.activity(&self.pod, &self.containers), managed)) {
            _ if self.is_let_go(context) => Work::Over,
            // A task that has a hook has had its drain, and never shows an end of its work.
            Some((_, managed)) if managed.policy.busy_until_exit => Work::Over,
            Some((Activity::Working { .. } | Activity::Measuring, _)) => Work::Seen,
            Some((Activity::Unknown { .. }, managed)) if managed.tracker.is_unfinished() => Work::NotSeenToEnd,
            _ => Work::Over,
        }
    }

    fn note_obstacle(&mut self, obstacle: Obstacle, context: &mut Context) {
        if self
            .ending
            .obstacle
            .as_ref()
            .is_none_or(|known| std::mem::discriminant(known) != std::mem::discriminant(&obstacle))
        {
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
        self.check_drain(context);
        let Some(managed) = &self.managed else { return };
        let in_doubt = managed.policy.doubt().is_some();
        let verdict = managed.termination.verdict(in_doubt, |name| self.pod.exit_code(name), context.now);
        let (waited, tally) = (self.drain.as_ref().and_then(|drain| drain.waited()), context.tallies.of(&self.pod));
        match verdict {
            Verdict::Clean => tally.clean += 1,
            Verdict::Unverified(_) => tally.unverified += 1,
            Verdict::Cut(cause) => {
                tally.cut += 1;
                context.counters.note_cut(cause);
            }
        }
        context.record(&self.pod, results::event(verdict, &managed.policy, waited));
    }
}
