//! idlefirst's own pods and its Helm release.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::settings::{RELEASED_IMAGE, released, stdout};
use crate::{Pod, PodExt, Reply, Test, eventually};

pub const SYSTEM_NAMESPACE: &str = "idlefirst";
pub const AGENT_PORT: u16 = 9477;

impl Test {
    pub(crate) fn system_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), SYSTEM_NAMESPACE)
    }

    /// The pods of `agent` or `controller`.
    pub fn system_pods(&self, component: &str) -> Vec<Pod> {
        let selector = ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        self.block_on(self.system_api().list(&selector)).unwrap().items
    }

    /// Waits for the node's agent to be ready.
    #[track_caller]
    pub fn agent(&self, node: &str) -> Pod {
        eventually(&format!("the agent on {node} is ready"), || {
            self.system_pods("agent")
                .into_iter()
                .find(|pod| pod.node() == node && pod.is_ready() && !pod.is_terminating())
        })
    }

    #[track_caller]
    pub fn agent_get(&self, node: &str, path: &str) -> Reply {
        self.call_pod(&self.agent(node), AGENT_PORT, "GET", path, "").unwrap()
    }

    /// What the pod's agent says of it now, with readings and reasons.
    #[track_caller]
    pub fn agent_view(&self, pod: &str) -> Value {
        self.agent_get(self.pod(pod).node(), &format!("/v1/pods/{}/{pod}", self.namespace)).json()
    }

    /// Waits for the node's agent to count a bare pod that has ended, and gives its one result.
    #[track_caller]
    pub fn result(&self, node: &str, pod: &str) -> &'static str {
        eventually(&format!("pod {pod} has one result"), || match self.results(node, pod)[..] {
            [only] => Ok(only),
            ref results => Err(results.to_vec()),
        })
    }

    /// One for each of the workload's pods that `idlefirst_terminations_total` has counted on the node.
    pub fn results(&self, node: &str, workload: &str) -> Vec<&'static str> {
        let page = self.agent_get(node, "/metrics").body;
        let counted = |result| {
            let labels = format!(r#"namespace="{}",workload="{workload}",result="{result}""#, self.namespace);
            let series = format!("idlefirst_terminations_total{{{labels}}} ");
            vec![result; page.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap_or(0)]
        };
        ["clean", "cut", "unverified"].into_iter().flat_map(counted).collect()
    }

    /// Waits until the pod's hook has called its agent.
    #[track_caller]
    pub fn wait_draining(&self, pod: &str) {
        eventually(&format!("pod {pod} is draining"), || self.agent_view(pod)["drain"].is_object());
    }

    /// Deletes the node's agent and waits for its replacement.
    #[track_caller]
    pub fn restart_agent(&self, node: &str) {
        self.require_private();
        self.block_on(self.system_api().delete(&self.agent(node).name_any(), &DeleteParams::default())).unwrap();
        self.agent(node);
    }

    /// Takes every agent away until `start_agents`.
    #[track_caller]
    pub fn stop_agents(&self) {
        self.select_agent_nodes(json!("true"));
        eventually("the agents are gone", || self.system_pods("agent").is_empty());
    }

    #[track_caller]
    pub fn start_agents(&self) {
        self.select_agent_nodes(Value::Null);
        for node in self.cluster.nodes() {
            self.agent(&node);
        }
    }

    #[track_caller]
    fn select_agent_nodes(&self, value: Value) {
        self.require_private();
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"no-such-node": value}}}}});
        self.patch_in(&Api::<DaemonSet>::namespaced(self.client.clone(), SYSTEM_NAMESPACE), "idlefirst-agent", &patch);
    }

    /// Installs or upgrades the chart with just these values, as for `--set`, and waits.
    #[track_caller]
    pub fn install(&self, values: &[&str]) {
        self.require_private();
        self.cluster.install(values);
    }

    /// Installs a release, with its own chart and image.
    #[track_caller]
    pub fn install_released(&self, commit: &str, values: &[&str]) {
        self.require_private();
        self.load_image(&released(commit, "idlefirst-released.tar"));
        self.cluster.install_from(&released(commit, "deploy/chart"), RELEASED_IMAGE, values);
    }

    /// Runs helm in idlefirst's namespace; the release is named `idlefirst`.
    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> String {
        self.require_private();
        stdout(self.command("helm").args(["-n", SYSTEM_NAMESPACE]).args(arguments))
    }
}
