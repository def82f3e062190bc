//! The AdmissionReview, in and out.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::ensure;
use axum::body::Body;
use axum::http::StatusCode;
use http_body_util::BodyExt;
use idlefirst_core::text::plain;
use k8s_openapi::ByteString;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, META_API_VERSION_V1, Operation};
use kube::core::{ApiResource, DynamicObject, DynamicResourceScope, ObjectMeta, Resource, Status};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::metrics::Outcome;

/// The API server takes no request above 3 MiB.
const MOST_BYTES: usize = 4 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server may cut a longer warning.
const WARNING_BYTES: usize = 256;

/// The object under review, as plain JSON: a typed pod would drop the fields of a later Kubernetes, and writing it out
/// again would take most of a call's time.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Object {
    json: Value,
    /// Never read. kube asks for one.
    #[serde(skip)]
    meta: ObjectMeta,
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

pub struct Request {
    pub review: AdmissionRequest<Object>,
    pub namespace: String,
    pub object: Value,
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

    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let review: AdmissionReview<Object> = serde_json::from_slice(bytes)?;
        ensure!(review.types.api_version == META_API_VERSION_V1, "its apiVersion is not {META_API_VERSION_V1}");
        let mut review: AdmissionRequest<Object> = review.try_into()?;
        let mut object = review.object.take().map(|object| object.json).unwrap_or_default();
        // A third of a new pod, which injection would copy and compare for nothing.
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.shift_remove("managedFields");
        }
        // It goes into the path of our own calls.
        let namespace = review.namespace.take().unwrap_or_default();
        let is_name = namespace.len() < 64 && namespace.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        ensure!(is_name, "its namespace is not a valid name");
        Ok(Self { review, namespace, object })
    }

    pub fn creates(&self, group: &str, kind: &str) -> bool {
        let AdmissionRequest { operation, kind: own, .. } = &self.review;
        *operation == Operation::Create && own.group == group && own.kind == kind && !self.namespace.is_empty()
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
        let (operation, kind) = (format!("{:?}", request.review.operation).to_uppercase(), &request.review.kind.kind);
        Self::allow(
            Outcome::Invalid,
            vec![format!("this webhook does not handle {operation} of {kind}, and let it pass")],
        )
    }

    pub fn into_review(self, request: &Request) -> Value {
        let mut response = AdmissionResponse::from(&request.review);
        if let Some(message) = self.refusal {
            // Drains and autoscalers try again after a 429, and give up after any other code.
            response.allowed = false;
            response.result = Status::failure(&message, "TooManyRequests").with_code(429);
        }
        let line = |warning: &String| plain(&format!("idlefirst: {warning}"), WARNING_BYTES);
        response.warnings = (!self.warnings.is_empty()).then(|| self.warnings.iter().map(line).collect());
        let mut review = json!(response.into_review());
        // kube would write it as a list of numbers, which is three times as long as the base64 that the API asks for.
        if !self.patch.is_empty() {
            review["response"]["patch"] = json!(ByteString(self.patch.to_string().into()));
            review["response"]["patchType"] = "JSONPatch".into();
        }
        review
    }
}
