//! The injection webhook. It never refuses a pod.

use std::sync::Arc;
use std::time::Duration;

use idlefirst_inject::{Defaults, Options, Outcome as Injected, inject};
use idlefirst_k8s::events::Event;
use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use kube::Api;
use serde_json::Value;

use super::Admission;
use super::review::{Answer, Request};
use crate::cache::defaults_of;
use crate::metrics::Outcome;

/// Marks the API server's copy of a static pod, which says nothing of what the kubelet runs.
const MIRROR: &str = "kubernetes.io/config.mirror";
/// Well within the webhook's own timeout.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

impl Admission {
    pub(super) async fn inject(&self, request: &Request, namespace_is_labelled: bool) -> Answer {
        let pod = &request.object;
        if !request.creates("", "Pod") {
            return Answer::unexpected(request);
        }
        if !pod["metadata"]["annotations"][MIRROR].is_null() {
            return Answer::allow(Outcome::Passed, Vec::new());
        }
        let defaults = self.defaults(&request.namespace, namespace_is_labelled).await;
        let options = Options {
            pull_secrets: &self.settings.pull_secrets,
            max_drain_timeout: self.settings.max_drain_timeout,
            namespace: defaults.as_deref(),
            limit_ranges: &self.caches.limit_ranges(&request.namespace),
            keep_parts: true,
            ..Options::new(&self.settings.image)
        };
        let mut injection = match inject(pod, &options) {
            Ok(injection) => injection,
            Err(error) => return self.failed(request, &error.to_string()),
        };
        let warnings: Vec<_> = injection.errors.iter().map(ToString::to_string).chain(injection.notes).collect();
        // The caller of a workload's pod is its controller, which shows warnings to nobody.
        if let Some(owner) = owner(request)
            && !warnings.is_empty()
        {
            self.report(request, owner, Event::warning("SettingNotApplied", warnings.join("; ")));
        }
        let outcome = match injection.outcome {
            Injected::Hooked => Outcome::Injected,
            Injected::Batch => Outcome::Passed,
            Injected::Unmanaged if namespace_is_labelled && defaults.is_none() => {
                return self.failed(request, "its namespace could not be read");
            }
            Injected::Unmanaged | Injected::Windows => return Answer::allow(Outcome::Passed, warnings),
        };
        let burst = self.bursts.as_ref().map(|bursts| bursts.admit(&request.namespace, &mut injection.pod));
        if let (Some(Err(note)), Some(owner)) = (burst, owner(request)) {
            self.report(request, owner, Event::warning("BurstRefused", note));
        }
        let answer = Answer::allow(outcome, warnings);
        if self.settings.dry_run { answer } else { Answer { patch: json_patch::diff(pod, &injection.pod), ..answer } }
    }

    /// A namespace is often made or labelled a moment before its first pod, sooner than the watch tells of it.
    async fn defaults(&self, namespace: &str, is_labelled: bool) -> Option<Arc<Defaults>> {
        let cached = self.caches.defaults(namespace);
        let says_labelled = |defaults: &Defaults| defaults.mode.as_deref().is_some_and(|mode| mode != "off");
        if cached.as_deref().is_some_and(|cached| says_labelled(cached) == is_labelled) {
            return cached;
        }
        let namespaces = Api::<Namespace>::all(self.client.clone());
        match tokio::time::timeout(LOOKUP_TIMEOUT, namespaces.get(namespace)).await {
            Ok(Ok(live)) => Some(defaults_of(&live)),
            _ if is_labelled => None,
            _ => cached,
        }
    }

    fn failed(&self, request: &Request, why: &str) -> Answer {
        let note = format!("the pod was admitted unchanged, because it cannot be injected: {why}");
        if let Some(regarding) = owner(request).or_else(|| unborn_pod(request)) {
            self.report(request, regarding, Event::warning("InjectionFailed", note));
        }
        Answer::allow(Outcome::Failed, vec![format!("not injected: {why}")])
    }
}

fn reference(request: &Request, api_version: &Value, kind: &Value, identity: &Value) -> Option<ObjectReference> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty() && text.len() < 256).map(str::to_owned);
    Some(ObjectReference {
        api_version: text(api_version),
        kind: text(kind),
        namespace: Some(request.namespace.clone()),
        name: Some(text(&identity["name"]).or_else(|| text(&identity["generateName"]))?),
        uid: text(&identity["uid"]),
        ..ObjectReference::default()
    })
}

fn owner(request: &Request) -> Option<ObjectReference> {
    let owner =
        request.object["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)?;
    reference(request, &owner["apiVersion"], &owner["kind"], owner)
}

/// It has no UID yet, and may have only the start of a name.
fn unborn_pod(request: &Request) -> Option<ObjectReference> {
    reference(request, &"v1".into(), &"Pod".into(), &request.object["metadata"])
}
