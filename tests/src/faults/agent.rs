//! Replacing an agent, or taking it away.

use std::fs::File;
use std::time::SystemTime;

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::NO_AGENT;
use crate::cluster::InNetwork;
use crate::{Pod, PodExt, SYSTEM_NAMESPACE, Test, eventually};

impl Test {
    /// Replaces the agent on every node.
    pub fn while_agents_roll_out(&self, meanwhile: impl FnOnce()) {
        let old: Vec<_> = self.system_pods("agent").iter().map(Pod::name_any).collect();
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": format!("{:?}", SystemTime::now())});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        self.patch_in(&Api::<DaemonSet>::namespaced(self.client.clone(), SYSTEM_NAMESPACE), "idlefirst-agent", &patch);
        meanwhile();
        eventually("every agent is new and ready", || {
            let agents = self.system_pods("agent");
            agents.len() == old.len() && agents.iter().all(|agent| agent.is_ready() && !old.contains(&agent.name_any()))
        });
    }

    /// It needs `Setup::faults`.
    pub fn without_agent<T>(&self, node: &str, meanwhile: impl FnOnce() -> T) -> T {
        self.patch_node(node, json!({"metadata": {"labels": {NO_AGENT: "true"}}}));
        eventually("the agent is gone", || self.system_pods("agent").iter().all(|agent| agent.node() != node));
        let result = meanwhile();
        self.patch_node(node, json!({"metadata": {"labels": {NO_AGENT: null}}}));
        result
    }

    /// A machine has one time of day, so the agent's code runs in this process, in the node's network, from another.
    pub(super) fn with_agent_at(&self, node: &str, clock: fn() -> SystemTime, meanwhile: impl FnOnce()) {
        let address = self.agent(node).ip().expect("a ready agent has an address").to_string();
        let name = self.cluster_dir().file_name().unwrap().to_string_lossy().into_owned();
        let network = File::open(format!("/run/netns/{name}-{node}")).expect("the node has a network namespace");
        self.without_agent(node, || {
            let agent = self.hosted_agent(node, &["--node-ip", &address], clock());
            let inside = InNetwork::enter(&network);
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
            drop(inside);
            let agent = runtime.spawn(agent);
            meanwhile();
            assert!(!agent.is_finished(), "the agent stopped: {:?}", runtime.block_on(agent));
        });
    }
}
