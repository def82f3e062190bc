//! The HTTP API, on loopback and the node's address.

mod calls;
mod reads;
mod server;

pub use server::{listen, serve};

use crate::Agent;
use crate::entry::Entry;
use crate::state::Context;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const BODY_BYTES: usize = 16 * 1024;

fn router(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/v1/pods", get(reads::list))
        .route("/v1/pods/{namespace}/{name}", get(reads::one))
        .route("/v1/pods/{namespace}/{name}/drain", post(calls::drain))
        .route("/v1/pods/{namespace}/{name}/release", post(calls::release))
        .route("/v1/pods/{namespace}/{name}/report", post(calls::report))
        .route("/v1/load/{namespace}", get(reads::load))
        .route("/readyz", get(async || "ok\n"))
        .route_layer(middleware::from_fn_with_state(agent.clone(), once_synced))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(reads::metrics))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "no such route: try /v1/pods".into()))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(agent)
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn no_such_pod() -> Self {
        Self(StatusCode::NOT_FOUND, "no such managed pod on this node".into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

/// An agent that has just started must never say "no such pod".
async fn once_synced(State(agent): State<Arc<Agent>>, request: Request, next: Next) -> Response {
    if agent.state().is_synced() {
        next.run(request).await
    } else {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent has not listed its pods yet".into()).into_response()
    }
}

/// Asks `answer` at each change of the pod, and a last time, with `true`, when `patience` has run out.
/// None if the pod goes, or if even then there is no answer.
async fn wait_on<T>(
    agent: &Arc<Agent>,
    uid: &str,
    patience: Duration,
    mut answer: impl FnMut(&mut Entry, bool, &Context) -> Option<T>,
) -> Option<T> {
    let deadline = Instant::now() + patience;
    let mut changes = agent.state().pods.get(uid)?.changed.subscribe();
    loop {
        let due = Instant::now() >= deadline;
        let answered = agent.state().with(uid, agent, |entry, context| answer(entry, due, context))?;
        if answered.is_some() || due {
            return answered;
        }
        // Time running out and the pod going both show at the next turn.
        let _ = timeout_at(deadline, changes.changed()).await;
    }
}
