//! What a workload's own rollout allows, and the extra pod that stands in where it allows no pod to be missing.

use std::time::Duration;

use idlefirst_core::objects::pod::Pod;
use serde_json::{Value, json};

use super::template::{Wanted, Workload, WorkloadKind};

const DEFAULT_PROGRESS_DEADLINE_SECONDS: u64 = 600;

/// A ReplicaSet leaves alone a pod that another object controls, so the replicas stay as an HPA has set them.
pub fn is_extra(pod: &Pod) -> bool {
    pod.controller().is_some_and(|owner| matches!(owner.kind.as_str(), "Deployment" | "Rollout"))
}

/// A number or a percentage of the replicas, in hundredths of a pod.
fn hundredths(amount: &Value, default_percent: u64, replicas: usize) -> u64 {
    let percent = amount.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok()).unwrap_or(default_percent);
    amount.as_u64().map_or(percent.saturating_mul(replicas as u64), |pods| pods.saturating_mul(100))
}

impl Workload {
    /// Whether its own rollout would take a pod away before it has one more. A percentage is rounded down.
    pub fn may_lack_a_pod(&self) -> bool {
        let (strategy, replicas) = (&self.object["spec"]["strategy"], self.replicas());
        if self.kind == WorkloadKind::StatefulSet || strategy["type"] == "Recreate" {
            return true;
        }
        if let Some(blue_green) = strategy.get("blueGreen") {
            return hundredths(&blue_green["maxUnavailable"], 0, replicas) >= 100;
        }
        let limits = strategy.get("canary").unwrap_or(&strategy["rollingUpdate"]);
        hundredths(&limits["maxUnavailable"], 25, replicas) >= 100 || hundredths(&limits["maxSurge"], 25, replicas) == 0
    }

    pub fn min_ready(&self) -> Duration {
        Duration::from_secs(self.object["spec"]["minReadySeconds"].as_u64().unwrap_or(0))
    }

    /// How long a new pod may take to be ready.
    pub fn progress_deadline(&self) -> Duration {
        let seconds = self.object["spec"]["progressDeadlineSeconds"].as_u64();
        Duration::from_secs(seconds.unwrap_or(DEFAULT_PROGRESS_DEADLINE_SECONDS))
    }

    /// It has a replica's labels, so Services and budgets count it, and it goes if the workload is deleted.
    pub fn extra_pod(&self, wanted: &Wanted) -> Value {
        let (mut pod, metadata) = (self.new_pod(wanted), &self.object["metadata"]);
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": self.object["apiVersion"], "kind": self.kind.name(),
            "name": metadata["name"], "uid": metadata["uid"], "controller": true,
        }]);
        pod
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_may_be_missing_only_where_the_workloads_own_rollout_allows_it() {
        let rolling = |limits| json!({"type": "RollingUpdate", "rollingUpdate": limits});
        for (replicas, strategy, allowed) in [
            (3, rolling(json!({"maxUnavailable": "25%", "maxSurge": "25%"})), false),
            (4, rolling(json!({"maxUnavailable": "25%", "maxSurge": "25%"})), true),
            (9, rolling(json!({"maxUnavailable": 0, "maxSurge": 1})), false),
            (1, rolling(json!({"maxUnavailable": 1, "maxSurge": 1})), true),
            (2, rolling(json!({"maxUnavailable": "10%", "maxSurge": 0})), true),
            (1, json!({"type": "Recreate"}), true),
            (2, json!({"canary": {}}), false),
            (4, json!({"canary": {}}), true),
            (9, json!({"blueGreen": {}}), false),
            (9, json!({"blueGreen": {"maxUnavailable": 1}}), true),
        ] {
            let object = json!({"spec": {"replicas": replicas, "strategy": strategy}});
            let workload = Workload { kind: WorkloadKind::Deployment, object, replica_sets: Vec::new() };
            assert_eq!(workload.may_lack_a_pod(), allowed, "{replicas} with {strategy}");
        }
    }
}
