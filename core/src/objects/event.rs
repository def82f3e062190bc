//! An Event that the kubelet, Karpenter or a spot handler has recorded.

use super::pod::Metadata;
use super::time::Moment;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordedEvent {
    pub metadata: Metadata,
    pub reason: String,
    pub message: String,
    /// An Event that happens again is updated, so this is the time of the latest.
    pub last_timestamp: Option<Moment>,
    involved_object: InvolvedObject,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InvolvedObject {
    field_path: String,
}

impl RecordedEvent {
    /// The name of the container that it is about. The kubelet writes that as `spec.containers{name}`.
    pub fn container(&self) -> Option<&str> {
        self.involved_object.field_path.split_once('{')?.1.strip_suffix('}')
    }
}
