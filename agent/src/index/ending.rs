//! How far a pod has come in being stopped, and the facts that its drain goes by.

use super::{Context, Entry};
use idlefirst_core::drain::containers::{Containers, Obstacle, PodFacts};
use idlefirst_core::drain::deadline::{Deadline, Grant, drain_timeout};
use idlefirst_core::drain::node_end;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::wire::{Deletion, Outcome};
use idlefirst_core::status::publish;
use idlefirst_core::work::{Activity, Sample, State};
use std::time::Duration;

#[derive(Default)]
pub struct Ending {
    pub containers: Containers,
    /// Since when the kubelet has been ending the whole pod.
    pub since: Option<Moment>,
    pub grant: Option<Grant>,
    /// None until a hook calls, or a worker is found finishing its jobs.
    pub drain: Option<Box<Drain>>,
    /// When the last survey was asked for, and when the last one that has answered was.
    pub surveys: (Moment, Moment),
    /// Why it is still there after its own grace. Each kind gets one Event.
    pub obstacle: Option<Obstacle>,
    /// Its result has been given, by this agent or an earlier one.
    pub is_judged: bool,
}

/// What has been heard and reported of one drain.
#[derive(Default)]
pub struct Drain {
    pub since: Moment,
    /// A live read showed no deletion. The watch will show any later one.
    pub is_undeleted: bool,
    pub live_read_at: Moment,
    /// The reasons of the Events that it has had. Each comes once.
    pub reported: Vec<&'static str>,
    /// How long it took, once it has ended.
    pub took: Option<Duration>,
}

impl Ending {
    pub fn resume(pod: &Pod, now: Moment) -> Self {
        let detail = publish::published(pod);
        // An agent that sees a pod finish publishes it as idle.
        let is_judged = pod.is_finished() && detail.as_ref().is_none_or(|detail| detail.state == State::Idle);
        Self {
            containers: Containers::resume(detail.map(|detail| detail.released).unwrap_or_default()),
            // The API server has dropped the milliseconds, and the app must not lose them.
            since: (pod.first_deletion().or(pod.active_deadline().filter(|at| *at <= now)))
                .map(|at| (at + Duration::from_secs(1)).min(now)),
            surveys: (now, now),
            is_judged,
            ..Self::default()
        }
    }
}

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
            return Sample {
                activity: managed.activity(&self.pod, &self.containers),
                taken_at: now,
                ..Sample::default()
            };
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
        act: impl FnOnce(&mut Containers, &PodFacts) -> T,
    ) -> Option<T> {
        let managed = self.managed.as_deref();
        let facts = PodFacts {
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
