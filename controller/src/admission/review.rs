//! The AdmissionReview, in and out.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use http_body_util::BodyExt;
use idlefirst_core::text::plain;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

const API_VERSION: &str = "admission.k8s.io/v1";
/// The API server takes no request above 3 MiB.
const MOST_BYTES: usize = 4 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server may cut a longer warning.
const WARNING_BYTES: usize = 256;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default)]
    pub operation: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub object: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub group: String,
    pub kind: String,
}

impl Request {
    /// The error is the HTTP answer to what is no review at all.
    pub async fn read(body: Body) -> Result<Self, (StatusCode, String)> {
        let bytes = match tokio::time::timeout(READ_TIMEOUT, collect(body)).await {
            Ok(Ok(Some(bytes))) => bytes,
            Ok(Ok(None)) => {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("the limit of a review is {MOST_BYTES} bytes")));
            }
            Ok(Err(_)) | Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, "the review did not arrive whole".into())),
        };
        Self::parse(&bytes)
            .map_err(|why| (StatusCode::BAD_REQUEST, plain(&format!("not an AdmissionReview: {why}"), 300)))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Review {
            api_version: String,
            request: Request,
        }
        let Review { api_version, mut request } = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        // A third of a new pod, which injection would copy and compare for nothing.
        if let Some(Value::Object(metadata)) = request.object.get_mut("metadata") {
            metadata.shift_remove("managedFields");
        }
        // It goes into the path of our own calls.
        let is_name =
            |text: &str| text.len() < 64 && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if api_version != API_VERSION {
            return Err(format!("its apiVersion is not {API_VERSION}"));
        }
        if is_name(&request.namespace) { Ok(request) } else { Err("its namespace is not a valid name".into()) }
    }

    pub fn creates(&self, group: &str, kind: &str) -> bool {
        (&*self.operation, &*self.kind.group, &*self.kind.kind) == ("CREATE", group, kind) && !self.namespace.is_empty()
    }
}

/// None if it is too large. The rest is still read and dropped, or the caller would see a reset and not the answer.
async fn collect(mut body: Body) -> Result<Option<Vec<u8>>, axum::Error> {
    let mut kept = Some(Vec::new());
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        kept = kept.filter(|bytes| bytes.len() + data.len() <= MOST_BYTES);
        if let Some(bytes) = &mut kept {
            bytes.extend_from_slice(&data);
        }
    }
    Ok(kept)
}

/// How a request ended. In a dry run of the chart, how it would have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Injected,
    /// Nothing to inject, or no reason to refuse.
    Passed,
    /// A pod that should have the hook was admitted without.
    Failed,
    Refused,
    /// Not a request for this webhook.
    Invalid,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Injected => "injected",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Invalid => "invalid",
        }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub patch: json_patch::Patch,
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

impl Answer {
    pub fn allow(outcome: Outcome, warnings: Vec<String>) -> Self {
        Self { outcome, patch: json_patch::Patch::default(), refusal: None, warnings }
    }

    pub fn refuse(message: String) -> Self {
        Self { refusal: Some(message), ..Self::allow(Outcome::Refused, Vec::new()) }
    }

    pub fn unexpected(request: &Request) -> Self {
        let Request { operation, kind: Kind { kind, .. }, .. } = request;
        Self::allow(
            Outcome::Invalid,
            vec![format!("this webhook does not handle {operation} of {kind}, and let it pass")],
        )
    }

    pub fn into_review(self, uid: &str) -> Value {
        let mut response = json!({"uid": uid, "allowed": self.refusal.is_none()});
        if let Some(message) = self.refusal {
            // Drains and autoscalers try again after a 429, and give up after any other code.
            response["status"] = json!({"code": 429, "reason": "TooManyRequests", "message": message});
        }
        if !self.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(ByteString(self.patch.to_string().into_bytes()));
        }
        if !self.warnings.is_empty() {
            let line = |warning: &String| plain(&format!("idlefirst: {warning}"), WARNING_BYTES);
            response["warnings"] = self.warnings.iter().map(line).collect();
        }
        let mut review = json!({"apiVersion": API_VERSION, "kind": "AdmissionReview"});
        review["response"] = response;
        review
    }
}
