//! The few fields of a Node that idlefirst reads.

use crate::objects::keys;
use crate::objects::pod::{Amounts, Metadata};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Taint {
    pub key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub allocatable: Amounts,
    pub addresses: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(default)]
    message: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Address {
    pub address: String,
}

impl Node {
    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether the Node is Ready. It is not once its kubelet has stopped reporting.
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    /// Whether the kubelet is stopping every pod, because the machine is being turned off.
    pub fn is_shutting_down(&self) -> bool {
        self.status.conditions.iter().any(|own| own.r#type == "Ready" && own.message.contains("node is shutting down"))
    }

    /// Whether Karpenter has begun to remove the node. Its v1alpha5 API had no taint for that, and deleted the Node
    /// instead.
    pub fn is_disrupted(&self) -> bool {
        self.has_taint(keys::KARPENTER_TAINT)
            || self.has_taint(keys::KARPENTER_V1BETA1_TAINT)
            || (self.metadata.deletion_timestamp.is_some()
                && self.metadata.labels.contains_key(keys::KARPENTER_V1ALPHA5_PROVISIONER))
    }

    pub fn is_leaving(&self) -> bool {
        self.spec.unschedulable
            || self.metadata.deletion_timestamp.is_some()
            || self.is_disrupted()
            || self.has_taint(keys::AUTOSCALER_TAINT)
            || self.has_taint(keys::SPOT_TAINT)
    }

    /// Whether the Node has the label that `selector` gives, as `KEY` or `KEY=VALUE`.
    pub fn has_label(&self, selector: &str) -> bool {
        match selector.split_once('=') {
            Some((key, value)) => self.metadata.labels.get(key.trim()).is_some_and(|own| own == value.trim()),
            None => self.metadata.labels.contains_key(selector.trim()),
        }
    }
}
