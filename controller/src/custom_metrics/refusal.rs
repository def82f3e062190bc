//! An error of the metrics API.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use idlefirst_core::text::plain;
use serde_json::json;

/// Answered as a Kubernetes Status, which kubectl and the HPA show.
pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": plain(&message, 600),
        });
        (code, Json(status)).into_response()
    }
}
