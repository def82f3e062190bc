//! Passes a pod's hooks' calls to its `AgentSession`, and turns what that reports into Events and metrics.

use super::{Context, Effect, Entry, PodRef, notices};
use idlefirst_core::drain::agent_session::{AgentSession, Facts, Lapse, Notice, Work};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::protocol::wire::{DrainReply, DrainRequest, Outcome, Release, StopTrouble};
use idlefirst_core::status::publish;
use std::time::Duration;

impl Entry {
    fn session_and_facts(&mut self) -> Option<(&mut AgentSession, Facts<'_>)> {
        let session = self.drain.as_deref_mut()?;
        let work = self.managed.as_deref().map(|managed| Work {
            policy: &managed.policy,
            measurements: &managed.measurements,
            tracker: &managed.tracker,
        });
        Some((session, Facts { pod: &self.pod, gone: self.gone, running: self.containers.running().collect(), work }))
    }

    fn begin_drain(&mut self, elapsed_ms: u64, trouble: Option<&StopTrouble>, context: &Context) {
        let kind = trouble.map(|trouble| trouble.kind);
        self.drain
            .get_or_insert_with(|| AgentSession::begin(elapsed_ms, kind, context.agent_started, context.now).into());
    }

    fn is_measured(&self, container: &str) -> bool {
        self.pod.hook().is_some_and(|hook| hook.measured.iter().any(|name| name == container))
    }

    pub fn note_drain_call(&mut self, request: &DrainRequest, context: &mut Context) {
        let began = context.now - Duration::from_millis(request.elapsed_ms);
        self.ending.grace.note_hook_call(&request.container, context.now);
        if self.is_measured(&request.container) {
            self.begin_termination(began);
        }
        if let Some(managed) = &mut self.managed {
            if let Some((at, after_ms)) = managed.termination.signals.stop.as_mut().zip(request.stopped_after_ms) {
                *at = began + Duration::from_millis(after_ms);
            }
            managed.hurry_probes();
            if let Some(holds) = request.holds {
                managed.measurements.note_holds(holds, context.now);
            }
        }
        self.evaluate(context);
        self.begin_drain(request.elapsed_ms, request.stop_trouble.as_ref(), context);
        let Some((session, facts)) = self.session_and_facts() else { return };
        report(facts.pod, session.call(request, &facts, context.now), context);
        if !facts.is_deleted() && session.take_live_read(context.now) {
            context.effects.push(Effect::LiveRead(PodRef::of(facts.pod)));
        }
    }

    pub fn note_live_read(&mut self, pod: Pod, context: &mut Context) {
        if let Some(session) = &mut self.drain {
            session.note_live_read(&pod);
        }
        self.update(pod, context);
        self.changed.send_replace(());
    }

    /// None while there is nothing new to say, unless the heartbeat is `due`.
    pub fn drain_reply(&mut self, request: &DrainRequest, due: bool, context: &Context) -> Option<DrainReply> {
        let limits = self
            .managed
            .as_ref()
            .map_or(context.config.limits(), |managed| context.limits(&self.pod, &managed.findings));
        let (session, facts) = self.session_and_facts()?;
        session.reply(request, &facts, limits.drain, due, context.now)
    }

    pub(super) fn is_let_go(&self, context: &Context) -> bool {
        self.managed.as_ref().is_some_and(|managed| context.lets_go(&self.pod, &managed.findings))
    }

    /// Whether the pod's object holds the release, so that a later agent needs no word of it.
    pub fn note_release(&mut self, release: &Release, context: &mut Context) -> bool {
        let was_let_go = release.outcome == Outcome::TimedOut && self.is_let_go(context);
        let release =
            &Release { outcome: if was_let_go { Outcome::Released } else { release.outcome }, ..release.clone() };
        if !release.repeat {
            self.ending.grace.note_release(
                &release.container,
                Duration::from_millis(release.grace_used_ms),
                context.now,
            );
        }
        let is_news =
            self.is_measured(&release.container) && self.drain.as_ref().is_none_or(|drain| !drain.is_concluded());
        if is_news {
            self.begin_termination(context.now - Duration::from_millis(release.elapsed_ms));
        }
        if let Some(managed) = self.managed.as_mut().filter(|_| is_news) {
            if let Some(count) = release.holds_killed {
                managed.termination.note_holds_killed(count, context.now);
            }
            managed.termination.note_release(release.outcome, context.now);
            if release.outcome == Outcome::Idle {
                managed.measurements.note_holds(0, context.now);
            }
        }
        self.begin_drain(release.elapsed_ms, release.stop_trouble.as_ref(), context);
        if let Some((session, facts)) = self.session_and_facts() {
            report(facts.pod, session.release(release, &facts, context.now), context);
        }
        let published = publish::published(&self.pod).map(|detail| detail.released).unwrap_or_default();
        self.ending.grace.is_on_record(&release.container, &published)
    }

    /// At each tick.
    pub(super) fn check_drain(&mut self, context: &mut Context) {
        let is_last = self.is_over() || self.pod.is_finished();
        match self.session_and_facts().and_then(|(session, facts)| session.tick(&facts, is_last, context.now)) {
            Some(Lapse::Restarted) => {
                self.drain = None;
                // With the kubelet done, the pod will say whether it has ended for good.
                if let Some(managed) =
                    self.managed.as_mut().filter(|managed| self.containers.any_runs(&managed.policy.containers))
                    && !self.ending.grace.is_stopping_any()
                {
                    managed.termination.start_over();
                }
            }
            Some(Lapse::Ended(ended)) => report(&self.pod, [Notice::Ended(ended)], context),
            None => {}
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drain.as_ref().is_some_and(|drain| !drain.is_concluded())
    }
}

fn report(pod: &Pod, news: impl IntoIterator<Item = Notice>, context: &mut Context) {
    for notice in news {
        if let Notice::Ended(ended) = &notice {
            context.counters.note_drain(ended);
            context.tallies.of(pod).drain_seconds += ended.took.as_secs_f64();
        }
        context.record(pod, notices::drain(&notice));
    }
}
