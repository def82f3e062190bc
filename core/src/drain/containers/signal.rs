//! When the kubelet sent a container its signal, and how long the container may take from then.
//!
//! The kubelet does not report that signal, so its time is inferred from the hook's exit, or from the end of the pod.

use super::{Container, Containers, EndingPod, HookExit, is_sidecar};
use crate::drain::machine::Shutdown;
use crate::drain::peers::RESTART_PATIENCE;
use crate::objects::injection::{HookSpec, SIDECAR_CONTAINER};
use crate::objects::time::Moment;
use crate::policy::{DrainUntil, Policy};
use crate::protocol::step::Approach;
use crate::protocol::wire::Outcome;
use crate::work::Activity;
use std::time::Duration;

impl Containers {
    /// None unless the kubelet has sent the container its signal, or should have.
    pub(super) fn shutdown(&self, container: &Container, facts: &EndingPod) -> Option<Shutdown> {
        let (pod, name) = (facts.pod, container.name.as_str());
        if container.ended.is_some() || container.hook_runs() {
            return None;
        }
        let spec = pod.long_lived().find(|spec| spec.name == name);
        let is_probed = facts.ending_since.is_none() && pod.running().any(|(own, _)| own == name);
        let probe_grace = if is_probed { spec.and_then(|spec| spec.own_probe_grace()) } else { None };
        // Our own sidecar has nothing to finish.
        let grace =
            if name == SIDECAR_CONTAINER { Duration::ZERO } else { probe_grace.unwrap_or(pod.hook()?.own_grace) };
        let leads = pod.hook_of(name).is_some_and(HookSpec::leads);
        // Only its hook could see whether an unknown worker catches the signal. An agent that came after the hook takes it
        // that it does, and starts its own grace again, so that the sources have the time to show its work.
        let may_catch = leads && container.hook_ran.is_none() && facts.policy.is_some_and(Policy::may_hide_jobs);
        let catches_signal = may_catch || (leads && container.approach == Approach::LeastWork);
        // The kubelet no longer waits for a hook that is older than the runtime. It runs another before it signals.
        let runs_again =
            container.hook_ran.is_some_and(|(at, _)| self.runtime_started > Some(at)) && !self.is_lost(facts);
        if let Some(HookExit { at, grace_used, outcome, .. }) = container.release
            && !runs_again
        {
            let finishes = outcome == Outcome::NotDeleted && container.approach == Approach::AtOnce;
            let awaits_exit = leads && (outcome == Outcome::Signalled || finishes);
            let began = if may_catch { at.max(facts.agent_started) } else { at };
            return Some(Shutdown { began, grace: grace.saturating_sub(grace_used), awaits_exit, catches_signal });
        }
        let began = if container.hook_ran.is_none() && spec.is_none_or(|spec| spec.hook.is_none()) {
            // It has no hook of its own, so it stays as long as the app's containers that have one.
            let mut apps =
                self.all.values().filter(|own| pod.hook_of(&own.name).is_some() && !is_sidecar(pod, &own.name));
            let began = |own: &Container| {
                own.release
                    .map(|release| release.at - release.grace_used)
                    .or(own.ended)
                    .or_else(|| Some(self.shutdown(own, facts)?.began))
            };
            // A new agent knows nothing of an init container's holds until the sidecar has reported them again.
            let heard_from = if pod.is_initializing() { facts.agent_started } else { Moment::default() };
            apps.try_fold(facts.ending_since?.max(heard_from), |last, own| Some(last.max(began(own)?)))?
        } else {
            self.signalled_unheard(container, facts)?
        };
        // A hook that signals the worker itself stays until that is done, so only the kubelet's signal can be at work here.
        let exits_on_signal = facts.policy.is_some_and(|policy| policy.drain_until == DrainUntil::Exit);
        let may_be_finishing = (exits_on_signal && !container.swallows_term)
            || container.approach.ends_the_worker()
            || (facts.is_unfinished && matches!(facts.sample.activity, Activity::Unknown { .. }));
        Some(Shutdown { began, grace, awaits_exit: leads && may_be_finishing, catches_signal })
    }

    /// When the signal came to a container whose hook was killed, could not start, or could not reach this agent.
    fn signalled_unheard(&self, container: &Container, facts: &EndingPod) -> Option<Moment> {
        let runs_since = |daemon: Option<Moment>, at: Moment| daemon.is_some_and(|started| started < at);
        let last_sign = match container.hook_ran {
            // The kubelet signals a container however its hook ends.
            Some((started, seen))
                if runs_since(self.kubelet_started, started) && runs_since(self.runtime_started, started) =>
            {
                return Some(seen);
            }
            Some((_, seen)) if self.is_lost(facts) => return facts.ending_since.and(Some(seen)),
            Some((_, seen)) => facts.ending_since?.max(seen),
            None => facts.ending_since?,
        };
        if !facts.node_is_ready {
            return None;
        }
        // A hook that came and went before this agent started has left no sign. Any other may be yet to run.
        let was_missed = container.hook_ran.is_none() && last_sign < facts.agent_started;
        Some(if was_missed || self.is_lost(facts) {
            last_sign.max(facts.agent_started)
        } else {
            last_sign + RESTART_PATIENCE
        })
    }
}
