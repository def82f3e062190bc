//! The webhooks' routes.

mod guard;
mod held;
mod inject;
mod keep_grace;
mod review;
mod scale_down;
mod state;

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};

use crate::metrics::{Outcome, Webhook};
use review::{Answer, Request};
pub use state::{Admission, Settings};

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
        .route("/keep-grace", route(Webhook::KeepGrace))
        .route("/scale-down", route(Webhook::ScaleDown))
        .route("/check", route(Webhook::Check))
}

impl Admission {
    async fn handle(&self, webhook: Webhook, body: Body) -> Response {
        let started = Instant::now();
        let (outcome, response) = match Request::read(body).await {
            Ok(request) => {
                let answer = match webhook {
                    Webhook::Check => Answer::refuse(crate::check::ANSWER.into()),
                    _ if self.caches.is_paused() => Answer::allow(Outcome::Passed, Vec::new()),
                    Webhook::Inject { namespace_is_labelled } => self.inject(&request, namespace_is_labelled).await,
                    Webhook::Guard => self.guard(&request),
                    Webhook::KeepGrace => self.keep_grace(&request),
                    Webhook::ScaleDown => self.scale_down(&request).await,
                };
                (answer.outcome, Json(answer.into_review(&request)).into_response())
            }
            Err((status, why)) => {
                tracing::debug!(why, "refused a request");
                (Outcome::Invalid, (status, why + "\n").into_response())
            }
        };
        self.metrics.admission(webhook, outcome, started.elapsed());
        response
    }
}
