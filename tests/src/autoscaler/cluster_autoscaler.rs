//! A model of Cluster Autoscaler with one node group. Names in backticks are those of kubernetes/autoscaler.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use kube::ResourceExt;
use serde_json::json;

use super::view::{Room, cpu_request, deletion_deadline, grace_seconds, is_daemon, place, spec};
use super::{Cloud, Machine, Model, View};
use crate::{Pod, PodExt, SAFE_TO_EVICT, millis, secs};

const fn scaled(seconds: u64) -> Duration {
    millis(seconds * 1000 / ClusterAutoscaler::SPEEDUP)
}

const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
const DAEMON_EVICTION: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
/// `--scan-interval`, which is also `DefaultEvictionRetryTime`.
const SCAN: Duration = scaled(10);
/// `--scale-down-delay-after-add`.
const AFTER_ADD: Duration = scaled(600);
/// `--unremovable-node-recheck-timeout`.
const RECHECK: Duration = scaled(300);
/// `--node-delete-delay-after-taint`.
const AFTER_TAINT: Duration = scaled(5);
/// `--max-pod-eviction-time`.
const EVICTION_TIME: Duration = scaled(120);
/// `DefaultPodEvictionHeadroom`, which is also `PodLongTerminatingExtraThreshold`.
const HEADROOM: Duration = scaled(30);

#[derive(Default)]
pub struct ClusterAutoscaler {
    last_scan: Option<Instant>,
    nodes: BTreeMap<String, Standing>,
}

/// Each has held since the moment that it carries.
enum Standing {
    Unneeded(Instant),
    Unremovable(Instant),
    Tainted(Instant),
    /// With the UIDs of the pods whose eviction has been accepted.
    Evicting(Instant, Vec<String>),
    Evicted(Instant),
}

impl ClusterAutoscaler {
    pub const SPEEDUP: u64 = 60;
    pub const TAINT: &str = "ToBeDeletedByClusterAutoscaler";
    /// `--scale-down-unneeded-time`.
    pub const UNNEEDED: Duration = scaled(600);
    /// `--max-graceful-termination-sec`.
    pub const MAX_GRACE: Duration = scaled(600);

    /// `Planner.categorizeNodes`, with `UpdateSoftDeletionTaints`.
    fn categorize(&mut self, cloud: &Cloud, view: &View) {
        let mut rooms = cloud.rooms(view);
        for Machine { name, .. } in cloud.staying() {
            let was = self.nodes.remove(&name);
            let was_unneeded = matches!(was, Some(Standing::Unneeded(_)));
            let requested: i64 = view.pods_on(&name).filter(|pod| !is_long_terminating(pod)).map(cpu_request).sum();
            let standing = match was {
                Some(Standing::Unremovable(since)) if since.elapsed() < RECHECK => was,
                // `isNodeBelowUtilizationThreshold`.
                _ if requested * 2 >= cloud.pool.cpu.into() => None,
                _ if !simulate_removal(view, &name, &mut rooms) => Some(Standing::Unremovable(Instant::now())),
                Some(Standing::Unneeded(_)) => was,
                _ => Some(Standing::Unneeded(Instant::now())),
            };
            let is_unneeded = matches!(standing, Some(Standing::Unneeded(_)));
            if is_unneeded != was_unneeded {
                cloud.taint(&name, CANDIDATE_TAINT, is_unneeded.then_some("PreferNoSchedule"));
            }
            self.nodes.extend(standing.map(|standing| (name, standing)));
        }
    }

    /// `Actuator.StartDeletion`. `CropNodes` lets one node drain at a time, beside the empty ones.
    fn start_deletions(&mut self, cloud: &mut Cloud, view: &View) {
        let needs_drain = |node: &str| to_move(view, node).next().is_some();
        for Machine { name, .. } in cloud.staying() {
            let is_ripe =
                matches!(self.nodes.get(&name), Some(Standing::Unneeded(at)) if at.elapsed() >= Self::UNNEEDED);
            let one_drains = cloud.alive().any(|machine| machine.leaving.is_some() && needs_drain(&machine.name));
            if is_ripe && !(one_drains && needs_drain(&name)) {
                mark(cloud, &name, true);
                self.nodes.insert(name, Standing::Tainted(Instant::now()));
            }
        }
    }
}

impl Model for ClusterAutoscaler {
    /// `StaticAutoscaler.RunOnce`.
    fn step(&mut self, cloud: &mut Cloud, view: &View) {
        if self.last_scan.is_some_and(|last| last.elapsed() < SCAN) {
            return;
        }
        self.last_scan = Some(Instant::now());
        cloud.provide(view, view.unschedulable());
        for node in cloud.alive().filter(|m| m.leaving.is_some()).map(|m| m.name.clone()).collect::<Vec<_>>() {
            let next = self.nodes.remove(&node).and_then(|standing| go_on_deleting(cloud, view, &node, standing));
            self.nodes.extend(next.map(|standing| (node, standing)));
        }
        self.categorize(cloud, view);
        // Counted from the node's start, since booting is not sped up.
        let is_recent = |machine: &Machine| machine.ready.is_none_or(|at| at.elapsed().unwrap_or_default() < AFTER_ADD);
        if !cloud.machines.iter().any(is_recent) {
            self.start_deletions(cloud, view);
        }
    }
}

fn go_on_deleting(cloud: &mut Cloud, view: &View, node: &str, standing: Standing) -> Option<Standing> {
    let now = Instant::now();
    let failure = match standing {
        Standing::Tainted(since) if since.elapsed() < AFTER_TAINT => return Some(standing),
        // `deleteNodesAsync` calls `GetPodsToMove` once more after the taint.
        Standing::Tainted(_) if to_move(view, node).any(|pod| blocks(view, pod)) => "a pod blocks it",
        Standing::Tainted(_) => {
            // `podsToEvict`: DaemonSets' pods go with the rest, whatever they tolerate, and are not waited for.
            let daemons =
                view.pods_on(node).filter(|pod| is_daemon(pod) && pod.annotation(DAEMON_EVICTION) != Some("false"));
            for pod in daemons.filter(|_| to_move(view, node).next().is_some()) {
                evict(cloud, pod);
            }
            return go_on_deleting(cloud, view, node, Standing::Evicting(now, vec![]));
        }
        // `initiateEviction`: terminating pods are evicted too, and any refusal is retried.
        Standing::Evicting(since, mut accepted) => {
            let mut refused = false;
            for (pod, uid) in to_move(view, node).filter_map(|pod| Some((pod, pod.uid()?))) {
                match accepted.contains(&uid) || evict(cloud, pod) {
                    true => accepted.push(uid),
                    false => refused = true,
                }
            }
            match refused {
                false => return Some(Standing::Evicted(now)),
                true if since.elapsed() < EVICTION_TIME => return Some(Standing::Evicting(since, accepted)),
                true => "an eviction was refused",
            }
        }
        // `waitPodsToDisappear`.
        Standing::Evicted(_) if to_move(view, node).next().is_none() => {
            cloud.remove(node);
            return None;
        }
        Standing::Evicted(since) if since.elapsed() > ClusterAutoscaler::MAX_GRACE + HEADROOM => {
            "a pod outlasted the cap"
        }
        _ => return Some(standing),
    };
    // `AbortNodeDeletion`.
    cloud.note(node, &format!("kept, since {failure}"));
    mark(cloud, node, false);
    Some(Standing::Unremovable(now))
}

/// `MarkToBeDeleted` and `CleanToBeDeleted`.
fn mark(cloud: &mut Cloud, node: &str, leaving: bool) {
    cloud.taint(node, ClusterAutoscaler::TAINT, leaving.then_some("NoSchedule"));
    cloud.cordon(node, leaving);
    cloud.machine(node).leaving = leaving.then(SystemTime::now);
    if leaving {
        cloud.note(node, "tainted");
    } else {
        cloud.taint(node, CANDIDATE_TAINT, None);
    }
}

/// `Evictor.evictPod`: the old API version, and a capped grace.
fn evict(cloud: &mut Cloud, pod: &Pod) -> bool {
    let grace = grace_seconds(pod).min(ClusterAutoscaler::MAX_GRACE.as_secs());
    cloud.evict(pod, "policy/v1beta1", json!({"gracePeriodSeconds": grace}))
}

/// `SimulateNodeRemoval`. If the node can go, its pods are booked into the other rooms and its own is closed.
fn simulate_removal(view: &View, node: &str, rooms: &mut Vec<Room>) -> bool {
    let mut rest: Vec<_> = rooms.iter().filter(|room| room.node != node).cloned().collect();
    let removable = !to_move(view, node).any(|pod| blocks(view, pod))
        && view.movable_on(node).all(|pod| place(&mut rest, pod).is_some());
    if removable {
        *rooms = rest;
    }
    removable
}

/// `GetPodsToMove`.
fn to_move<'a>(view: &'a View, node: &'a str) -> impl Iterator<Item = &'a Pod> {
    view.pods_on(node).filter(|pod| !is_daemon(pod) && !is_long_terminating(pod))
}

/// `IsPodLongTerminating`. Until then a terminating pod blocks as any other does.
fn is_long_terminating(pod: &Pod) -> bool {
    deletion_deadline(pod).is_some_and(|end| SystemTime::now() > end + secs(grace_seconds(pod)) + HEADROOM)
}

/// `rules.Default`: `safetoevict`, then `notsafetoevict`, `replicated`, `localstorage` and `pdb`.
fn blocks(view: &View, pod: &Pod) -> bool {
    let has_local_storage = spec(pod).volumes.iter().flatten().any(|volume| {
        volume.host_path.is_some()
            || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref() != Some("Memory"))
    });
    match pod.annotation(SAFE_TO_EVICT) {
        Some("true") => false,
        Some("false") => true,
        _ => pod.owner_references().is_empty() || has_local_storage || view.is_out_of_budget(pod),
    }
}
