//! Remembers a pod's own CPU request while a burst has raised it.

use super::keys;
use super::pod::{Amounts, Container, Pod};
use super::quantity::{Millicores, Quantity};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// The `status.idlefirst.io/burst` annotation. It is written before the request is raised, and removed after the
/// request is back, so whoever finds it can finish either change. Later releases only add fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BurstRecord {
    #[serde(rename = "v")]
    version: u32,
    pub container: String,
    #[serde(with = "cpu")]
    pub from: Millicores,
    #[serde(with = "cpu")]
    pub to: Millicores,
    /// Whether this pod has itself been under load. It is false in a pod that was only admitted at the burst request.
    /// Such a pod must not keep its workload bursting, or each new pod would prolong the burst.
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

impl BurstRecord {
    pub fn new(container: String, from: Millicores, to: Millicores) -> Self {
        Self { version: VERSION, container, from, to, loaded: false }
    }

    /// Reads the pod's record. Gives None if the annotation is absent or garbled.
    pub fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.annotation(keys::BURST)?).ok().filter(|record: &Self| record.from < record.to)
    }

    /// Gives the record only if the pod's request is raised right now. If the request is neither `from` nor `to`,
    /// someone else has resized the pod, and their request must stay.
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
    let requests = container.resources.requests.clone();
    let record = BurstRecord::in_force(pod).filter(|record| record.container == container.name);
    Amounts { cpu: record.map(|record| Quantity(record.from.cores())).or(requests.cpu), ..requests }
}
