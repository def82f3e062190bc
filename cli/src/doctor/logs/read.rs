//! Reads the latest lines of a few of a workload's pods, with the user's own rights.

use idlefirst_core::objects::pod::Pod;

use super::line::{Log, parse};
use crate::cluster::{Cluster, Failure};

const MOST_PODS: usize = 3;
const LINES_OF_EACH: u32 = 2000;

/// The oldest pods are read, since they have run the most jobs. One that cannot be read matters only if none can.
pub async fn read_logs(cluster: &Cluster, pods: &[Pod], containers: &[String]) -> Result<Vec<Log>, Failure> {
    let mut pods: Vec<_> = pods.iter().filter(|pod| pod.running().next().is_some()).collect();
    pods.sort_by_key(|pod| pod.metadata.creation_timestamp);
    let (mut logs, mut failed) = (Vec::new(), None);
    for pod in pods.into_iter().take(MOST_PODS) {
        for container in containers {
            match cluster.log(pod, container, LINES_OF_EACH).await {
                Ok(text) => logs.push(parse(&text)),
                Err(failure @ Failure::Forbidden(_)) => return Err(failure),
                Err(failure) => failed = Some(failure),
            }
        }
    }
    match failed {
        Some(failure) if logs.is_empty() => Err(failure),
        _ => Ok(logs),
    }
}
