//! The writes that begin and end a burst.

use crate::objects::burst_record::BurstRecord;
use crate::objects::keys;
use crate::objects::pod::Pod;
use crate::objects::quantity::Millicores;
use serde_json::{Value, json};

/// One write to a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Note(BurstRecord),
    Raise(BurstRecord),
    Lower(BurstRecord),
    Forget,
}

impl Change {
    /// The next write on the way back to the pod's own request.
    pub fn to_end(pod: &Pod) -> Option<Self> {
        pod.annotation(keys::BURST)?;
        let goes_on = !pod.is_deleted() && !pod.is_finished();
        Some(BurstRecord::in_force(pod).filter(|_| goes_on).map_or(Self::Forget, Self::Lower))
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
