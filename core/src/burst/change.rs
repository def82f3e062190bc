//! The writes that begin and end a burst.

use crate::objects::burst_record::BurstRecord;
use crate::objects::keys;
use crate::objects::pod::Pod;
use crate::objects::quantity::Millicores;
use serde_json::{Value, json};

/// One write to a pod. A burst takes four, in the order of these variants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Writes the record, so that the pod's own request is not lost.
    Note(BurstRecord),
    /// Raises the request.
    Raise(BurstRecord),
    /// Puts the pod's own request back.
    Lower(BurstRecord),
    /// Removes the record.
    Forget,
}

impl Change {
    /// Gives the next write that ends the pod's burst, or None if the pod has no record. A pod that is deleted or
    /// finished is not resized, and only loses its record.
    pub fn to_end(pod: &Pod) -> Option<Self> {
        pod.annotation(keys::BURST)?;
        if pod.is_deleted() || pod.is_finished() {
            return Some(Self::Forget);
        }
        Some(BurstRecord::in_force(pod).map_or(Self::Forget, Self::Lower))
    }

    /// Whether the write goes to the subresource `pods/resize`, and not to the pod itself.
    pub fn is_resize(&self) -> bool {
        matches!(self, Self::Raise(_) | Self::Lower(_))
    }

    /// Gives the write as a strategic merge patch. It names `resource_version`, so it fails if the pod has changed
    /// since it was read.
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
