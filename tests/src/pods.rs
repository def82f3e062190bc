//! Reading, waiting for, calling and removing pods.

use std::net::{IpAddr, SocketAddr};

use http_body_util::BodyExt;
use kube::ResourceExt;
use kube::api::{DeleteParams, LogParams};
use serde_json::json;

use crate::wait::PATIENCE;
use crate::{COST, DO_NOT_DISRUPT, Pod, Reply, SAFE_TO_EVICT, STATE, Test, eventually, request};

pub trait PodExt {
    fn annotation(&self, key: &str) -> Option<&str>;
    fn is_ready(&self) -> bool;
    fn is_terminating(&self) -> bool;
    /// Empty until it is scheduled.
    fn node(&self) -> &str;
    fn ip(&self) -> Option<IpAddr>;
    fn restarts(&self) -> i32;
    fn has_hook(&self) -> bool;

    fn state(&self) -> Option<&str> {
        self.annotation(STATE)
    }

    fn cost(&self) -> Option<i32> {
        self.annotation(COST)?.parse().ok()
    }

    /// Against both autoscalers.
    fn is_protected(&self) -> bool {
        self.annotation(DO_NOT_DISRUPT) == Some("true") && self.annotation(SAFE_TO_EVICT) == Some("false")
    }
}

impl PodExt for Pod {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn is_ready(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn node(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
    }

    fn ip(&self) -> Option<IpAddr> {
        self.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
    }

    fn has_hook(&self) -> bool {
        serde_json::json!(self.spec)["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][0]
            == "/idlefirst/drain-hook"
    }

    fn restarts(&self) -> i32 {
        self.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).map(|c| c.restart_count).sum()
    }
}

impl Test {
    #[track_caller]
    pub fn pod(&self, name: &str) -> Pod {
        let Some(pod) = self.get(name) else { panic!("pod {name} is gone") };
        pod
    }

    pub fn exists(&self, pod: &str) -> bool {
        self.get::<Pod>(pod).is_some()
    }

    /// By label selector, terminating pods included. A `Workload`'s pods have `app=NAME`.
    #[track_caller]
    pub fn pods(&self, selector: &str) -> Vec<Pod> {
        self.list(selector)
    }

    #[track_caller]
    pub fn wait_pod(&self, name: &str, what: &str, check: impl Fn(&Pod) -> bool) -> Pod {
        eventually(&format!("pod {name} {what}"), || match self.get::<Pod>(name) {
            Some(pod) if check(&pod) => Ok(pod),
            pod => Err(pod.map(|pod| (pod.metadata.annotations, pod.status.and_then(|status| status.phase)))),
        })
    }

    #[track_caller]
    pub fn wait_ready(&self, pod: &str) -> Pod {
        self.wait_pod(pod, "is ready", Pod::is_ready)
    }

    /// Waits for the published state: `busy`, `idle` or `unknown`.
    #[track_caller]
    pub fn wait_state(&self, pod: &str, state: &str) -> Pod {
        self.wait_pod(pod, &format!("is {state}"), |pod| pod.state() == Some(state))
    }

    #[track_caller]
    pub fn wait_gone(&self, pod: &str) {
        eventually(&format!("pod {pod} is gone"), || !self.exists(pod));
    }

    /// Returns at once, as do the other ways to remove a pod.
    #[track_caller]
    pub fn delete(&self, pod: &str) {
        self.block_on(self.api::<Pod>().delete(pod, &DeleteParams::default())).unwrap();
    }

    /// A grace of 0 is a force delete.
    #[track_caller]
    pub fn delete_with_grace(&self, pod: &str, seconds: u32) {
        self.block_on(self.api::<Pod>().delete(pod, &DeleteParams::default().grace_period(seconds))).unwrap();
    }

    /// Adds an ephemeral container that ignores TERM, as `kubectl debug` does, and waits until it runs.
    #[track_caller]
    pub fn debug(&self, pod: &str) {
        let container =
            serde_json::json!({"name": "debugger", "image": crate::BUSYBOX_IMAGE, "command": ["sleep", "3000"]});
        let patch = serde_json::json!({"spec": {"ephemeralContainers": [container]}}).to_string();
        self.kubectl(&["patch", "pod", pod, "--subresource=ephemeralcontainers", "-p", &patch]);
        self.wait_pod(pod, "is being debugged", |pod| {
            serde_json::json!(pod.status)["ephemeralContainerStatuses"][0]["state"]["running"].is_object()
        });
    }

    /// The API server's answer: 201, or 429 and the reason.
    #[track_caller]
    pub fn evict(&self, pod: &str, grace_seconds: Option<u32>) -> Reply {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod},
            "deleteOptions": {"gracePeriodSeconds": grace_seconds},
        });
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", self.namespace);
        self.call_api("POST", &path, &eviction.to_string()).unwrap()
    }

    /// By a dry run, which can be tried until the guard has heard of the pod.
    pub fn would_refuse_eviction(&self, pod: &str) -> bool {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction?dryRun=All", self.namespace);
        self.call_api("POST", &path, &eviction.to_string()).is_ok_and(|reply| reply.status == 429)
    }

    /// Runs a command in the pod's first container.
    #[track_caller]
    pub fn exec(&self, pod: &str, command: &[&str]) -> String {
        self.kubectl(&[&["exec", pod, "--"], command].concat())
    }

    #[track_caller]
    pub fn logs(&self, pod: &str, container: &str) -> String {
        let parameters = LogParams { container: Some(container.into()), ..LogParams::default() };
        self.block_on(self.api::<Pod>().logs(pod, &parameters)).unwrap()
    }

    #[track_caller]
    pub fn http(&self, pod: &str, port: u16, method: &str, path: &str) -> anyhow::Result<Reply> {
        self.call_pod(&self.pod(pod), port, method, path, "")
    }

    /// Directly on the local cluster; elsewhere through the API server's proxy.
    pub(crate) fn call_pod(&self, pod: &Pod, port: u16, method: &str, path: &str, body: &str) -> anyhow::Result<Reply> {
        if self.cluster.dir.is_none() {
            let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
            return self.call_api(
                method,
                &format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{path}"),
                body,
            );
        }
        let address = SocketAddr::new(pod.ip().ok_or_else(|| anyhow::anyhow!("the pod has no address"))?, port);
        self.block_on(async { tokio::time::timeout(PATIENCE, request(address, method, path, body)).await? })
    }

    /// A raw request to the API server.
    pub fn call_api(&self, method: &str, path: &str, body: &str) -> anyhow::Result<Reply> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", "application/json");
        self.block_on(async {
            let response = self.client.send(request.body(body.as_bytes().to_vec().into())?).await?;
            let status = response.status().as_u16();
            let body = response.into_body().collect().await?.to_bytes();
            Ok(Reply { status, body: String::from_utf8_lossy(&body).into_owned() })
        })
    }
}
