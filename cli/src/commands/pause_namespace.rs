//! `pause` and `resume` with `-n`. They set the namespace's caps to zero, and put its own back.

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use idlefirst_core::objects::keys::{CAPS, CAPS_BEFORE_PAUSE};
use idlefirst_k8s::events::{Event, ObjectReference};
use serde_json::{Value, json};

use super::change::Change;
use crate::cluster::{Cluster, Failure, Kind, reference_to};

async fn namespace(cluster: &Cluster) -> anyhow::Result<Value> {
    cluster.get(Kind::NAMESPACES, None, &cluster.namespace).await.map_err(|failure| match failure {
        Failure::NotFound(_) => anyhow!("no namespace {}: kubectl get namespaces lists them", cluster.namespace),
        other => other.into(),
    })
}

async fn annotate(
    cluster: &Cluster,
    change: &Change,
    seen: &Value,
    annotations: Value,
    event: Event,
) -> Result<(), Failure> {
    // With the version, a second pause at the same moment cannot save the zeros as the namespace's own caps.
    let patch =
        json!({"metadata": {"resourceVersion": seen["metadata"]["resourceVersion"], "annotations": annotations}});
    let writer = change.writer(cluster);
    writer.patch_in(Kind::NAMESPACES, None, &cluster.namespace, &patch).await?;
    let about = ObjectReference { namespace: Some(cluster.namespace.clone()), ..reference_to("Namespace", seen) };
    writer.record(about, event).await;
    Ok(())
}

pub async fn pause(
    cluster: &Cluster,
    change: &Change,
    consent: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<ExitCode> {
    let (seen, name) = (namespace(cluster).await?, &cluster.namespace);
    let (own, fields) = (&seen["metadata"]["annotations"], json!({"paused": true, "namespace": name}));
    if own[CAPS_BEFORE_PAUSE].is_string() {
        return change.done(&format!("idlefirst was paused in namespace {name} already"), fields);
    }
    consent.await?;
    let mut annotations = Value::from_iter(CAPS.map(|key| (key, "0s")));
    annotations[CAPS_BEFORE_PAUSE] = Value::from_iter(CAPS.map(|key| (key, own[key].clone()))).to_string().into();
    let note = "None of its pods is protected, and no drain waits.";
    annotate(cluster, change, &seen, annotations, Event::warning("Paused", note.into())).await?;
    change.done(&format!("idlefirst is paused in namespace {name}. {note}"), fields)
}

pub async fn resume(cluster: &Cluster, change: &Change) -> anyhow::Result<ExitCode> {
    let (seen, name) = (namespace(cluster).await?, &cluster.namespace);
    let fields = json!({"paused": false, "namespace": name});
    let Some(saved) = seen["metadata"]["annotations"][CAPS_BEFORE_PAUSE].as_str() else {
        ensure!(!cluster.presence().await?.is_paused(), "the whole cluster is paused: run this without -n");
        return change.done(&format!("idlefirst was not paused in namespace {name}"), fields);
    };
    let saved: Value = serde_json::from_str(saved).unwrap_or_default();
    let mut annotations = Value::from_iter(CAPS.map(|key| (key, saved[key].as_str())));
    annotations[CAPS_BEFORE_PAUSE] = Value::Null;
    let note = "Pods made during the pause have no time to drain: replace them when they are idle.";
    annotate(cluster, change, &seen, annotations, Event::normal("Resumed", note.into())).await?;
    change.done(&format!("idlefirst is resumed in namespace {name}. {note}"), fields)
}
