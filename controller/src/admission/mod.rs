//! The webhooks' routes.

mod guard;
mod inject;
mod review;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use idlefirst_k8s::events::{Event, Events};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;

use crate::bursts::Bursts;
use crate::cache::Caches;
use crate::metrics::Metrics;
use crate::recent::Recent;
pub use review::Outcome;
use review::{Answer, Request};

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
}

#[derive(Clone, Copy)]
pub enum Webhook {
    /// The path says whether the API server saw the label on the namespace.
    Inject {
        namespace_is_labelled: bool,
    },
    Guard,
    Check,
}

impl Webhook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Inject { .. } => "inject",
            Self::Guard => "guard",
            Self::Check => "check",
        }
    }
}

pub fn routes(admission: Admission) -> Router {
    let admission = Arc::new(admission);
    let route = |webhook| {
        let admission = admission.clone();
        post(async move |body: Body| admission.handle(webhook, body).await)
    };
    Router::new()
        .route("/inject/namespace", route(Webhook::Inject { namespace_is_labelled: true }))
        .route("/inject/pod", route(Webhook::Inject { namespace_is_labelled: false }))
        .route("/guard", route(Webhook::Guard))
        .route("/check", route(Webhook::Check))
}

impl Admission {
    async fn handle(&self, webhook: Webhook, body: Body) -> Response {
        let started = Instant::now();
        let (outcome, response) = match Request::read(body).await {
            Ok(request) => {
                let answer = match webhook {
                    Webhook::Inject { namespace_is_labelled } => self.inject(&request, namespace_is_labelled).await,
                    Webhook::Guard => self.guard(&request),
                    Webhook::Check => Answer::refuse(crate::check::ANSWER.into()),
                };
                (answer.outcome, Json(answer.into_review(&request.uid)).into_response())
            }
            Err((status, why)) => {
                tracing::debug!(why, "refused a request");
                (Outcome::Invalid, (status, why + "\n").into_response())
            }
        };
        self.metrics.admission(webhook, outcome, started.elapsed());
        response
    }

    /// A ReplicaSet repeats itself for each pod and a drain every few seconds, so the same Event is sent once.
    fn report(&self, request: &Request, regarding: ObjectReference, event: Event) {
        if !request.dry_run && self.reported.is_new((&regarding.namespace, &regarding.name, &event.note)) {
            self.events.send(regarding, event);
        }
    }
}
