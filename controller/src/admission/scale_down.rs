//! Holds a ReplicaSet's scale-down for a moment, while its pods' costs are brought up to date. It never refuses one.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Admission;
use super::review::{Answer, Request};
use crate::agents;
use crate::cache::within;
use crate::metrics::Outcome;

impl Admission {
    pub(super) async fn scale_down(&self, request: &Request) -> Answer {
        if request.review.kind.kind != "ReplicaSet" {
            return Answer::unexpected(request);
        }
        let (name, metadata) = (&request.review.name, &request.object["metadata"]);
        let hosts: BTreeSet<_> = within(&self.caches.pods.read(), &request.namespace)
            .filter_map(|(_, pod)| {
                pod.replica.as_ref().filter(|replica| replica.set == *name).map(|replica| replica.host)
            })
            .collect();
        let key = format!("{}/{name}/{}", request.namespace, metadata["generation"].as_u64().unwrap_or_default());
        let is_retry = self.held.lately(|held| held.contains_key(&key));
        if !(request.review.dry_run || self.settings.dry_run || hosts.is_empty() || is_retry) {
            agents::prepare_scale_down(&request.namespace, name, hosts).await;
            self.held.lately(|held| held.insert(key, Instant::now()));
        }
        Answer::allow(Outcome::Passed, Vec::new())
    }
}
