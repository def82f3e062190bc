//! Answers a pod's hooks, and reports their drain by Events and metrics.

use super::ending::DrainReport;
use super::managed::Managed;
use super::{Context, Effect, Entry, PodRef, notices};
use idlefirst_core::drain::deadline::LEAST_GRACE;
use idlefirst_core::drain::machine::{Drain, INTAKE_PATIENCE};
use idlefirst_core::drain::result::{Cause, Doubt};
use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::{Moment, millis};
use idlefirst_core::policy::{DrainUntil, Mode, PreStopEffect, PreStopOrder, Source};
use idlefirst_core::protocol::step::{Approach, Progress, Step, Wait};
use idlefirst_core::protocol::wire::{DrainReply, DrainRequest, Outcome, Parting, Release};
use idlefirst_core::work::{Activity, Sample, State};
use idlefirst_k8s::events::Event;
use std::time::Duration;

impl Entry {
    /// The ID of the container that a call comes from. None unless the node shows the caller's hook there.
    ///
    /// Pods on the host's network share an address, so that alone is enough only where no process can be seen.
    pub fn caller(&self, name: &str, token: Option<u64>, has_pods_address: bool, asked_at: Moment) -> Option<String> {
        let has_no_address = self.pod.addresses().next().is_none();
        let shown = self.ending.containers.with_hook(name, token);
        let is_surveyed = self.ending.surveys.1 >= asked_at;
        if has_pods_address && is_surveyed && !self.pod.spec.host_network {
            return shown.or_else(|| self.ending.containers.unseen(name));
        }
        if has_pods_address || (has_no_address && token.is_some()) { shown } else { None }
    }

    /// Of a drain that is older than the agent, an earlier agent has reported all so far.
    pub(super) fn begin_drain(&mut self, since: Moment, has_stop_trouble: bool, context: &Context) {
        if self.ending.drain.is_none() {
            let earlier =
                if has_stop_trouble { &["Draining", "StopFailed", "StopNotHandled"][..] } else { &["Draining"] };
            let reported = if since < context.agent_started { earlier.to_vec() } else { Vec::new() };
            self.ending.drain = Some(Box::new(DrainReport { since, reported, ..DrainReport::default() }));
        }
    }

    pub(super) fn report_once(&mut self, event: Event, context: &mut Context) {
        if let Some(drain) = self.ending.drain.as_mut().filter(|drain| !drain.reported.contains(&event.reason)) {
            drain.reported.push(event.reason);
            context.record(&self.pod, [event]);
        }
    }

    pub fn note_drain_call(&mut self, id: &str, request: &DrainRequest, context: &mut Context) {
        let (now, began) = (context.now, context.now - Duration::from_millis(request.elapsed_ms));
        self.ending.containers.note_call(id, &request.container, request.token, now);
        self.begin_drain(began, request.stop_trouble.is_some(), context);
        self.follow_grant(request.deletion, now);
        if let Some((hook, managed)) = self.pod.hook_of(&request.container).zip(self.managed.as_deref_mut()) {
            let (policy, evidence) = (&managed.policy, &mut managed.evidence);
            let runs_first = |own| {
                policy.pre_stop_order(own) == PreStopOrder::Before && PreStopEffect::of(own) != PreStopEffect::Harmless
            };
            if hook.is_measured() {
                evidence.begin(began);
            }
            if hook.is_measured() && hook.pre_stop.as_ref().is_some_and(runs_first) {
                evidence.note_signal(Cause::OwnPreStop, began + policy.endpoint_wait);
            }
            let plan = request.progress.as_ref().map(|progress| progress.plan);
            let ends_worker =
                plan.map_or(policy.drain_until == DrainUntil::Exit, |plan| plan.approach.ends_the_worker());
            if let Some(after_ms) = request.stopped_after_ms
                && ends_worker
            {
                evidence.note_stop(plan.unwrap_or_default(), began + Duration::from_millis(after_ms));
            }
            if let Some(holds) = request.holds {
                managed.measurements.note_holds(holds, now);
            }
            managed.follow_phase(true, now);
            managed.hurry_probes();
        }
        self.evaluate(context);
        if let Some(trouble) = &request.stop_trouble {
            self.report_once(notices::stop_trouble(trouble), context);
        }
        if let Some(managed) =
            self.managed.as_ref().filter(|managed| managed.state() == State::Busy && self.is_deleted())
        {
            self.report_once(notices::draining(&managed.tracker.reason()), context);
        }
        // The watch may be behind the kubelet's.
        let is_unknown = !self.is_deleted();
        if let Some(drain) =
            self.ending.drain.as_mut().filter(|drain| is_unknown && !drain.is_undeleted && now >= drain.live_read_at)
        {
            drain.live_read_at = now + LEAST_GRACE;
            context.effects.push(Effect::LiveRead(PodRef::of(&self.pod)));
        }
    }

    pub fn note_live_read(&mut self, pod: Pod, context: &mut Context) {
        if let Some(drain) = &mut self.ending.drain {
            drain.is_undeleted = !pod.is_deleted();
        }
        self.update(pod, context);
        self.changed.send_replace(());
    }

    /// To a call that came at `asked_at`. None while there is nothing new to say, unless the heartbeat is `due`.
    pub fn drain_reply(
        &mut self,
        id: &str,
        request: &DrainRequest,
        asked_at: Moment,
        due: bool,
        context: &mut Context,
    ) -> Option<DrainReply> {
        let mut sample = self.drain_sample(true, context.now);
        let is_measured = self.pod.hook_of(&request.container).is_some_and(HookSpec::is_measured);
        // It calls, so it runs: the pod's status is behind.
        if is_measured && !self.containers.running().any(|name| name == request.container) {
            sample.activity = Activity::Unknown { reason: "the agent does not see this container".into() };
        }
        let cannot_tell = is_measured && matches!(sample.activity, Activity::Unknown { .. });
        let is_stale = sample.activity == Activity::Quiet && sample.taken_at < asked_at;
        let activity = if is_stale { Activity::Measuring } else { sample.activity.clone() };
        let hook_can_tell = |managed: &Managed| managed.measurements.hook_can_tell(&managed.policy);
        if cannot_tell && self.managed.as_deref().is_none_or(hook_can_tell) {
            let hooks = request
                .sample
                .clone()
                .map(|(own, age_ms)| Sample { taken_at: asked_at - Duration::from_millis(age_ms), ..own });
            sample = hooks.unwrap_or_default();
        }
        let step =
            request.progress.as_ref().and_then(|progress| self.step_hook(id, request, progress, &sample, context));
        let is_news = match &step {
            Some(Step::Wait(Wait::Container(_))) => false,
            Some(Step::Wait(_)) => cannot_tell,
            Some(_) => true,
            None => activity == Activity::Quiet,
        };
        if !(due || is_news || self.deletion() != request.deletion) {
            return None;
        }
        let tracker = self.managed.as_ref().map(|managed| &managed.tracker);
        Some(DrainReply {
            deletion: self.deletion(),
            activity,
            seen_busy: tracker.is_some_and(|tracker| tracker.seen_busy()),
            quiet_ms: tracker.map(|tracker| millis(context.now.since(tracker.last_work()))),
            awaits_stop: sample.awaits_stop,
            max_drain_timeout_seconds: Some(self.cap(context).0.as_secs()),
            step,
        })
    }

    fn step_hook(
        &mut self,
        id: &str,
        request: &DrainRequest,
        progress: &Progress,
        sample: &Sample,
        context: &mut Context,
    ) -> Option<Step> {
        let now = context.now;
        let step =
            self.with_facts(sample, context, |containers, facts| containers.step_hook(id, progress, facts, now))??;
        let (drain, _) = self.ending.containers.drain_of(&request.container).unzip();
        let (takes_jobs, has_just_worked) =
            (drain.is_some_and(Drain::takes_jobs), drain.is_some_and(|drain| drain.has_just_worked(now)));
        let is_leader = self.pod.hook_of(&request.container).is_some_and(HookSpec::leads);
        if !is_leader {
            return Some(step);
        }
        let Some(managed) = self.managed.as_deref_mut() else { return Some(step) };
        // The hook may not live to report this step, since its first effect can be the container's end.
        let (plan, coverage) = (progress.plan, managed.coverage());
        match step {
            Step::Stop if plan.approach.ends_the_worker() => managed.evidence.note_stop_given(plan, now),
            Step::Begin { outcome: Outcome::Signalled, .. } => managed.evidence.note_stop_given(plan, now),
            Step::Begin { outcome: Outcome::NotDeleted, .. } if plan.approach == Approach::AtOnce => {
                managed.evidence.note_stop_given(plan, now);
            }
            Step::Begin { outcome: Outcome::Idle, .. } => {
                managed.evidence.note_idle(coverage, now);
                let may_be_pause = takes_jobs || (has_just_worked && managed.policy.mode == Mode::Job);
                if may_be_pause && !plan.approach.stops_intake() && !managed.policy.holds {
                    managed.evidence.note_doubt(Doubt::BetweenJobs);
                }
            }
            _ => {}
        }
        let is_open_job = managed.policy.mode == Mode::Job && !managed.policy.holds && !plan.approach.stops_intake();
        let awaits_jobs = matches!(&step, Step::Wait(Wait::Work(Activity::Working { source, .. })) if !matches!(source, Source::Job | Source::BusyUntil | Source::Holds));
        if is_open_job && awaits_jobs && now.since(self.drain_began(now)) >= INTAKE_PATIENCE {
            self.report_once(notices::intake_not_stopped(false), context);
        }
        Some(step)
    }

    pub fn parting(&mut self, container: &str, context: &Context) -> Parting {
        self.with_facts(&Sample::default(), context, |all, facts| all.parting(container, facts)).unwrap_or_default()
    }

    /// Whether the last reading will do to judge a release. One that shows a job from before it would call a finished job
    /// cut, above all where the app's own preStop has waited for that job. This then asks for a new one.
    pub fn is_read_for(&self, release: &Release, asked_at: Moment, now: Moment) -> bool {
        let may_cut =
            !release.repeat && !matches!(release.outcome, Outcome::Signalled | Outcome::Exited | Outcome::Idle);
        let sample = self.drain_sample(false, now);
        let is_stale = may_cut
            && self.pod.hook_of(&release.container).is_some_and(HookSpec::is_measured)
            && sample.count > Some(0.0)
            && sample.taken_at < asked_at;
        self.managed.iter().filter(|_| is_stale).for_each(|managed| managed.hurry_probes());
        !is_stale
    }

    pub fn note_release(&mut self, id: &str, release: &Release, context: &mut Context) {
        let now = context.now;
        if !(release.repeat && self.ending.containers.is_released(id)) {
            self.ending.containers.note_release(
                id,
                release.token,
                release.outcome,
                Duration::from_millis(release.grace_used_ms),
                now,
            );
        }
        if release.repeat {
            return;
        }
        let began = now - Duration::from_millis(release.elapsed_ms);
        self.begin_drain(began, release.stop_trouble.is_some(), context);
        if let Some(trouble) = &release.stop_trouble {
            self.report_once(notices::stop_trouble(trouble), context);
        }
        // The first measured container speaks for the pod, for as long as it runs.
        let Some(hook) = self.pod.hook_of(&release.container).filter(|hook| hook.is_measured()) else { return };
        if !hook.leads() && self.containers.any_runs(&hook.measured[..1]) {
            if let Some(managed) = self.managed.as_deref_mut()
                && matches!(release.outcome, Outcome::Idle | Outcome::Exited)
            {
                managed.evidence.note_idle_container(&release.container);
            }
            return;
        }
        if let Some(managed) = self.managed.as_deref_mut() {
            managed.evidence.begin(began);
            release.holds_killed.into_iter().for_each(|count| managed.evidence.note_holds_killed(count, now));
            if release.outcome == Outcome::Idle {
                managed.measurements.note_holds(0, now);
            } else if !matches!(release.outcome, Outcome::Signalled | Outcome::Exited)
                && hook.pre_stop.as_ref().is_some_and(|own| managed.policy.pre_stop_order(own) == PreStopOrder::After)
            {
                managed.evidence.note_signal(Cause::OwnPreStop, now - Duration::from_millis(release.grace_used_ms));
            }
        }
        match release.outcome {
            // The drain goes on until the worker has exited.
            Outcome::Signalled => {}
            Outcome::TimedOut => {
                let outcome = self.deadline(context).map(|deadline| deadline.outcome);
                let by_cap = outcome.filter(|outcome| matches!(outcome, Outcome::Released | Outcome::NodeEnd));
                self.end_drain(by_cap.unwrap_or(Outcome::TimedOut), release.held_by.clone(), context);
            }
            outcome => self.end_drain(outcome, release.held_by.clone(), context),
        }
    }

    /// Only the first call counts.
    pub(super) fn end_drain(&mut self, outcome: Outcome, held_by: Option<String>, context: &mut Context) {
        let now = context.now;
        let Some(drain) = self.ending.drain.as_mut().filter(|drain| drain.took.is_none()) else { return };
        let took = now.since(drain.since);
        drain.took = Some(took);
        let mut has_job = false;
        if let Some(managed) = self.managed.as_deref_mut() {
            let (coverage, is_finishing) = (managed.coverage(), managed.evidence.is_finishing());
            has_job = managed.has_job();
            match outcome {
                Outcome::Idle => managed.evidence.note_idle_release(coverage, now),
                Outcome::Exited => managed.evidence.note_departure(None, now),
                Outcome::NeverKnown => managed.evidence.note_doubt(Doubt::Unknown),
                Outcome::NotDeleted if is_finishing => has_job = false,
                Outcome::Followed | Outcome::Signalled | Outcome::Other => {}
                bound => managed.evidence.note_signal(Cause::Bound(bound), now),
            }
        }
        context.counters.note_drain(outcome, took, has_job);
        context.tallies.of(&self.pod).drain_seconds += took.as_secs_f64();
        // A container that the kubelet restarts has no drain to cut short unless it has a job.
        if outcome != Outcome::NotDeleted || has_job {
            context.record(&self.pod, notices::drain_ended(outcome, took, held_by.as_deref()));
        }
    }

    pub fn is_draining(&self) -> bool {
        self.ending.drain.as_ref().is_some_and(|drain| drain.took.is_none())
    }
}
