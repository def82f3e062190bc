//! A pod with a native sidecar that the kubelet has lost while it was stopping it.
//!
//! The kubelet then waits out the whole grace period, which injection has lengthened by hours. So the hook sends the signal
//! that is missing, and the agent deletes the pod once nothing runs in it.

use super::{Container, Containers, EndingPod, Obstacle, SLACK, has_sidecar, is_measured, is_sidecar};
use crate::drain::deadline::LEAST_GRACE;
use crate::drain::machine::ALLOWANCE;
use crate::drain::peers::RESTART_PATIENCE;
use crate::objects::time::Moment;
use crate::policy::PreStopEffect;
use crate::protocol::wire::Parting;

impl Containers {
    /// Whether the runtime has restarted while a pod with a native sidecar was being stopped. The kubelet then sends no
    /// signal, runs no hook again, and waits out the whole grace period.
    pub(super) fn is_lost(&self, facts: &EndingPod) -> bool {
        let last_hook = self.all.values().filter_map(|own| Some(own.hook_ran?.0)).max();
        let stop_began = last_hook.or_else(|| Some(facts.ending_since? + SLACK));
        has_sidecar(facts.pod) && stop_began.is_some_and(|at| self.runtime_started > Some(at))
    }

    /// For a hook that has released its container.
    pub fn parting(&self, name: &str, facts: &EndingPod) -> Parting {
        if self.ahead_of(name, facts).any(|own| own.ended.is_none()) {
            Parting::Stay
        } else if self.is_lost(facts) || (is_sidecar(facts.pod, name) && self.worker_left_under_hook(facts)) {
            Parting::Signal
        } else {
            Parting::Exit
        }
    }

    /// The runtime can fail the call to stop a worker that has just exited, and the native sidecars then wait for it in vain.
    fn worker_left_under_hook(&self, facts: &EndingPod) -> bool {
        let has_left = |own: &Container| {
            let was_stopped = facts.ending_since.is_some() || (facts.pod.never_restarts() && own.hook_ran.is_some());
            // A worker that its own preStop has signalled can exit between the hook's last call and the hook's exit.
            let pre_stop = facts.pod.hook_of(&own.name).and_then(|hook| hook.pre_stop.as_ref());
            let was_signalled = pre_stop.is_some_and(|own| PreStopEffect::of(own) >= PreStopEffect::SendsTerm);
            let hook_ran_at = |at: Moment| own.release.is_none_or(|exit| was_signalled && at <= exit.at + SLACK);
            was_stopped && own.ended.is_some_and(hook_ran_at) && is_measured(facts.pod, &own.name)
        };
        facts.node_is_ready && has_sidecar(facts.pod) && self.all.values().any(|own| has_left(own))
    }

    /// A failed probe of the last container ends a pod that never restarts. Gives when, if the kubelet then lost the pod.
    pub(super) fn lost_after_a_probe(&self, facts: &EndingPod) -> Option<Moment> {
        let apps = || self.all.values().filter(|own| !is_sidecar(facts.pod, &own.name));
        let is_ending = facts.pod.never_restarts() && apps().all(|own| own.ended.is_some() || own.hook_ran.is_some());
        let may_be_lost = self.is_lost(facts) || self.worker_left_under_hook(facts);
        if is_ending && may_be_lost { apps().filter_map(|own| Some(own.hook_ran?.0)).max() } else { None }
    }

    /// Whether nothing runs, and the kubelet is not going to say so.
    pub(super) fn is_left_over(&self, facts: &EndingPod, now: Moment) -> Result<bool, Obstacle> {
        let last_end = self.all.values().try_fold(Moment::default(), |last, own| Some(last.max(own.ended?)));
        let empty_for = match last_end {
            Some(at) if !facts.pod.is_finished() => now.since(at),
            _ => return Ok(false),
        };
        if facts.ending_since.is_none() && self.is_lost(facts) && empty_for >= RESTART_PATIENCE {
            return Err(Obstacle::Lost);
        }
        let may_be_lost = self.worker_left_under_hook(facts) && empty_for >= LEAST_GRACE + ALLOWANCE;
        // Any call to stop a container can fail, and most failures leave no sign. The pod was to go in any case.
        let is_overdue = facts.pod.is_deleted()
            && facts.node_is_ready
            && has_sidecar(facts.pod)
            && !self.all.is_empty()
            && empty_for >= RESTART_PATIENCE;
        Ok(facts.ending_since.is_some() && (may_be_lost || is_overdue || (self.is_lost(facts) && empty_for >= SLACK)))
    }
}
