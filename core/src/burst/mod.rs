//! Bursts: a loaded pod's CPU request is raised in place, so that the scheduler and the autoscaler see the load.

mod keeper;
mod target;
#[cfg(test)]
mod tests;
mod workload;

pub use keeper::{Failure, Keeper, Rules, Situation, Step};
pub use target::{Refusal, target};
pub use workload::{Part, Scaler, Workload, quota_has_room, quota_left, targets_cpu_utilization};

use crate::keys;
use crate::pod::{Amounts, Container, Pod};
use crate::quantity::{Millicores, Quantity};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const VERSION: u32 = 1;

/// The `status.idlefirst.io/burst` annotation. It is written before the request is raised, and removed after the
/// request is back, so whoever finds it can finish either change. Later releases only add fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "v")]
    version: u32,
    pub container: String,
    #[serde(with = "cpu")]
    pub from: Millicores,
    #[serde(with = "cpu")]
    pub to: Millicores,
    /// False in a pod that was only admitted at the burst request. It must not keep its workload bursting.
    #[serde(default)]
    pub loaded: bool,
}

mod cpu {
    use super::{Deserialize, Millicores, Quantity};

    pub fn serialize<S: serde::Serializer>(amount: &Millicores, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(amount)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Millicores, D::Error> {
        Quantity::deserialize(deserializer).map(Quantity::millicores)
    }
}

impl Record {
    /// None if it is absent or garbled.
    pub fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.annotation(keys::BURST)?).ok().filter(|record: &Self| record.from < record.to)
    }

    /// The record of a pod whose request is raised. A request that is neither of the two is someone else's doing.
    pub fn in_force(pod: &Pod) -> Option<Self> {
        Self::of(pod).filter(|record| record.request_in(pod) == Some(record.to))
    }

    fn request_in(&self, pod: &Pod) -> Option<Millicores> {
        let container = pod.spec.containers.iter().find(|container| container.name == self.container)?;
        container.resources.requests.cpu.map(Quantity::millicores)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// A container's requests as they are outside a burst.
pub fn usual_requests(pod: &Pod, container: &Container) -> Amounts {
    let requests = container.resources.requests;
    let record = Record::in_force(pod).filter(|record| record.container == container.name);
    record.map_or(requests, |record| Amounts { cpu: Some(Quantity(record.from.cores())), ..requests })
}

/// One write to a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Note(Record),
    Raise(Record),
    Lower(Record),
    Forget,
}

impl Change {
    /// The next write on the way back to the pod's own request.
    pub fn to_end(pod: &Pod) -> Option<Self> {
        pod.annotation(keys::BURST)?;
        let goes_on = !pod.is_deleted() && !pod.is_finished();
        Some(Record::in_force(pod).filter(|_| goes_on).map_or(Self::Forget, Self::Lower))
    }

    /// Whether it goes to `pods/resize`.
    pub fn is_resize(&self) -> bool {
        matches!(self, Self::Raise(_) | Self::Lower(_))
    }

    /// A strategic merge patch, which holds only for this version of the pod.
    pub fn patch(&self, resource_version: &str) -> Value {
        let annotate = |value: Value| json!({"metadata": {"annotations": {keys::BURST: value}}});
        let resize = |name: &str, cpu: Millicores| json!({"spec": {"containers": [{"name": name, "resources": {"requests": {"cpu": cpu.to_string()}}}]}});
        let mut patch = match self {
            Self::Note(record) => annotate(record.text().into()),
            Self::Raise(record) => resize(&record.container, record.to),
            Self::Lower(record) => resize(&record.container, record.from),
            Self::Forget => annotate(Value::Null),
        };
        patch["metadata"]["resourceVersion"] = resource_version.into();
        patch
    }
}
