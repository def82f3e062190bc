//! What the API shows of one pod.

use super::managed::Managed;
use super::{Context, Entry, notices};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::step::Step;
use idlefirst_core::protocol::wire::{DrainStatus, Load, PodStatus, ReportReply};
use idlefirst_core::text::plain;
use idlefirst_core::work::{Coverage, State};

impl Entry {
    fn present(&self) -> Option<&Managed> {
        if self.gone { None } else { self.managed.as_deref() }
    }

    /// The live verdict. None, as for the next two, if the pod is not managed or is gone.
    pub fn state(&self) -> Option<State> {
        self.present().map(Managed::state)
    }

    pub fn status(&self, context: &Context) -> Option<PodStatus> {
        let (pod, managed) = (&self.pod, self.present()?);
        let (verdict, detail) = (managed.tracker.verdict(), managed.publisher.detail());
        let mut problems: Vec<_> = managed.policy.errors.iter().map(ToString::to_string).collect();
        problems.extend(notices::missing_hook(pod, &managed.policy));
        problems.extend(detail.into_iter().flat_map(|detail| &detail.left).map(|key| notices::left(pod, key)));
        problems
            .extend(self.writes.is_failing().then(|| "The last write to the pod failed: see the agent's log.".into()));
        problems.extend(managed.findings.never_idle());
        let burst = self.burst.as_ref().map(|burst| burst.status(pod));
        problems.extend(burst.as_ref().and_then(|burst| burst.refused.clone()));
        let (cpu_use_cores, cpu_demand_cores) = managed.demand.average().unzip();
        Some(PodStatus {
            namespace: pod.metadata.namespace.clone(),
            name: pod.metadata.name.clone(),
            uid: pod.metadata.uid.clone(),
            state: verdict.state,
            since: verdict.since,
            reason: managed.tracker.reason(),
            mode: managed.policy.mode,
            readings: managed.measurements.readings().clone(),
            coverage: Some(managed.coverage()),
            findings: managed.findings.clone(),
            published_state: pod.annotation(keys::STATE).and_then(State::from_name),
            cost: pod.annotation(keys::DELETION_COST).and_then(|cost| cost.parse().ok()),
            protected: self.is_protected(),
            protection: detail.and_then(|detail| detail.protection),
            hooked: pod.hook().is_some(),
            drain: self.ending.drain.as_ref().map(|drain| DrainStatus {
                since: drain.since,
                released: self.ending.containers.released(),
                deadline: self.deadline_at(context),
                waits_for: managed.policy.containers.first().and_then(|name| {
                    match self.ending.containers.drain_of(name)? {
                        (_, Step::Wait(reason)) => Some(plain(&reason.to_string(), 200)),
                        _ => None,
                    }
                }),
            }),
            lingers: self.ending.obstacle.as_ref().map(notices::lingers),
            problems,
            cpu_use_cores,
            cpu_demand_cores,
            burst,
        })
    }

    /// When its own shutdown begins at the latest. Before a drain only the node's end is known.
    fn deadline_at(&self, context: &Context) -> Option<Moment> {
        if self.ending.since.is_none() && self.ending.drain.is_none() {
            return self.node_deadline(context);
        }
        Some(self.drain_began(context.now) + self.deadline(context)?.after)
    }

    pub fn coverage(&self) -> Option<Coverage> {
        if self.pod.is_finished() { None } else { self.present().map(Managed::coverage) }
    }

    /// None also for a pod that is `unknown`: an HPA treats a missing value with caution, and a zero with none.
    pub fn load(&self) -> Option<Load> {
        let managed = self.present().filter(|managed| !self.pod.is_finished() && managed.state() != State::Unknown)?;
        Some(Load {
            uid: self.pod.metadata.uid.clone(),
            busy: managed.state() == State::Busy,
            in_flight: managed.measurements.readings().in_flight(),
            cpu_demand_cores: managed.demand.average().map(|(_, demand)| demand),
        })
    }

    pub fn report_reply(&self, context: &Context) -> ReportReply {
        let leader = self.pod.hook().and_then(|hook| self.ending.containers.drain_of(hook.measured.first()?));
        let mut reply = ReportReply {
            closes_gate: self.is_deleted() && leader.is_some_and(|(drain, _)| drain.closes_gate(context.now)),
            protected: self.is_protected(),
            deleted: self.is_deleted(),
            initializing: self.pod.is_initializing(),
            deadline: self.deadline_at(context),
            ..ReportReply::default()
        };
        if let Some(managed) = &self.managed {
            let holds_node = self.holds_node_since().is_some();
            // Before its first verdict is out, a new pod's status may not show its containers yet.
            let starting = managed.publisher.detail().is_none() && managed.policy.protects();
            let on_its_way = starting || (holds_node && self.writes.has_next());
            reply.protection_pending = on_its_way && !reply.protected && !context.config.dry_run;
            // Protection that is about to be dropped is none.
            reply.protected &= holds_node || !self.writes.has_next();
            reply.wants_gauge = managed.measurements.wants_relayed_gauge();
            reply.life = self.containers.life(&managed.policy.containers);
        }
        reply
    }
}
