//! Raises a loaded pod's CPU request, and puts it back. `core::burst` decides when.

use crate::index::{Done, Entry};
use crate::shared::Agent;
use futures::{StreamExt, stream};
use idlefirst_core::burst::{Failure, Refusal, Scaler, Step};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::text::plain;
use idlefirst_k8s::client::timed;
use kube::api::{ListParams, VersionMatch};
use kube::core::Request;
use serde::Deserialize;
use std::sync::Arc;
use tokio::sync::Notify;

const STEPS_AT_ONCE: usize = 4;

pub async fn run(agent: Arc<Agent>, wake: Arc<Notify>) {
    loop {
        wake.notified().await;
        let uids: Vec<String> = agent.with(|index, _| {
            index.entries().filter(|entry| entry.has_burst()).map(|entry| entry.pod.metadata.uid.clone()).collect()
        });
        stream::iter(uids).for_each_concurrent(STEPS_AT_ONCE, |uid| advance(&agent, uid)).await;
    }
}

/// Takes the steps of one pod's burst that are due now.
async fn advance(agent: &Agent, uid: String) {
    /// A raise takes three steps: reading the HPAs, writing the record, and the resize. Without this bound, a webhook
    /// that undoes one of the writes would cause an endless loop.
    const MOST_STEPS: usize = 3;
    for _ in 0..MOST_STEPS {
        let next = agent.with_pod(&uid, Entry::next_burst_step).flatten();
        let Some((pod, step)) = next else { return };
        let result = match &step {
            Step::ReadScalers(container) => misled_hpa(agent, &pod, container).await.map(Done::Read),
            Step::Write(change) => {
                idlefirst_k8s::burst::write(&agent.client, keys::FIELD_MANAGER, &pod.metadata, change)
                    .await
                    .map(|pod| Done::Written(pod.into()))
            }
        };
        let result = result.map_err(|error| {
            tracing::debug!(pod = pod.metadata.name, %error, "a step of a burst failed");
            classify(&error)
        });
        agent.with_pod(&uid, |entry, context| entry.note_burst_step(&step, result, context));
    }
}

/// Gives the name of an HPA that would take a raised request in this container for a fall in load.
async fn misled_hpa(agent: &Agent, pod: &Pod, container: &str) -> kube::Result<Option<String>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Hpa>,
    }
    #[derive(Deserialize)]
    struct Hpa {
        metadata: Name,
        spec: Scaler,
    }
    #[derive(Deserialize)]
    struct Name {
        name: String,
    }
    if pod.controller().is_none() {
        return Ok(None);
    }
    let path = format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers", pod.metadata.namespace);
    let from_cache = ListParams::default().at("0").matching(VersionMatch::NotOlderThan);
    let request = Request::new(path).list(&from_cache).map_err(kube::Error::BuildRequest)?;
    let list: List = timed(agent.client.request(request)).await?;
    Ok(list.items.into_iter().find(|hpa| hpa.spec.is_misled_by(pod, container)).map(|hpa| hpa.metadata.name))
}

fn classify(error: &kube::Error) -> Failure {
    let kube::Error::Api(status) = error else { return Failure::Passing };
    match status.code {
        // Both a pod that has gone and a cluster with no `pods/resize` give 404. The message names the pod in the first
        // case, and says "the requested resource" in the second.
        404 if status.message.contains("the requested resource") => Failure::Refused(Refusal::ClusterTooOld),
        409 => Failure::Stale,
        404 | 429 | 502..=504 => Failure::Passing,
        _ => Failure::Refused(Refusal::ByApiServer(plain(&status.message, 400))),
    }
}
