//! Answers a pod's hooks, and turns what they tell into Events and metrics.

use crate::entry::Entry;
use crate::notices;
use crate::state::Context;
use idlefirst_core::drain::hearing::{Hearing, Sight, Silence};
use idlefirst_core::time::{Moment, millis};
use idlefirst_core::verdict::{Activity, State};
use idlefirst_core::wire::{DrainReply, DrainRequest, Outcome, Release, StopTrouble};

impl Entry {
    fn hear_hook(&mut self, elapsed_ms: u64, trouble: Option<&StopTrouble>, context: &Context) -> &mut Hearing {
        let kind = trouble.map(|trouble| trouble.kind);
        let begin = || Box::new(Hearing::begin(elapsed_ms, kind, context.agent.started.0, context.now));
        let drain = self.drain.get_or_insert_with(begin);
        if let Some(trouble) = trouble
            && drain.report_trouble()
        {
            notices::send(context, &self.pod, notices::stop_trouble(trouble));
        }
        drain
    }

    fn is_measured(&self, container: &str) -> bool {
        self.pod.hook().is_some_and(|hook| hook.measured.iter().any(|name| name == container))
    }

    /// True if the caller should make a live read.
    pub fn note_drain_call(&mut self, request: &DrainRequest, context: &Context) -> bool {
        let deleted = self.is_deleted();
        if self.drain.as_ref().is_none_or(|drain| drain.withdraws_release(request.elapsed_ms)) {
            self.containers.set_released(&request.container, None);
        }
        if let Some(managed) = &mut self.managed {
            managed.pollers.hurry();
            if let Some(holds) = request.holds {
                managed.note_holds(holds, context);
            }
        }
        self.evaluate(context);
        let busy = self.managed.as_ref().filter(|managed| managed.judge.verdict().state == State::Busy);
        let reason = busy.filter(|_| deleted).map(|managed| managed.judge.reason());

        let drain = self.hear_hook(request.elapsed_ms, request.stop_trouble.as_ref(), context);
        drain.note_call(&request.container, context.now);
        let wants_read = !deleted && drain.take_live_read(context.now);
        if let Some(reason) = reason
            && drain.announce()
        {
            notices::send(context, &self.pod, notices::draining(&reason));
        }
        wants_read
    }

    fn sight(&self, caller: &String, asked_at: Moment) -> Sight {
        // It calls, so it runs: the pod's status is behind.
        if self.is_measured(caller) && !self.containers.any_runs(std::slice::from_ref(caller)) {
            return Sight::Settled(Activity::Unknown { reason: "the agent does not see this container".into() });
        }
        match &self.managed {
            Some(managed) if self.containers.any_runs(&managed.policy.containers) => managed.sight(asked_at),
            Some(_) => Sight::Settled(Activity::Stopped),
            None => Sight::Settled(Activity::Quiet),
        }
    }

    /// None while there is nothing new to say, unless the heartbeat is `due`.
    pub fn drain_reply(&mut self, request: &DrainRequest, due: bool, context: &Context) -> Option<DrainReply> {
        let asked_at = self.drain.as_ref()?.asked_at(&request.container).unwrap_or(context.now);
        let sight = self.sight(&request.container, asked_at);
        let drain = self.drain.as_mut()?;
        let deletion = drain.deletion(&self.pod, self.gone);
        Some(DrainReply {
            deletion,
            activity: drain.answer(request, sight, deletion, due)?,
            seen_busy: self.managed.as_ref().is_some_and(|managed| managed.judge.seen_busy()),
            quiet_ms: self.managed.as_ref().map(|managed| millis(context.now.since(managed.judge.last_work()))),
            awaits_stop: self.managed.as_ref().is_some_and(|managed| managed.awaits_stop),
            max_drain_timeout_seconds: Some(context.agent.config.max_drain_timeout.as_secs()),
        })
    }

    pub fn note_release(&mut self, release: &Release, context: &Context) {
        let drain = self.hear_hook(release.elapsed_ms, release.stop_trouble.as_ref(), context);
        drain.note_release(release.elapsed_ms, context.now);
        self.containers.set_released(&release.container, Some(context.now));
        if self.is_measured(&release.container) {
            self.conclude_drain(release.outcome, release.held_by.as_deref(), context);
        }
    }

    fn conclude_drain(&mut self, outcome: Outcome, held_by: Option<&str>, context: &Context) {
        let Some(drain) = &mut self.drain else { return };
        if !drain.conclude() {
            return;
        }
        let took = context.now.since(drain.since());
        let busy = self.managed.as_ref().is_some_and(|managed| managed.judge.verdict().state == State::Busy);
        context.agent.metrics.note_drain(outcome, took, busy);
        if let Some(event) = notices::drain_ended(outcome, took, held_by, drain.was_announced()) {
            notices::send(context, &self.pod, event);
        }
    }

    pub fn tend_drain(&mut self, context: &Context) {
        let Some(drain) = &self.drain else { return };
        let worker_left = self.pod.hook().is_some_and(|hook| !self.containers.any_runs(&hook.measured));
        let silence = drain.silence(self.is_deleted(), worker_left, context.now);
        if silence == Some(Silence::Restarted) {
            self.drain = None;
            self.containers.forget_releases();
        } else if silence == Some(Silence::WorkerExited) || self.is_over() {
            self.conclude_drain(Outcome::Exited, None, context);
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drain.as_ref().is_some_and(|drain| !drain.is_concluded())
    }
}
