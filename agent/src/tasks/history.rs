//! Adds what the agent has counted to the history in the cluster.

use crate::shared::Agent;
use idlefirst_core::history::slots::{self, Place};
use idlefirst_core::history::{Batch, Date, Round};
use idlefirst_core::objects::keys;
use idlefirst_core::text::plain;
use idlefirst_k8s::client::timed;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, sleep_until, timeout};

/// Half of the agent's grace period.
const LAST_WRITES_WITHIN: Duration = Duration::from_secs(5);
/// A rollout stops many agents at once, and their writes conflict.
const LONGEST_PAUSE_MS: u64 = 400;

enum Failure {
    Conflict,
    Other(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::Conflict,
            kube::Error::Api(status) => Self::Other(status.message),
            other => Self::Other(other.to_string()),
        }
    }
}

pub async fn run(agent: Arc<Agent>, namespace: String) {
    let maps = Api::namespaced(agent.client.clone(), &namespace);
    loop {
        sleep_until(agent.next_second()).await;
        if agent.with(|index, now| index.is_history_due(now)) {
            write_round(&agent, &maps).await;
        }
    }
}

/// Writes all that is unsaved, when the agent stops.
pub async fn finish(agent: &Agent) {
    let Some(namespace) = &agent.config.namespace else { return };
    let maps = Api::namespaced(agent.client.clone(), namespace);
    let write_all = async {
        while agent.with(|index, _| index.tallies.unsaved.batches().next().is_some()) {
            match write_round(agent, &maps).await {
                Round::Written => {}
                Round::Conflict => sleep(Duration::from_millis(fastrand::u64(..LONGEST_PAUSE_MS))).await,
                Round::Failed => return,
            }
        }
    };
    if timeout(LAST_WRITES_WITHIN, write_all).await.is_err() {
        tracing::warn!("stopping before all of the history is written");
    }
}

async fn write_round(agent: &Agent, maps: &Api<ConfigMap>) -> Round {
    let (mut round, mut failure) = (Round::Written, None);
    // One day that cannot be written must not keep the others back.
    for batch in agent.with(|index, now| index.tallies.unsaved.seal(now)) {
        match write(agent, maps, &batch).await {
            Ok(()) => agent.with(|index, _| index.tallies.unsaved.note_stored(&batch)),
            Err(Failure::Conflict) => round = Round::Conflict,
            Err(Failure::Other(why)) => failure = Some(plain(&why, 500)),
        }
    }
    if failure.is_some() {
        round = Round::Failed;
    }
    agent.with(|index, now| {
        if let (None, Some(error)) = (&index.tallies.failure, &failure) {
            tracing::warn!(error, "cannot write the history, and keeps the counts until it can");
        }
        index.tallies.failure = failure;
        index.tallies.unsaved.note_round(round, now, fastrand::f64());
    });
    round
}

async fn write(agent: &Agent, maps: &Api<ConfigMap>, batch: &Batch) -> Result<(), Failure> {
    let names = slots::names(Date::of(batch.since));
    let mut found = [timed(maps.get_opt(&names[0])).await?, timed(maps.get_opt(&names[1])).await?];
    let data = found.each_mut().map(|map| map.as_mut().and_then(|map| map.data.take()).unwrap_or_default());
    let (slot, day) = match slots::place(batch, data.each_ref().map(slots::read)) {
        Place::Write(slot, day) => (slot, day),
        Place::Taken => return Ok(()),
        Place::Nowhere => {
            return Err(Failure::Other(format!("neither of the ConfigMaps {} can be used", names.join(" and "))));
        }
    };
    let map = match found[slot].take() {
        Some(map) => map,
        None => create(maps, &names[slot]).await?,
    };
    agent.with(|index, _| index.tallies.unsaved.note_writers(day.writers()));
    // The version makes the write fail if another agent has written since the read.
    let patch = json!({
        "metadata": {"resourceVersion": map.metadata.resource_version},
        "data": {slots::DATA_KEY: day.into_text()},
    });
    let by = PatchParams { field_manager: Some(keys::FIELD_MANAGER.into()), ..PatchParams::default() };
    timed(maps.patch_metadata(&names[slot], &by, &Patch::Merge(patch))).await?;
    Ok(())
}

/// RBAC can limit a creation to a name only if it is an apply. An apply would replace another agent's data, so this has none.
async fn create(maps: &Api<ConfigMap>, name: &str) -> Result<ConfigMap, Failure> {
    let labels = json!({"app.kubernetes.io/name": "idlefirst", "app.kubernetes.io/component": "history"});
    let empty = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}});
    let map = timed(maps.patch(name, &PatchParams::apply(keys::FIELD_MANAGER), &Patch::Apply(empty))).await?;
    if map.data.is_some() { Err(Failure::Conflict) } else { Ok(map) }
}
