//! Every route.

use super::refusal::Refusal;
use super::{calls, reads, scale_down};
use crate::shared::Agent;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use std::sync::Arc;

const BODY_BYTES: usize = 16 * 1024;

pub fn router(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/v1/pods", get(reads::list))
        .route("/v1/pods/{namespace}/{name}", get(reads::one))
        .route("/v1/pods/{namespace}/{name}/drain", post(calls::drain))
        .route("/v1/pods/{namespace}/{name}/release", post(calls::release))
        .route("/v1/pods/{namespace}/{name}/report", post(calls::report))
        .route("/v1/pods/{namespace}/{name}/observe", post(calls::observe))
        .route("/v1/scale-down/{namespace}/{replica_set}", post(scale_down::prepare))
        .route("/v1/workloads", get(reads::workloads))
        .route("/v1/load/{namespace}", get(reads::load))
        .route("/readyz", get(async || "ok\n"))
        .route_layer(middleware::from_fn_with_state(agent.clone(), once_synced))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(reads::metrics))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "no such route: try /v1/pods".into()))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(agent)
}

/// An agent that has just started must never say "no such pod".
async fn once_synced(State(agent): State<Arc<Agent>>, request: Request, next: Next) -> Response {
    if agent.with(|index, _| index.is_synced()) {
        next.run(request).await
    } else {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent has not listed its pods yet".into()).into_response()
    }
}
