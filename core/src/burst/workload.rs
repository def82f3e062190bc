//! The parts of a burst that concern a whole workload: its other pods, and its HPAs.

use crate::objects::burst_record::BurstRecord;
use crate::objects::keys;
use crate::objects::pod::{PendingResize, Pod};
use crate::objects::time::Moment;
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

/// How long a raised pod waits for a node, which is as long as Cluster Autoscaler waits for one to come. After that the
/// pod gets its own request back, at which it may fit somewhere.
const LONGEST_PENDING: Duration = Duration::from_secs(15 * 60);

/// The workload that a pod is a replica of, within its namespace. It stays the same through a rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Workload {
    kind: String,
    name: String,
}

impl Workload {
    /// Gives None for a bare pod, which has no other replicas. Also gives None for a pod that is bound to its node,
    /// since no other node could take its load.
    pub fn of(pod: &Pod) -> Option<Self> {
        if pod.controller().is_none() || pod.is_bound_to_node() {
            return None;
        }
        let (kind, name) = pod.workload();
        Some(Self { kind: kind.into(), name: name.into() })
    }

    /// Gives the workload whose burst a new pod may join at its admission. A pod that has a record is left out, because
    /// the webhook can be called twice for one pod. So is a pod that names its node: if it did not fit there, the
    /// kubelet would reject it, and it would not wait for another node.
    pub(super) fn of_new(pod: &Pod) -> Option<Self> {
        if pod.annotation(keys::BURST).is_none() && pod.spec.node_name.is_empty() { Self::of(pod) } else { None }
    }

    /// Whether any pod of this workload has been raised under load. `parts` are the raised pods of the namespace.
    pub(super) fn is_bursting<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> bool {
        parts.into_iter().any(|part| matches!(part, Part::Loaded(own) if own == self))
    }
}

/// The part that a raised pod plays in its workload's burst.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// The pod has been under load, so its workload is bursting.
    Loaded(Workload),
    /// The pod was admitted at the burst request, and has no node yet. So it has no agent, and the controller must put
    /// its request back.
    Unscheduled { workload: Option<Workload>, gives_up_at: Moment },
}

impl Part {
    pub fn of(pod: &Pod) -> Option<Self> {
        if pod.is_deleted() || pod.is_finished() {
            return None;
        }
        let record = BurstRecord::of(pod)?;
        if pod.spec.node_name.is_empty() {
            let gives_up_at = pod.metadata.creation_timestamp? + LONGEST_PENDING;
            return Some(Self::Unscheduled { workload: Workload::of(pod), gives_up_at });
        }
        let stands =
            BurstRecord::in_force(pod).is_some() && pod.status.pending_resize != Some(PendingResize::Infeasible);
        if record.loaded && stands { Workload::of(pod).map(Self::Loaded) } else { None }
    }

    /// Whether a pod that has no node should get its own request back, because no node came in time or the burst is
    /// over. `parts` are the raised pods of the namespace.
    pub fn should_fall_back<'a>(&self, parts: impl IntoIterator<Item = &'a Part>, now: Moment) -> bool {
        match self {
            Self::Loaded(_) => false,
            Self::Unscheduled { workload, gives_up_at } => {
                now >= *gives_up_at || !workload.as_ref().is_some_and(|workload| workload.is_bursting(parts))
            }
        }
    }
}

/// The few fields of an `autoscaling/v2` HorizontalPodAutoscaler's spec that matter to a burst.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scaler {
    scale_target_ref: Workload,
    metrics: Vec<Value>,
}

impl Scaler {
    /// Whether this HPA would take a raised request in this container for a fall in load, and so scale the workload in.
    pub fn is_misled_by(&self, pod: &Pod, container: &str) -> bool {
        let Workload { kind, name } = &self.scale_target_ref;
        let scales_it = Workload::of(pod).as_ref() == Some(&self.scale_target_ref)
            || pod.controller().is_some_and(|owner| owner.kind == *kind && owner.name == *name);
        scales_it && targets_cpu_utilization(&self.metrics, container)
    }
}

/// Whether an HPA with these `spec.metrics` scales on the container's CPU utilization. An HPA with no metrics does: by
/// default it targets 80% of the CPU request.
pub fn targets_cpu_utilization(metrics: &[Value], container: &str) -> bool {
    let is_it = |source: &Value| source["name"] == "cpu" && source["target"]["type"] == "Utilization";
    let is_containers = |source: &Value| is_it(source) && source["container"] == container;
    metrics.is_empty()
        || metrics.iter().any(|metric| is_it(&metric["resource"]) || is_containers(&metric["containerResource"]))
}
