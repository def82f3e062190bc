//! Nodes empty out, and are held only while work runs.

mod busy_nodes;
mod cluster_autoscaler_model;
mod karpenter_model;
mod leaving;
mod other_writers;
mod packing;
mod pool;
mod protection;
mod real_autoscalers;

use idlefirst_tests::*;

fn is_released(pod: &Pod) -> bool {
    pod.annotation(DO_NOT_DISRUPT).is_none() && pod.annotation(SAFE_TO_EVICT).is_none()
}

#[track_caller]
fn start_protected_job(t: &Test, pod: &str) {
    t.start_job(pod, Job::sleep());
    t.wait_pod(pod, "is protected", Pod::is_protected);
}
