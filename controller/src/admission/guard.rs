//! The eviction guard. `core::protection::guard` decides.

use std::time::Duration;

use idlefirst_k8s::events::Event;
use idlefirst_k8s::process::now;
use k8s_openapi::api::core::v1::ObjectReference;

use super::Admission;
use super::review::{Answer, Request};
use crate::metrics::Outcome;

/// The grace period that an eviction asks for in place of the pod's own.
pub(super) fn grace_of(request: &Request) -> Option<Duration> {
    let seconds = request.object["deleteOptions"]["gracePeriodSeconds"].as_i64()?;
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

impl Admission {
    /// Cluster Autoscaler sends `policy/v1beta1`, so any version is taken.
    pub(super) fn guard(&self, request: &Request) -> Answer {
        if !request.creates("policy", "Eviction") {
            return Answer::unexpected(request);
        }
        let (namespace, name) = (&request.namespace, &request.review.name);
        let options = &request.object["deleteOptions"];
        let pods = self.caches.pods.read();
        // An eviction meant for an earlier pod of this name must fail as the API server fails it.
        let is_meant = |uid: &str| options["preconditions"]["uid"].as_str().is_none_or(|meant| meant == uid);
        let refusal = pods.get(&(namespace.clone(), name.clone())).filter(|pod| is_meant(&pod.uid)).and_then(|pod| {
            Some((&pod.uid, pod.guarded.as_ref()?.refusal(namespace, name, grace_of(request), now())?))
        });
        let Some((uid, message)) = refusal else { return Answer::allow(Outcome::Passed, Vec::new()) };
        if self.settings.dry_run {
            return Answer::allow(Outcome::Refused, vec![format!("dry run: would refuse, because {message}")]);
        }
        if options["dryRun"].as_array().is_none_or(Vec::is_empty) {
            let pod = ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(namespace.clone()),
                name: Some(name.clone()),
                uid: Some(uid.clone()),
                ..ObjectReference::default()
            };
            self.report(request, pod, Event::normal("EvictionRefused", message.clone()));
        }
        Answer::refuse(message)
    }
}
