//! What the webhooks share.

use std::sync::Arc;
use std::time::Duration;

use idlefirst_k8s::events::{Event, Events, ObjectReference};
use kube::Client;

use super::held::Held;
use super::review::Request;
use crate::bursts::Bursts;
use crate::cache::Caches;
use crate::metrics::Metrics;
use crate::recent::Recent;

pub struct Settings {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub max_drain_timeout: Duration,
    pub dry_run: bool,
}

pub struct Admission {
    pub settings: Settings,
    pub client: Client,
    pub caches: Arc<Caches>,
    pub bursts: Option<Arc<Bursts>>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub reported: Recent,
    pub held: Held,
}

impl Admission {
    /// A ReplicaSet repeats itself for each pod and a drain every few seconds, so the same Event is sent once.
    pub(super) fn report(&self, request: &Request, regarding: ObjectReference, event: Event) {
        if !request.review.dry_run && self.reported.is_new((&regarding.namespace, &regarding.name, &event.note)) {
            self.events.send(regarding, event);
        }
    }
}
