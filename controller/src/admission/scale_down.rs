//! Holds a ReplicaSet's scale-down for a moment, while its pods' costs are brought up to date. It never refuses one.

use std::collections::BTreeSet;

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
        let name = &request.review.name;
        let hosts: BTreeSet<_> = within(&self.caches.pods.read(), &request.namespace)
            .filter_map(|(_, pod)| {
                pod.replica.as_ref().filter(|replica| replica.set == *name).map(|replica| replica.host)
            })
            .collect();
        if !request.review.dry_run && !self.settings.dry_run {
            agents::prepare_scale_down(&request.namespace, name, hosts).await;
        }
        Answer::allow(Outcome::Passed, Vec::new())
    }
}
