//! Which node should empty first. Each agent ranks its own node, and any two ranks compare.

use crate::objects::burst_record::usual_requests;
use crate::objects::keys;
use crate::objects::node::Node;
use crate::objects::pod::{Amounts, Pod};
use crate::objects::quantity::Quantity;
use crate::objects::time::Moment;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A change rewrites every pod of the node.
const CHANGE_EVERY: Duration = Duration::from_secs(60);
const FULLNESS_STEPS: u8 = 4;
/// How far past a step's edge the fullness must go, so that one pod coming and going changes nothing.
const FULLNESS_MARGIN: f64 = 0.1;
/// Ages step at 15 minutes, and then at each fourfold.
const FIRST_AGE_STEP: Duration = Duration::from_secs(15 * 60);
const AGE_STEPS: u8 = 8;
const HASHES: u16 = 2600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Leaving,
    /// Cluster Autoscaler's hint, which comes and goes.
    Candidate,
    Staying,
}

/// The fields are in order of weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRank {
    pub fate: Fate,
    pub autoscaled: bool,
    /// Quarters of the node that are requested.
    pub fullness: u8,
    pub age: u8,
    /// Of the name, so that nodes that are otherwise alike still empty one by one.
    pub hash: u16,
}

impl NodeRank {
    pub const COUNT: i32 = 3 * 2 * FULLNESS_STEPS as i32 * AGE_STEPS as i32 * HASHES as i32;

    /// Below `COUNT`. The lowest goes first.
    pub fn value(self) -> i32 {
        let digits = [
            (self.fate as i32, 3),
            (i32::from(!self.autoscaled), 2),
            (self.fullness.into(), FULLNESS_STEPS.into()),
            (self.age.into(), AGE_STEPS.into()),
            (self.hash.into(), HASHES.into()),
        ];
        digits.into_iter().fold(0, |value, (digit, base): (i32, i32)| value * base + digit.min(base - 1))
    }
}

/// The largest share of any resource that is requested by pods which would have to move. A node whose one GPU is in use
/// is full, however little CPU that pod asks for.
pub fn fullness<'a>(node: &Node, pods: impl Iterator<Item = &'a Pod> + Clone) -> f64 {
    let share = |of: &dyn Fn(&Amounts) -> Option<Quantity>| {
        let movable = pods.clone().filter(|pod| !pod.is_bound_to_node() && !pod.is_finished() && !pod.is_deleted());
        let of_containers = |pod: &Pod| -> f64 {
            pod.long_lived().filter_map(|own| of(&usual_requests(pod, own))).map(|request| request.0).sum()
        };
        let of_pod = |pod: &Pod| of(&pod.spec.resources.requests).map_or_else(|| of_containers(pod), |whole| whole.0);
        let requested: f64 = movable.map(of_pod).sum();
        of(&node.status.allocatable).filter(|room| room.0 > 0.0).map_or(0.0, |room| requested / room.0)
    };
    let extended = node.status.allocatable.extended.names().map(|name| share(&|amounts| amounts.extended.get(name)));
    extended.fold(share(&|amounts| amounts.cpu).max(share(&|amounts| amounts.memory)), f64::max)
}

fn fullness_step(fullness: f64) -> u8 {
    ((fullness * f64::from(FULLNESS_STEPS)) as u8).min(FULLNESS_STEPS - 1)
}

fn age_step(age: Duration) -> u8 {
    (0..AGE_STEPS - 1).take_while(|step| age >= FIRST_AGE_STEP * 4u32.pow((*step).into())).count() as u8
}

/// FNV-1a, which is the same in every release.
fn hash(name: &str) -> u16 {
    let hash = name.bytes().fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    (hash % u32::from(HASHES)) as u16
}

/// What the rank is derived from.
pub struct RankInputs<'a> {
    pub node: &'a Node,
    pub autoscaled_labels: &'a [String],
    pub fullness: f64,
    /// Some pod's cost holds the rank, so a change means writes.
    pub in_use: bool,
}

/// Keeps the rank steady.
#[derive(Clone, Debug, Default)]
pub struct RankTracker {
    rank: Option<NodeRank>,
    changed_at: Moment,
    /// Age is looked at only after a pod has come, so that a node at rest causes no write. Not after one has gone:
    /// the node that a scale-down is emptying would then pass for the oldest, and be spared.
    pod_arrived: bool,
}

impl RankTracker {
    /// Goes on from the rank that an earlier agent published.
    pub fn resume(rank: Option<NodeRank>, now: Moment) -> Self {
        Self { rank, changed_at: now, pod_arrived: false }
    }

    pub fn rank(&self) -> Option<NodeRank> {
        self.rank
    }

    pub fn note_pod_arrived(&mut self) {
        self.pod_arrived = true;
    }

    pub fn update(&mut self, inputs: &RankInputs, now: Moment) {
        let node = inputs.node;
        let fresh = NodeRank {
            fate: match node.has_taint(keys::AUTOSCALER_CANDIDATE_TAINT) {
                _ if node.is_leaving() => Fate::Leaving,
                true => Fate::Candidate,
                false => Fate::Staying,
            },
            autoscaled: inputs.autoscaled_labels.iter().any(|selector| node.has_label(selector)),
            fullness: fullness_step(inputs.fullness),
            age: age_step(now.since(node.metadata.creation_timestamp.unwrap_or(now))),
            hash: hash(&node.metadata.name),
        };
        let rank_in_use = if inputs.in_use { self.rank } else { None };
        let Some(old) = rank_in_use else {
            return *self = Self::resume(Some(fresh), now);
        };
        let leaving_changed = (old.fate == Fate::Leaving) != (fresh.fate == Fate::Leaving);
        if !leaving_changed && now.since(self.changed_at) < CHANGE_EVERY {
            return;
        }
        let near = fullness_step(inputs.fullness - FULLNESS_MARGIN)..=fullness_step(inputs.fullness + FULLNESS_MARGIN);
        let new = NodeRank {
            fullness: if near.contains(&old.fullness) { old.fullness } else { fresh.fullness },
            age: if std::mem::take(&mut self.pod_arrived) { fresh.age } else { old.age },
            ..fresh
        };
        if new != old {
            *self = Self::resume(Some(fresh), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;
    use serde_json::{Value, json};

    fn node(name: &str, labels: Value, spec: Value) -> Node {
        let metadata = json!({"name": name, "labels": labels, "creationTimestamp": at(0)});
        let status = json!({"allocatable": {"cpu": "2", "memory": "4Gi"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    fn plain() -> Node {
        node("a", json!({}), json!({}))
    }

    fn update(tracker: &mut RankTracker, node: &Node, fullness: f64, seconds: u64) -> NodeRank {
        let autoscaled_labels = [keys::KARPENTER_NODE_POOL.into(), "pool=spot".into()];
        tracker
            .update(&RankInputs { node, autoscaled_labels: &autoscaled_labels, fullness, in_use: true }, at(seconds));
        tracker.rank().unwrap()
    }

    fn first_rank(node: &Node, fullness: f64, seconds: u64) -> NodeRank {
        update(&mut RankTracker::default(), node, fullness, seconds)
    }

    #[test]
    fn leaving_outweighs_autoscaled_then_emptier_then_newer() {
        let year = 365 * 86_400;
        let hinted = json!({"taints": [{"key": keys::AUTOSCALER_CANDIDATE_TAINT}]});
        let order = [
            first_rank(&node("b", json!({}), json!({"unschedulable": true})), 1.0, year),
            first_rank(&node("c", json!({}), hinted), 1.0, year),
            first_rank(&node("d", json!({"pool": "spot"}), json!({})), 1.0, year),
            first_rank(&node("e", json!({"pool": "base"}), json!({})), 0.1, year),
            first_rank(&node("f", json!({}), json!({})), 0.6, 10),
            first_rank(&node("g", json!({}), json!({})), 0.6, 1000),
            first_rank(&node("h", json!({}), json!({})), 7.0, year),
        ]
        .map(NodeRank::value);
        assert!(order.is_sorted_by(|a, b| a < b), "{order:?}");
        assert!(order[0] >= 0 && order[6] < NodeRank::COUNT);
    }

    #[test]
    fn each_autoscalers_taint_shows_at_once_and_so_does_lifting_it() {
        for key in [keys::KARPENTER_TAINT, keys::KARPENTER_V1BETA1_TAINT, keys::AUTOSCALER_TAINT] {
            let mut tracker = RankTracker::default();
            update(&mut tracker, &plain(), 0.0, 0);
            let tainted = node("a", json!({}), json!({"taints": [{"key": key}]}));
            assert_eq!(update(&mut tracker, &tainted, 0.0, 1).fate, Fate::Leaving, "{key}");
            assert_eq!(update(&mut tracker, &plain(), 0.0, 2).fate, Fate::Staying, "{key}");
        }
    }

    #[test]
    fn wild_swings_change_the_rank_once_a_minute() {
        let mut tracker = RankTracker::default();
        let ranks: Vec<_> = (0..600).map(|s| update(&mut tracker, &plain(), (s / 7 % 2) as f64, s)).collect();
        let changes: Vec<_> = (1..600).filter(|s| ranks[*s] != ranks[s - 1]).collect();
        assert!(changes.len() > 3 && changes.is_sorted_by(|a, b| b - a >= 60), "{changes:?}");
    }

    #[test]
    fn a_pod_coming_and_going_at_a_steps_edge_changes_nothing() {
        let mut tracker = RankTracker::default();
        let first = update(&mut tracker, &plain(), 0.47, 0);
        for second in 1..600 {
            tracker.note_pod_arrived();
            assert_eq!(update(&mut tracker, &plain(), 0.47 + 0.1 * (second % 2) as f64, second), first);
        }
    }

    #[test]
    fn a_node_ages_only_when_a_pod_arrives() {
        let mut tracker = RankTracker::resume(Some(first_rank(&plain(), 0.0, 0)), at(0));
        assert_eq!(update(&mut tracker, &plain(), 0.0, 7200).age, 0);
        tracker.note_pod_arrived();
        assert_eq!(update(&mut tracker, &plain(), 0.0, 7201).age, 2);
    }

    #[test]
    fn fullness_is_the_scarcer_resource_and_leaves_out_pods_that_would_not_move() {
        let pod = |metadata: Value, requests: Value| -> Pod {
            let spec = json!({"containers": [{"resources": {"requests": requests}}]});
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
        };
        let pods = [
            pod(json!({}), json!({"cpu": "500m", "memory": "2Gi"})),
            pod(json!({"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}), json!({"cpu": "2"})),
            pod(json!({"deletionTimestamp": at(5)}), json!({"cpu": "2"})),
        ];
        assert_eq!(fullness(&plain(), pods.iter()), 0.5);
    }

    #[test]
    fn gpus_and_other_extended_resources_fill_a_node_too() {
        let allocatable = json!({
            "cpu": "10", "pods": "110", "ephemeral-storage": "1Gi", "nvidia.com/gpu": "4", "example.com/unplugged": "0",
            "hugepages-2Mi": "1Gi",
        });
        let node: Node = serde_json::from_value(json!({"status": {"allocatable": allocatable}})).unwrap();
        for (requests, expected) in [
            (json!({"cpu": "1", "nvidia.com/gpu": "3"}), 0.75),
            (json!({"cpu": "9", "nvidia.com/gpu": 1}), 0.9),
            (json!({"cpu": "1", "hugepages-2Mi": "512Mi"}), 0.5),
            (json!({"cpu": "1", "example.com/unplugged": "1", "ephemeral-storage": "1Gi"}), 0.1),
            (json!({"cpu": "1", "nvidia.com/gpu": "many"}), 0.1),
        ] {
            let spec = json!({"containers": [{"resources": {"requests": requests}}]});
            let pod: Pod = serde_json::from_value(json!({"spec": spec})).unwrap();
            assert_eq!(fullness(&node, [&pod].into_iter()), expected, "{requests}");
        }
    }

    #[test]
    fn a_request_of_the_whole_pod_stands_for_its_containers() {
        let requests = |cpu| json!({"requests": {"cpu": cpu}});
        let spec = json!({"resources": requests("1500m"), "containers": [{"resources": requests("100m")}]});
        let pod: Pod = serde_json::from_value(json!({"spec": spec})).unwrap();
        assert_eq!(fullness(&plain(), [&pod].into_iter()), 0.75);
    }
}
