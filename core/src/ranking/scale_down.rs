//! The order in which Kubernetes' own controllers delete pods when they scale down.

use crate::objects::keys;
use crate::objects::pod::{ContainerStatus, Phase, Pod};
use crate::objects::time::Moment;
use std::cmp::Reverse;
use std::collections::HashMap;

/// How a kind of controller chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chooser {
    /// Unscheduled, not running, not Ready, lower in cost, beside more siblings, Ready for less time, restarted more, newer.
    ReplicaSet,
    /// As a ReplicaSet, but blind to cost and siblings.
    Job,
    /// The highest ordinal.
    StatefulSet,
}

impl Chooser {
    /// None where nothing scales the pod down in a known order.
    pub fn of(pod: &Pod) -> Option<Self> {
        let owner = pod.controller()?;
        match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("apps/v1", "ReplicaSet") | ("v1", "ReplicationController") => Some(Self::ReplicaSet),
            ("apps/v1", "StatefulSet") => Some(Self::StatefulSet),
            ("batch/v1", "Job") => Some(Self::Job),
            _ => None,
        }
    }
}

/// Whether its controller counts it as a replica.
pub fn is_active(pod: &Pod) -> bool {
    !pod.is_deleted() && !pod.is_finished()
}

/// The cost on the pod, whoever set it.
pub fn deletion_cost(pod: &Pod) -> Option<i32> {
    pod.annotation(keys::DELETION_COST)?.parse().ok()
}

/// Sorts one controller's active pods, first to go first. `related` are all of the workload's pods, those of a
/// Deployment's other ReplicaSets included.
pub fn sort(chooser: Chooser, pods: &mut [&Pod], related: &[&Pod], now: Moment) {
    if chooser == Chooser::StatefulSet {
        let ordinal = |pod: &Pod| pod.metadata.name.rsplit('-').next().and_then(|last| last.parse::<u64>().ok());
        return pods.sort_by_key(|pod| Reverse(ordinal(pod)));
    }
    let mut on_node: HashMap<&str, usize> = HashMap::new();
    for pod in related.iter().filter(|pod| is_active(pod)) {
        *on_node.entry(&pod.spec.node_name).or_default() += 1;
    }
    // A ReplicaSet compares ages by their order of magnitude in nanoseconds, and a Job exactly.
    let age = |since: Moment| match chooser {
        Chooser::ReplicaSet => now.since(since).as_nanos().checked_ilog2().map(u128::from),
        _ => Some(now.since(since).as_nanos()),
    };
    let standing = |pod: &Pod| {
        let phase = [Phase::Pending, Phase::Unknown].iter().take_while(|phase| **phase != pod.status.phase).count();
        let ranked = (chooser == Chooser::ReplicaSet)
            .then(|| (deletion_cost(pod).unwrap_or(0), Reverse(on_node.get(pod.spec.node_name.as_str()).copied())));
        let ready = pod.status.ready_since;
        (!pod.spec.node_name.is_empty(), phase, ready.is_some(), ranked, ready.map(age))
    };
    pods.sort_by_cached_key(|pod| (standing(pod), &pod.metadata.uid));
    // Pods that became Ready at different times of one magnitude go by UID, whatever their restarts.
    for tied in pods.chunk_by_mut(|a, b| standing(a) == standing(b)) {
        if tied.iter().all(|pod| pod.status.ready_since == tied[0].status.ready_since) {
            tied.sort_by_cached_key(|pod| (Reverse(restarts(pod)), pod.metadata.creation_timestamp.map(age)));
        }
    }
}

/// The most of any regular container, then of any native sidecar.
fn restarts(pod: &Pod) -> (u32, u32) {
    let is_sidecar = |status: &&ContainerStatus| {
        pod.spec.init_containers.iter().any(|init| init.name == status.name && init.is_native_sidecar())
    };
    let regular = pod.status.container_statuses.iter().map(|status| status.restarts).max();
    let sidecars = pod.status.init_container_statuses.iter().filter(is_sidecar).map(|status| status.restarts).max();
    (regular.unwrap_or(0), sidecars.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;
    use serde_json::{Value, json};

    const NOW: u64 = 10_000;

    /// Running and Ready for 1000 s, alone on its node, but for the `edits` at their JSON pointers.
    fn pod(name: &str, edits: &[(&str, Value)]) -> Pod {
        let mut pod = json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": at(0), "annotations": {}},
            "spec": {"nodeName": name},
            "status": {"phase": "Running", "containerStatuses": [{"restartCount": 0}],
                       "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(NOW - 1000)}]},
        });
        edits.iter().for_each(|(pointer, value)| *pod.pointer_mut(pointer).unwrap() = value.clone());
        serde_json::from_value(pod).unwrap()
    }

    fn cost(cost: &str) -> (&'static str, Value) {
        ("/metadata/annotations", json!({keys::DELETION_COST: cost}))
    }

    fn ready_for(seconds: u64) -> (&'static str, Value) {
        ("/status/conditions/0/lastTransitionTime", json!(at(NOW - seconds)))
    }

    fn order(chooser: Chooser, pods: &[Pod]) -> String {
        let related: Vec<_> = pods.iter().rev().collect();
        let mut sorted = related.clone();
        sort(chooser, &mut sorted, &related, at(NOW));
        sorted.iter().map(|pod| pod.metadata.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_of_a_replica_sets_rules_outweighs_the_next() {
        let pods = [
            pod("l", &[("/spec/nodeName", json!("")), cost("90")]),
            pod("k", &[("/status/phase", json!("Pending")), cost("80")]),
            pod("j", &[("/status/phase", json!("Unknown")), cost("70")]),
            pod("i", &[("/status/conditions/0/status", json!("False")), cost("60")]),
            pod("h", &[cost("-5")]),
            pod("f", &[("/spec/nodeName", json!("shared"))]),
            pod("g", &[("/spec/nodeName", json!("shared"))]),
            pod("e", &[ready_for(10)]),
            pod("d", &[("/status/containerStatuses/0/restartCount", json!(2))]),
            pod("c", &[("/metadata/creationTimestamp", json!(at(NOW - 1001)))]),
            pod("b", &[]),
            pod("a", &[cost("1")]),
        ];
        assert_eq!(order(Chooser::ReplicaSet, &pods), "l k j i h f g e d c b a");
    }

    #[test]
    fn ages_of_one_magnitude_go_by_uid_in_a_replica_set_and_exactly_in_a_job() {
        let pods = [pod("a", &[ready_for(1000)]), pod("b", &[ready_for(900)])];
        assert_eq!([Chooser::ReplicaSet, Chooser::Job].map(|chooser| order(chooser, &pods)), ["a b", "b a"]);
    }

    #[test]
    fn jobs_and_stateful_sets_ignore_the_cost() {
        let pods = [pod("w-10", &[cost("9"), ready_for(5)]), pod("w-9", &[cost("-9")])];
        let orders = [Chooser::ReplicaSet, Chooser::Job, Chooser::StatefulSet].map(|chooser| order(chooser, &pods));
        assert_eq!(orders, ["w-9 w-10", "w-10 w-9", "w-10 w-9"]);
    }

    #[test]
    fn a_time_that_cannot_be_read_spoils_no_pod() {
        let odd = pod("a", &[("/status/conditions/0/lastTransitionTime", json!("1901-01-01T00:00:00Z"))]);
        assert_eq!(odd.status.ready_since, Some(Moment::default()));
    }
}
