//! Brings a ReplicaSet's costs up to date before it chooses pods to delete. Anyone may ask: it only publishes the truth sooner.

use super::wait::wait_on;
use crate::index::Entry;
use crate::shared::Agent;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures::future::join_all;
use std::sync::Arc;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_millis(1500);

pub async fn prepare(
    State(agent): State<Arc<Agent>>,
    Path((namespace, replica_set)): Path<(String, String)>,
) -> StatusCode {
    let is_replica = |entry: &&Entry| {
        entry.pod.metadata.namespace == namespace
            && !entry.pod.is_deleted()
            && entry.pod.controller().is_some_and(|owner| owner.name == replica_set)
    };
    let uids: Vec<_> =
        agent.with(|index, _| index.entries().filter(is_replica).map(|entry| entry.pod.metadata.uid.clone()).collect());
    join_all(uids.iter().map(|uid| {
        agent.with_pod(uid, Entry::note_scale_down);
        wait_on(&agent, uid, PATIENCE, |entry, _, _| entry.is_ready_for_scale_down().then_some(()))
    }))
    .await;
    StatusCode::NO_CONTENT
}
