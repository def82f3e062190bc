//! What one agent has counted for one day, between two writes.

use super::counts::{Counts, WorkloadKey};
use crate::objects::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Of pods, and of workloads. It bounds the memory of an agent that cannot write.
const MOST: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    /// One life of one agent.
    pub writer: String,
    /// It rises from each of the writer's batches to the next.
    pub number: u64,
    /// The first moment that it covers, which gives its date.
    pub since: Moment,
    pub workloads: BTreeMap<WorkloadKey, Counts>,
    /// By `pod_id`. These stay apart from the sums, since an earlier agent may have told of the same pod.
    pub pods: BTreeMap<String, PodNews>,
}

/// A pod has been deleted, or has ended, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodNews {
    pub workload: WorkloadKey,
    pub deleted_while_busy: bool,
    /// None until it has ended.
    pub result: Option<Counts>,
}

/// The last 12 characters of a UID are random, and tell a day's pods apart in a third of the room.
pub fn pod_id(uid: &str) -> String {
    uid[uid.ceil_char_boundary(uid.len().saturating_sub(12))..].into()
}

impl Batch {
    pub(super) fn add(&mut self, workload: &WorkloadKey, counts: &Counts) {
        let has_room = self.workloads.len() < MOST || self.workloads.contains_key(workload);
        self.workloads.entry(if has_room { workload.clone() } else { workload.others() }).or_default().add(counts);
    }

    pub(super) fn add_pod(&mut self, id: String, news: PodNews) {
        if self.pods.len() < MOST || self.pods.contains_key(&id) {
            self.pods.insert(id, news);
        } else if let Some(result) = news.result {
            self.add(&news.workload, &Counts { deleted_while_busy: news.deleted_while_busy.into(), ..result });
        }
    }
}
