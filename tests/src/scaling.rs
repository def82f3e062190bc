//! HPAs, custom metrics and CPU requests.

use std::collections::BTreeMap;

use idlefirst_core::objects::quantity::Quantity;
use serde_json::{Value, json};

use crate::{Pod, Reply, Setup, Test, Workload, eventually};

pub const BURST: &str = "status.idlefirst.io/burst";
pub const CUSTOM_METRICS: &str = "/apis/custom.metrics.k8s.io/v1beta2";

impl Setup {
    /// HPAs look every 2 s rather than 15, and scale down after 6 s rather than 300.
    pub fn quick_hpas(self) -> Self {
        self.controller_flags(
            "--horizontal-pod-autoscaler-sync-period=2s --horizontal-pod-autoscaler-downscale-stabilization=6s",
        )
    }
}

/// An HPA's metric: CPU as a share of the request.
pub fn cpu_utilization(percent: u32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

pub fn cpu_average(amount: &str) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": amount}}})
}

pub fn pods_average(metric: &str, amount: &str) -> Value {
    json!({"type": "Pods", "pods": {"metric": {"name": metric}, "target": {"type": "AverageValue", "averageValue": amount}}})
}

/// The first container's, as the spec has it.
pub fn cpu_request(pod: &Pod) -> String {
    json!(pod.spec)["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap_or_default().into()
}

/// The same, as the kubelet has applied it.
pub fn applied_cpu_request(pod: &Pod) -> String {
    let statuses = json!(pod.status)["containerStatuses"].take();
    let worker = statuses.as_array().into_iter().flatten().find(|status| status["name"] == "worker");
    worker.and_then(|status| status["resources"]["requests"]["cpu"].as_str()).unwrap_or_default().into()
}

/// The scheduler has tried, and found no node.
pub fn is_unschedulable(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}

impl Workload<'_> {
    pub fn cpu_between(self, request: &str, limit: &str) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}}))
    }

    /// A `service` that the webhook injects, and that leaves at once when it is idle.
    pub fn quick_service(self) -> Self {
        self.mode("service").set("endpoint-wait", "0s").uninjected()
    }
}

impl Test {
    /// An HPA with the Deployment's name.
    #[track_caller]
    pub fn hpa(&self, deployment: &str, replicas: std::ops::RangeInclusive<usize>, metric: Value) {
        self.apply_object(json!({
            "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": deployment},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment},
                "minReplicas": replicas.start(), "maxReplicas": replicas.end(), "metrics": [metric],
            },
        }));
    }

    /// `path` follows `pods/`: `*/idlefirst_busy?labelSelector=app`.
    pub fn custom_metrics(&self, path: &str) -> Reply {
        self.call_api("GET", &format!("{CUSTOM_METRICS}/namespaces/{}/pods/{path}", self.namespace), "").unwrap()
    }

    /// Each pod's value, or the answer that was not a list.
    pub fn custom_values(&self, path: &str) -> Result<BTreeMap<String, f64>, Reply> {
        let reply = self.custom_metrics(path);
        let value = |item: &Value| {
            let (name, value) = (item["describedObject"]["name"].as_str().unwrap(), item["value"].as_str().unwrap());
            (name.to_owned(), Quantity::parse(value).unwrap().0)
        };
        reply.json()["items"].as_array().map(|items| items.iter().map(value).collect()).ok_or(reply)
    }

    /// Waits until the kubelet has given the pod this CPU request.
    #[track_caller]
    pub fn wait_request(&self, pod: &str, request: &str) -> Pod {
        self.wait_pod(pod, &format!("requests {request}"), |pod| {
            cpu_request(pod) == request && applied_cpu_request(pod) == request
        })
    }

    /// Waits out the 30 s in which a pod's CPU counts as start-up.
    #[track_caller]
    pub fn wait_started_up(&self, pod: &str) {
        let up = self.wait_note(pod, "up");
        eventually("the pod's start-up is over", || up.elapsed().is_ok_and(|age| age.as_secs() > 30));
    }
}
