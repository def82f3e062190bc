//! Sends Events in the background, so that a slow or failed Event never delays or fails its caller.

use crate::client::timed;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::text::plain;
pub use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{self, EventType, Recorder, Reporter};
use std::time::Duration;
use tokio::sync::mpsc;

/// The API server refuses an Event whose note is longer than this.
const NOTE_BYTES: usize = 1024;
/// The object's name is cut to this length. kube names an Event after its object and adds a suffix, and the API server
/// refuses a name of over 253 bytes.
const NAME_BYTES: usize = 236;
const QUEUED: usize = 512;
/// The seconds to wait before each try. Together they outlast a restart of the API server.
const TRIES: [u64; 4] = [0, 1, 5, 25];

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    /// The reason is one word in CamelCase, such as `WorkCut`.
    pub reason: &'static str,
    pub note: String,
}

impl Event {
    pub fn normal(reason: &'static str, note: String) -> Self {
        Self { warning: false, reason, note }
    }

    pub fn warning(reason: &'static str, note: String) -> Self {
        Self { warning: true, reason, note }
    }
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
    /// Starts the task that sends the Events. `reporter` names the program, and `instance` names its node or pod.
    pub fn start(client: kube::Client, reporter: &'static str, instance: &str) -> Self {
        let (sender, mut queue) = mpsc::channel::<(ObjectReference, Event)>(QUEUED);
        let reporter = Reporter { controller: reporter.into(), instance: Some(plain(instance, 128)) };
        tokio::spawn(async move {
            while let Some((regarding, event)) = queue.recv().await {
                if let Err(error) = record(&client, &reporter, regarding, &event).await {
                    tracing::warn!(reason = event.reason, %error, "could not record an Event");
                }
            }
        });
        Self(sender)
    }

    /// Queues the Event, and logs it. Nothing here filters out repeats, so the caller must not send the same Event
    /// twice.
    pub fn send(&self, regarding: ObjectReference, mut event: Event) {
        event.note = plain(&event.note, NOTE_BYTES);
        let (namespace, name) = (regarding.namespace.as_deref(), regarding.name.as_deref());
        tracing::info!(namespace, name, reason = event.reason, note = event.note, "event");
        if self.0.try_send((regarding, event)).is_err() {
            tracing::warn!("dropped an Event: too many are waiting");
        }
    }
}

async fn record(
    client: &kube::Client,
    reporter: &Reporter,
    mut regarding: ObjectReference,
    event: &Event,
) -> kube::Result<()> {
    // A pod that is being created may have only its `generateName`. That ends in a dash, which would make the Event's
    // name invalid.
    regarding.name =
        regarding.name.map(|name| name[..name.floor_char_boundary(NAME_BYTES)].trim_end_matches(['-', '.']).into());
    let event = events::Event {
        type_: if event.warning { EventType::Warning } else { EventType::Normal },
        reason: event.reason.into(),
        action: event.reason.into(),
        note: Some(event.note.clone()),
        secondary: None,
    };
    // Each Event gets a new recorder. A recorder that was kept would count a second Event with the same reason as a
    // repeat of the first, and drop its note.
    let recorder = Recorder::new(client.clone(), reporter.clone());
    let mut result = Ok(());
    for wait in TRIES {
        tokio::time::sleep(Duration::from_secs(wait)).await;
        result = timed(recorder.publish(&event, &regarding)).await;
        match &result {
            Err(kube::Error::Api(status)) if status.code < 500 && status.code != 429 => break,
            Err(_) => {}
            Ok(()) => break,
        }
    }
    result
}
