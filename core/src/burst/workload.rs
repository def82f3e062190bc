//! A burst as its whole workload sees it: siblings and HPAs.

use crate::objects::burst_record::BurstRecord;
use crate::objects::keys;
use crate::objects::pod::{PendingResize, Pod};
use crate::objects::time::Moment;
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

/// Cluster Autoscaler gives a node this long to come. After it, a pod that may fit at its own request stops waiting.
const LONGEST_PENDING: Duration = Duration::from_secs(15 * 60);

/// What a pod is a replica of, within its namespace. It stays the same through a rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Workload {
    kind: String,
    name: String,
}

impl Workload {
    /// None for a bare pod, and for one that is bound to its node: no other node can take that one's load.
    pub fn of(pod: &Pod) -> Option<Self> {
        pod.controller().filter(|_| !pod.is_bound_to_node())?;
        let (kind, name) = pod.workload();
        Some(Self { kind: kind.into(), name: name.into() })
    }

    /// The workload whose burst a pod may join at its admission. A webhook may be called twice, and a pod that names
    /// its node would be rejected there rather than wait.
    pub(super) fn of_new(pod: &Pod) -> Option<Self> {
        Self::of(pod).filter(|_| pod.annotation(keys::BURST).is_none() && pod.spec.node_name.is_empty())
    }

    /// `parts` are those of the namespace's pods.
    pub(super) fn is_bursting<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> bool {
        parts.into_iter().any(|part| matches!(part, Part::Loaded(own) if own == self))
    }
}

/// The part that a raised pod has in its workload's burst.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// It has been loaded, so its workload is bursting.
    Loaded(Workload),
    /// It was admitted at the burst request and has no node, so no agent can put its request back.
    Unscheduled { workload: Option<Workload>, gives_up_at: Moment },
}

impl Part {
    pub fn of(pod: &Pod) -> Option<Self> {
        let record = BurstRecord::of(pod).filter(|_| !pod.is_deleted() && !pod.is_finished())?;
        if pod.spec.node_name.is_empty() {
            let gives_up_at = pod.metadata.creation_timestamp? + LONGEST_PENDING;
            return Some(Self::Unscheduled { workload: Workload::of(pod), gives_up_at });
        }
        let stands =
            BurstRecord::in_force(pod).is_some() && pod.status.pending_resize != Some(PendingResize::Infeasible);
        Workload::of(pod).filter(|_| record.loaded && stands).map(Self::Loaded)
    }

    /// Whether it should have its own request again, since no node came in time or the burst is over.
    /// `parts` are those of the namespace's pods.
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
    /// Whether it would take a raised request in this container for a fall in load.
    pub fn is_misled_by(&self, pod: &Pod, container: &str) -> bool {
        let Workload { kind, name } = &self.scale_target_ref;
        let scales_it = Workload::of(pod).as_ref() == Some(&self.scale_target_ref)
            || pod.controller().is_some_and(|owner| owner.kind == *kind && owner.name == *name);
        scales_it && targets_cpu_utilization(&self.metrics, container)
    }
}

/// Of an HPA's `spec.metrics`. With none, it targets 80% of the CPU request.
pub fn targets_cpu_utilization(metrics: &[Value], container: &str) -> bool {
    let is_it = |source: &Value| source["name"] == "cpu" && source["target"]["type"] == "Utilization";
    let is_containers = |source: &Value| is_it(source) && source["container"] == container;
    metrics.is_empty()
        || metrics.iter().any(|metric| is_it(&metric["resource"]) || is_containers(&metric["containerResource"]))
}
