//! Takes Cluster Autoscaler's cap on the grace period out of an eviction. `core::protection::guard` decides.
//!
//! The guard would refuse that eviction for as long as the pod has work, which for a busy worker is for good. With its
//! own grace the pod can drain. Cluster Autoscaler keeps a node whose pods outlast its cap, and takes it later.

use json_patch::jsonptr::PointerBuf;
use json_patch::{Patch, PatchOperation, RemoveOperation};

use super::Admission;
use super::guard::grace_of;
use super::review::{Answer, Request};
use crate::metrics::Outcome;

impl Admission {
    pub(super) fn keep_grace(&self, request: &Request) -> Answer {
        if !request.creates("policy", "Eviction") {
            return Answer::unexpected(request);
        }
        let pods = self.caches.pods.read();
        let guarded =
            pods.get(&(request.namespace.clone(), request.review.name.clone())).and_then(|pod| pod.guarded.as_ref());
        let keeps_grace = guarded.zip(grace_of(request)).is_some_and(|(pod, grace)| pod.keeps_grace(grace));
        if !keeps_grace || self.settings.dry_run {
            return Answer::allow(Outcome::Passed, Vec::new());
        }
        let path = PointerBuf::from_tokens(["deleteOptions", "gracePeriodSeconds"]);
        let warning =
            "the pod is working on a node that Cluster Autoscaler is removing, so it keeps its own grace period";
        Answer {
            patch: Patch(vec![PatchOperation::Remove(RemoveOperation { path })]),
            ..Answer::allow(Outcome::Passed, vec![warning.into()])
        }
    }
}
