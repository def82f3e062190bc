//! Passes a pod's hooks' calls to its `AgentSession`, and turns what that reports into Events and metrics.

use super::{Context, Effect, Entry, notices};
use idlefirst_core::drain::agent_session::{AgentSession, Facts, Lapse, Notice, Work};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::protocol::wire::{DrainReply, DrainRequest, Release, StopTrouble};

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

    pub fn note_drain_call(&mut self, request: &DrainRequest, context: &mut Context) {
        if self.drain.as_ref().is_none_or(|drain| drain.withdraws_release(request.elapsed_ms)) {
            self.containers.set_released(&request.container, None);
        }
        if let Some(managed) = &mut self.managed {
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
            let pod = &facts.pod.metadata;
            let (namespace, name, uid) = (pod.namespace.clone(), pod.name.clone(), pod.uid.clone());
            context.effects.push(Effect::LiveRead { namespace, name, uid });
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
        let (session, facts) = self.session_and_facts()?;
        session.reply(request, &facts, context.config.max_drain_timeout, due, context.now)
    }

    pub fn note_release(&mut self, release: &Release, context: &mut Context) {
        self.containers.set_released(&release.container, Some(context.now));
        self.begin_drain(release.elapsed_ms, release.stop_trouble.as_ref(), context);
        if let Some((session, facts)) = self.session_and_facts() {
            report(facts.pod, session.release(release, &facts, context.now), context);
        }
    }

    /// At each tick.
    pub(super) fn check_drain(&mut self, context: &mut Context) {
        let is_last = self.is_over();
        match self.session_and_facts().and_then(|(session, facts)| session.tick(&facts, is_last, context.now)) {
            Some(Lapse::Restarted) => {
                self.drain = None;
                self.containers.forget_releases();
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
        }
        context.record(pod, notices::drain(&notice));
    }
}
