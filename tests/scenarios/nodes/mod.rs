//! Nodes empty out, and are held only while work runs.

mod cluster_autoscaler_model;
mod karpenter_model;
mod leaving;
mod other_writers;
mod packing;
mod pool;
mod protection;
mod writes;

use std::time::SystemTime;

use idlefirst_tests::*;

/// When the agent's writes to a pod were seen: each is a version whose published keys differ from the last one's.
fn writes_since(history: &History, pod: &str, since: SystemTime) -> Vec<SystemTime> {
    let keys = [STATE, DETAIL, COST, DO_NOT_DISRUPT, SAFE_TO_EVICT];
    let differ = |pair: &&[Change]| keys.iter().any(|key| pair[0].pod.annotation(key) != pair[1].pod.annotation(key));
    history.of(pod).windows(2).filter(differ).map(|pair| pair[1].at).filter(|at| *at >= since).collect()
}

fn is_released(pod: &Pod) -> bool {
    pod.annotation(DO_NOT_DISRUPT).is_none() && pod.annotation(SAFE_TO_EVICT).is_none()
}

#[track_caller]
fn start_protected_job(t: &Test, pod: &str) {
    t.start_job(pod, Job::sleep());
    t.wait_pod(pod, "is protected", Pod::is_protected);
}
