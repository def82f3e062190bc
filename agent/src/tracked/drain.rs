//! A pod's drain, as its hooks tell it.

use crate::entry::Entry;
use crate::notices;
use crate::state::Context;
use idlefirst_core::time::{Moment, millis};
use idlefirst_core::verdict::{Activity, State};
use idlefirst_core::wire::{Deletion, DrainReply, DrainRequest, Outcome, Release, StopTrouble, StopTroubleKind};
use std::collections::BTreeMap;
use std::time::Duration;

/// With no deletion, a drain whose hooks are this silent has ended in a restart.
const FORGET_AFTER: Duration = Duration::from_secs(5);
const LIVE_READ_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Drain {
    pub since: Moment,
    /// A live read showed no deletion. The watch will show any later one.
    pub undeleted: bool,
    live_read_at: Moment,
    last_call: Moment,
    /// For each container, when its hook began to wait for a fresh reading.
    asked: BTreeMap<String, Moment>,
    /// How far into the drain the last release was made.
    released_after_ms: Option<u64>,
    announced: bool,
    trouble: Option<StopTroubleKind>,
    concluded: bool,
}

impl Entry {
    fn hear_hook(&mut self, elapsed_ms: u64, trouble: Option<&StopTrouble>, context: &Context) -> &mut Drain {
        let drain = self.drain.get_or_insert_with(|| {
            let since = context.now - Duration::from_millis(elapsed_ms);
            // An earlier agent has said what there was to say so far.
            let resumed = since < context.agent.started.0;
            let trouble = trouble.filter(|_| resumed).map(|trouble| trouble.kind);
            Box::new(Drain { since, announced: resumed, trouble, ..Drain::default() })
        });
        drain.last_call = context.now;
        if let Some(trouble) = trouble.filter(|_| drain.trouble.is_none()) {
            drain.trouble = Some(trouble.kind);
            notices::send(context, &self.pod, notices::stop_trouble(trouble));
        }
        drain
    }

    fn is_measured(&self, container: &str) -> bool {
        self.pod.hook().is_some_and(|hook| hook.measured.iter().any(|name| name == container))
    }

    /// True if the caller should make a live read, because the watch may be behind the kubelet's.
    pub fn note_drain_call(&mut self, request: &DrainRequest, context: &Context) -> bool {
        let (now, deleted) = (context.now, self.is_deleted());
        // A call that was made before a release can arrive after it.
        if self.drain.as_ref().and_then(|drain| drain.released_after_ms) < Some(request.elapsed_ms) {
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
        drain.asked.entry(request.container.clone()).or_insert(now);
        let wants_read = !deleted && !drain.undeleted && now >= drain.live_read_at;
        if wants_read {
            drain.live_read_at = now + LIVE_READ_EVERY;
        }
        if let Some(reason) = reason
            && !std::mem::replace(&mut drain.announced, true)
        {
            notices::send(context, &self.pod, notices::draining(&reason));
        }
        wants_read
    }

    fn deletion(&self) -> Deletion {
        match (self.pod.is_deleted(), self.pod.metadata.deletion_grace_period_seconds) {
            _ if self.gone => Deletion::Forced,
            (true, Some(0)) => Deletion::Forced,
            (true, Some(grace_seconds)) => Deletion::Deleted { grace_seconds },
            (false, _) if self.drain.as_ref().is_some_and(|drain| drain.undeleted) => Deletion::NotDeleted,
            _ => Deletion::Unknown,
        }
    }

    /// None while there is nothing new to say, unless the heartbeat is `due`.
    pub fn drain_reply(&mut self, request: &DrainRequest, due: bool, context: &Context) -> Option<DrainReply> {
        let deletion = self.deletion();
        let caller = std::slice::from_ref(&request.container);
        let unseen = self.is_measured(&request.container) && !self.containers.any_runs(caller);
        let drain = self.drain.as_mut()?;
        let asked = drain.asked.get(&request.container).copied().unwrap_or(context.now);
        let (activity, fresh) = match &self.managed {
            // It calls, so it runs: the pod's status is behind.
            _ if unseen => (Activity::Unknown { reason: "the agent does not see this container".into() }, false),
            Some(managed) if self.containers.any_runs(&managed.policy.containers) => managed.activity_for_hook(asked),
            Some(_) => (Activity::Stopped, false),
            None => (Activity::Quiet, false),
        };
        let measures =
            self.managed.as_ref().is_some_and(|managed| managed.policy.cpu.is_some() || !managed.pollers.is_empty());
        let activity = if activity == Activity::Quiet && measures && !fresh { Activity::Measuring } else { activity };
        let turned_quiet = activity == Activity::Quiet && measures;
        if !(due || turned_quiet || deletion != request.deletion) {
            return None;
        }
        if fresh {
            drain.asked.remove(&request.container);
        }
        Some(DrainReply {
            deletion,
            activity,
            seen_busy: self.managed.as_ref().is_some_and(|managed| managed.judge.seen_busy()),
            quiet_ms: self.managed.as_ref().map(|managed| millis(context.now.since(managed.judge.last_work()))),
            awaits_stop: self.managed.as_ref().is_some_and(|managed| managed.awaits_stop),
            max_drain_timeout_seconds: Some(context.agent.config.max_drain_timeout.as_secs()),
        })
    }

    pub fn note_release(&mut self, release: &Release, context: &Context) {
        self.hear_hook(release.elapsed_ms, release.stop_trouble.as_ref(), context).released_after_ms =
            Some(release.elapsed_ms);
        self.containers.set_released(&release.container, Some(context.now));
        if self.is_measured(&release.container) {
            self.conclude_drain(release.outcome, release.held_by.as_deref(), context);
        }
    }

    fn conclude_drain(&mut self, outcome: Outcome, held_by: Option<&str>, context: &Context) {
        let Some(drain) = self.drain.as_mut().filter(|drain| !drain.concluded) else { return };
        drain.concluded = true;
        let took = context.now.since(drain.since);
        let busy = self.managed.as_ref().is_some_and(|managed| managed.judge.verdict().state == State::Busy);
        context.agent.metrics.note_drain(outcome, took, busy);
        if let Some(event) = notices::drain_ended(outcome, took, held_by, drain.announced) {
            notices::send(context, &self.pod, event);
        }
    }

    pub fn tend_drain(&mut self, context: &Context) {
        let Some(drain) = &self.drain else { return };
        let silent = context.now.since(drain.last_call) > FORGET_AFTER;
        let worker_left = self.pod.hook().is_some_and(|hook| !self.containers.any_runs(&hook.measured));
        if silent && !self.is_deleted() {
            self.drain = None;
            self.containers.forget_releases();
        } else if (silent && worker_left) || self.is_over() {
            // A worker that exits takes its hook with it, before that can report.
            self.conclude_drain(Outcome::Exited, None, context);
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drain.as_ref().is_some_and(|drain| !drain.concluded)
    }
}
