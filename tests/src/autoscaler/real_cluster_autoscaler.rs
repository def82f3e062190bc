//! Cluster Autoscaler itself, with its kwok provider.

use super::{Pool, RealAutoscaler};
use crate::settings::setting;
use crate::{Test, json};

/// Its delays, cut from minutes to seconds. The rest are its defaults.
const FLAGS: [&str; 5] = [
    "--scan-interval=2s",
    "--scale-down-unneeded-time=10s",
    "--scale-down-delay-after-add=10s",
    "--unremovable-node-recheck-timeout=5s",
    "--scale-down-delay-after-failure=10s",
];

impl Test {
    /// Its one node group is `Pool::node_group`.
    pub fn real_cluster_autoscaler(&self) -> RealAutoscaler<'_> {
        self.require_private();
        let program =
            setting("CLUSTER_AUTOSCALER").expect("NOT RUN: set IDLEFIRST_TEST_CLUSTER_AUTOSCALER to its kwok build");
        let (key, group) = Pool::node_group().label;
        let room = json!({"cpu": "1900m", "memory": "8Gi", "pods": "110"});
        let template = json!({
            "apiVersion": "v1", "kind": "Node", "status": {"capacity": room, "allocatable": room},
            "metadata": {
                "name": group, "labels": {key: group, "kubernetes.io/os": "linux"},
                "annotations": {"cluster-autoscaler.kwok.nodegroup/max-count": "6"},
            },
        });
        let config = json!({
            "apiVersion": "v1alpha1", "readNodesFrom": "configmap", "configmap": {"name": "kwok-provider-templates"},
            "nodegroups": {"fromNodeLabelKey": key}, "nodes": {"skipTaint": true},
        });
        for (name, text) in
            [("config", config), ("templates", json!({"apiVersion": "v1", "kind": "List", "items": [template]}))]
        {
            let metadata = json!({"name": format!("kwok-provider-{name}")});
            self.apply_object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {name: text.to_string()}}));
        }
        let mut autoscaler = self.command(program);
        autoscaler.args(["--cloud-provider=kwok", "--leader-elect=false", "--v=2"]).args(FLAGS);
        autoscaler.args(["--namespace", &self.namespace, "--kubeconfig"]).arg(&self.cluster.kubeconfig);
        RealAutoscaler::start(self, autoscaler.env("POD_NAMESPACE", &self.namespace).env("KWOK_PROVIDER_MODE", "local"))
    }
}
