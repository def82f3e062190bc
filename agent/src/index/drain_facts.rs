//! The facts that a pod's drain goes by: its deletion, its deadline and its work.

use super::{Context, Entry};
use idlefirst_core::drain::containers::{Containers, EndingPod};
use idlefirst_core::drain::deadline::{Deadline, Grant, drain_timeout};
use idlefirst_core::drain::node_end;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::wire::{Deletion, Outcome};
use idlefirst_core::work::{Activity, Sample};
use std::time::Duration;

impl Entry {
    pub(super) fn drain_began(&self, now: Moment) -> Moment {
        self.ending.drain.as_ref().map(|drain| drain.since).or(self.ending.since).unwrap_or(now)
    }

    /// Takes up the grace that the pod shows. `heard` is what a hook was told earlier, perhaps by another agent.
    pub(super) fn follow_grant(&mut self, heard: Deletion, now: Moment) {
        let (Some(shown), Some(hook)) = (self.pod.metadata.deletion_grace_period_seconds, self.pod.hook()) else {
            return;
        };
        let known = self.ending.grant.unwrap_or(Grant::first(shown));
        let known = match heard {
            Deletion::Deleted { grace_seconds } if grace_seconds > known.seconds && known == Grant::first(shown) => {
                Grant::first(grace_seconds)
            }
            _ => known,
        };
        self.ending.grant = Some(known.restated(shown, now.since(self.drain_began(now)), hook.own_grace));
    }

    pub(super) fn deletion(&self) -> Deletion {
        match self.ending.grant {
            _ if self.gone || self.pod.metadata.deletion_grace_period_seconds == Some(0) => Deletion::Forced,
            Some(grant) => Deletion::Deleted { grace_seconds: grant.seconds },
            None if self.ending.drain.as_ref().is_some_and(|drain| drain.is_undeleted) => Deletion::NotDeleted,
            None => Deletion::Unknown,
        }
    }

    /// When the pod's own shutdown must begin for the sake of its node's end.
    pub(super) fn node_deadline(&self, context: &Context) -> Option<Moment> {
        let node_ends_at = self.managed.as_ref().map_or(context.node_ends_at, |managed| managed.findings.node_ends_at);
        Some(node_end::shutdown_by(node_ends_at?, self.pod.hook()?.own_grace))
    }

    /// The longest drain that others allow, and the outcome of one that reaches it. Hooks know it as the chart's cap.
    pub(super) fn cap(&self, context: &Context) -> (Duration, Outcome) {
        let findings = self.managed.as_ref().map(|managed| &managed.findings);
        if findings.is_some_and(|findings| context.lets_go(&self.pod, findings)) {
            return (Duration::ZERO, Outcome::Released);
        }
        let limit = findings.map_or(context.config.limits(), |findings| context.limits(&self.pod, findings)).drain;
        match self.node_deadline(context).map(|at| at.since(self.drain_began(context.now))) {
            Some(left) if left < limit => (left, Outcome::NodeEnd),
            _ => (limit, Outcome::TimedOut),
        }
    }

    /// The earliest of the drain timeout, the deletion's grace and the node's end. None for a pod with no hook.
    pub(super) fn deadline(&self, context: &Context) -> Option<Deadline> {
        let (hook, (cap, by_cap)) = (self.pod.hook()?, self.cap(context));
        let timeout =
            drain_timeout(self.managed.as_ref().map(|managed| &managed.policy), Some(hook.drain_timeout), Some(cap));
        let deadline = Deadline::of(timeout, hook.own_grace, self.deletion());
        Some(if deadline.outcome == Outcome::TimedOut && timeout == cap {
            Deadline { outcome: by_cap, ..deadline }
        } else {
            deadline
        })
    }

    pub(super) fn drain_sample(&self, for_hook: bool, now: Moment) -> Sample {
        let Some(managed) = self.managed.as_deref() else {
            return Sample { activity: Activity::Quiet, ..Sample::default() };
        };
        let (policy, measurements) = (&managed.policy, &managed.measurements);
        if !self.containers.any_runs(&policy.containers) {
            let activity = managed.activity(&self.pod, &self.containers);
            // Holds are a count, so an init container has its own grace to clean up after the last.
            let count =
                if let Activity::Working { source: Source::Holds, amount } = activity { Some(amount) } else { None };
            return Sample { activity, count, taken_at: now, ..Sample::default() };
        }
        let worker_down = !self.containers.all_run(&policy.containers);
        if for_hook {
            measurements.sample_for_hook(policy, worker_down, now)
        } else {
            measurements.sample(policy, worker_down, now)
        }
    }

    /// None for a pod with no hook, whose grace period is its own.
    pub(super) fn with_facts<T>(
        &mut self,
        sample: &Sample,
        context: &Context,
        act: impl FnOnce(&mut Containers, &EndingPod) -> T,
    ) -> Option<T> {
        let managed = self.managed.as_deref();
        let facts = EndingPod {
            pod: &self.pod,
            policy: managed.map(|managed| &managed.policy),
            since: self.drain_began(context.now),
            ending_since: self.ending.since,
            deadline: self.deadline(context)?,
            deletion: self.deletion(),
            sample,
            last_work: managed
                .filter(|managed| managed.tracker.is_unfinished())
                .map(|managed| managed.tracker.last_work())
                .unwrap_or_default(),
            is_unfinished: managed.is_some_and(|managed| managed.tracker.is_unfinished()),
            node_is_ready: context.node.is_some_and(Node::is_ready),
            agent_started: context.agent_started,
        };
        Some(act(&mut self.ending.containers, &facts))
    }
}
