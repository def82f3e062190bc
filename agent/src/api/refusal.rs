//! An error, as the API gives it.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn no_such_pod() -> Self {
        Self(StatusCode::NOT_FOUND, "no such managed pod on this node".into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}
