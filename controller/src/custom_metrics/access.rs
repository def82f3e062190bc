//! Whether the user that the aggregator names may read a metric. The API server decides.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use idlefirst_core::text::quoted;
use idlefirst_k8s::client::timed;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use percent_encoding::percent_decode_str;

use super::front_proxy::{FrontProxy, Published};
use super::refusal::Refusal;

pub(super) const GROUP: &str = "custom.metrics.k8s.io";
/// As other extension API servers do.
const REMEMBER_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 1024;

pub struct Access {
    client: Client,
    front_proxy: Arc<FrontProxy>,
    /// When each review, as JSON, was last allowed.
    allowed: Mutex<HashMap<String, Instant>>,
}

impl Access {
    pub fn new(client: Client, front_proxy: Arc<FrontProxy>) -> Self {
        Self { client, front_proxy, allowed: Mutex::default() }
    }

    pub(super) async fn check(
        &self,
        headers: &HeaderMap,
        namespace: &str,
        pod: &str,
        metric: &str,
    ) -> Result<(), Refusal> {
        let caller = self.front_proxy.published().ok().and_then(|published| caller(&published, headers));
        let mut spec = caller.ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "the request names no user".into()))?;
        spec.resource_attributes = Some(ResourceAttributes {
            verb: Some("get".into()),
            group: Some(GROUP.into()),
            version: Some("v1beta2".into()),
            namespace: Some(namespace.into()),
            resource: Some("pods".into()),
            name: Some(pod.into()),
            subresource: Some(metric.into()),
            ..ResourceAttributes::default()
        });
        let (key, user) = (serde_json::json!(spec).to_string(), quoted(spec.user.as_deref().unwrap_or_default()));
        if self.remembered().contains_key(&key) {
            return Ok(());
        }
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = timed(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await;
        let answer =
            answer.map_err(|error| Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("cannot authorize: {error}")))?;
        if !answer.status.is_some_and(|status| status.allowed) {
            let what = format!("pods/{metric} of {GROUP} in namespace {namespace}");
            return Err(Refusal(StatusCode::FORBIDDEN, format!("user {user} cannot get {what}")));
        }
        let mut allowed = self.remembered();
        if allowed.len() < MOST_REMEMBERED {
            allowed.insert(key, Instant::now());
        }
        Ok(())
    }

    fn remembered(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        let mut allowed = self.allowed.lock().unwrap_or_else(PoisonError::into_inner);
        allowed.retain(|_, at| at.elapsed() < REMEMBER_FOR);
        allowed
    }
}

fn caller(published: &Published, headers: &HeaderMap) -> Option<SubjectAccessReviewSpec> {
    let text = |value: &axum::http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let all =
        |names: &[String]| names.iter().flat_map(|name| headers.get_all(name.as_str())).map(text).collect::<Vec<_>>();
    let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, value) in headers {
        let key = published.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(&prefix.to_lowercase()));
        if let Some(key) = key {
            extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(text(value));
        }
    }
    Some(SubjectAccessReviewSpec {
        user: Some(all(&published.user_headers).into_iter().find(|user| !user.is_empty())?),
        groups: Some(all(&published.group_headers)),
        extra: Some(extra),
        ..SubjectAccessReviewSpec::default()
    })
}
