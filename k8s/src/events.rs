//! Sends Events in the background, so that no caller waits or fails for one.

use crate::client::timed;
use idlefirst_core::pod::Pod;
use idlefirst_core::text::plain;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::json;
use std::time::Duration;
use tokio::sync::mpsc;

/// The API server's limit on a note.
const NOTE_BYTES: usize = 1024;
const QUEUED: usize = 512;
/// The waits before each try. They outlast a restart of the API server.
const TRIES: [u64; 4] = [0, 1, 5, 25];

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    /// One word in CamelCase.
    pub reason: &'static str,
    pub note: String,
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<(ObjectReference, Event)>);

pub fn reference(pod: &Pod) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.metadata.namespace.clone()),
        name: Some(pod.metadata.name.clone()),
        uid: Some(pod.metadata.uid.clone()),
        ..ObjectReference::default()
    }
}

impl Events {
    /// `reporter` is the program, and `instance` its node or pod.
    pub fn start(client: kube::Client, reporter: &'static str, instance: &str) -> Self {
        let (sender, mut queue) = mpsc::channel::<(ObjectReference, Event)>(QUEUED);
        let instance = plain(instance, 128);
        tokio::spawn(async move {
            while let Some((regarding, event)) = queue.recv().await {
                if let Err(error) = create(&client, reporter, &instance, &regarding, &event).await {
                    tracing::warn!(reason = event.reason, %error, "could not record an Event");
                }
            }
        });
        Self(sender)
    }

    /// Logs it too. Callers see to it that they do not repeat themselves.
    pub fn send(&self, regarding: ObjectReference, mut event: Event) {
        event.note = plain(&event.note, NOTE_BYTES);
        let (namespace, name) = (regarding.namespace.as_deref(), regarding.name.as_deref());
        tracing::info!(namespace, name, reason = event.reason, note = event.note, "event");
        if self.0.try_send((regarding, event)).is_err() {
            tracing::warn!("dropped an Event: too many are waiting");
        }
    }
}

async fn create(
    client: &kube::Client,
    reporter: &str,
    instance: &str,
    regarding: &ObjectReference,
    event: &Event,
) -> anyhow::Result<()> {
    let body = serde_json::to_vec(&json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": "idlefirst-"},
        "eventTime": MicroTime(jiff::Timestamp::now()),
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "action": event.reason,
        "note": event.note,
        "regarding": regarding,
        "reportingController": reporter,
        "reportingInstance": instance,
    }))?;
    let namespace = regarding.namespace.as_deref().unwrap_or("default");
    let events = Request::new(format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"));
    let mut result = Ok(());
    for wait in TRIES {
        tokio::time::sleep(Duration::from_secs(wait)).await;
        result =
            timed(client.request::<IgnoredAny>(events.create(&PostParams::default(), body.clone())?)).await.map(drop);
        match &result {
            Err(kube::Error::Api(status)) if status.code < 500 && status.code != 429 => break,
            Err(_) => {}
            Ok(()) => break,
        }
    }
    Ok(result?)
}
