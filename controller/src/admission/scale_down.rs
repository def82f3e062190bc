//! Holds a ReplicaSet's scale-down for a moment, while its pods' costs are brought up to date. It never refuses one.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Admission;
use super::review::{Answer, Request};
use crate::agents;
use crate::cache::within;
use crate::metrics::Outcome;

impl Admission {
    /// The object is the ReplicaSet, or its Scale if an HPA or `kubectl scale` acts on a bare one.
    pub(super) async fn scale_down(&self, request: &Request) -> Answer {
        if request.review.resource.resource != "replicasets" {
            return Answer::unexpected(request);
        }
        let (namespace, name, object) = (&request.namespace, &request.review.name, &request.object);
        let hosts: BTreeSet<_> = within(&self.caches.pods.read(), namespace)
            .filter(|(_, pod)| !pod.deleted)
            .filter_map(|(_, pod)| pod.member.as_ref())
            .filter(|member| member.replica_set.as_ref() == Some(name))
            .map(|member| member.host)
            .collect();
        if request.review.dry_run || self.settings.dry_run || hosts.is_empty() {
            return Answer::allow(Outcome::Passed, Vec::new());
        }
        // A Scale has no generation, so there the count alone tells one scale-down from the next.
        let key = format!("{namespace}/{name}/{}/{}", object["metadata"]["generation"], object["spec"]["replicas"]);
        if let Some(hold) = self.held.begin(key, Instant::now()) {
            agents::prepare_scale_down(namespace, name, hosts, hold.lasts).await;
        }
        Answer::allow(Outcome::Passed, Vec::new())
    }
}
