//! The local cluster's hosts: `node1`, `node2`, ... and `control`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use kube::Api;
use serde_json::Value;

use crate::settings::stdout;
use crate::{Node, Test};

impl Test {
    pub fn nodes(&self) -> Vec<Node> {
        self.block_on(Api::<Node>::all(self.client.clone()).list(&Default::default())).unwrap().items
    }

    /// A merge patch, for labels, taints and cordons.
    #[track_caller]
    pub fn patch_node(&self, node: &str, patch: Value) {
        self.require_private();
        self.patch_in(&Api::<Node>::all(self.client.clone()), node, &patch);
    }

    /// Adds `nodeN` and waits until it is ready. Options: `--cpu MILLICORES`, `--label K=V`, `--taint K=V:EFFECT`.
    #[track_caller]
    pub fn add_node(&self, number: usize, options: &[&str]) -> String {
        self.disturb(&[&["add-node", &number.to_string()], options].concat());
        format!("node{number}")
    }

    /// Kills the node with all that runs on it, and deletes its Node.
    #[track_caller]
    pub fn remove_node(&self, node: &str) {
        self.disturb(&["remove-node", node.trim_start_matches("node")]);
    }

    /// Makes the node short of memory meanwhile. Its kubelet evicts the pods one by one, and gives each 30 s at most.
    #[track_caller]
    pub fn while_short_of_memory<T>(&self, node: &str, meanwhile: impl FnOnce() -> T) -> T {
        let config = self.cluster_dir().join(node).join("kubelet.yaml");
        let usual = std::fs::read_to_string(&config).unwrap();
        let soft = "evictionSoft: {memory.available: 99.9%}\nevictionSoftGracePeriod: {memory.available: 1ms}\nevictionMaxPodGracePeriod: 30\n";
        std::fs::write(&config, format!("{usual}{soft}")).unwrap();
        self.restart(node, "kubelet");
        let result = meanwhile();
        std::fs::write(&config, usual).unwrap();
        self.restart(node, "kubelet");
        crate::eventually("the node takes pods again", || {
            self.nodes().iter().any(|own| {
                own.metadata.name.as_deref() == Some(node)
                    && own.spec.as_ref().is_some_and(|spec| spec.taints.is_none())
            })
        });
        result
    }

    /// Tells of the node's end meanwhile, as Karpenter does when a node expires.
    #[track_caller]
    pub fn while_node_ends<T>(&self, node: &str, at: std::time::SystemTime, meanwhile: impl FnOnce() -> T) -> T {
        let (name, events) = (format!("{node}-ends"), "/api/v1/namespaces/default/events");
        let event = serde_json::json!({
            "metadata": {"name": name}, "involvedObject": {"kind": "Node", "name": node}, "type": "Warning",
            "reason": "TerminationGracePeriodExpiring",
            "message": format!("All pods will be deleted by {}", idlefirst_core::objects::time::Moment::from(at)),
        });
        assert_eq!(self.call_api("POST", events, &event.to_string()).unwrap().status, 201);
        self.patch_node(node, serde_json::json!({"spec": {"unschedulable": true}}));
        let result = meanwhile();
        self.patch_node(node, serde_json::json!({"spec": {"unschedulable": false}}));
        self.call_api("DELETE", &format!("{events}/{name}"), "").unwrap();
        result
    }

    /// A node runs `kubelet`, `containerd` and `kube-proxy`; `control` runs `kube-apiserver`, `etcd` and the rest.
    #[track_caller]
    pub fn stop(&self, host: &str, program: &str) {
        self.disturb(&["stop", host, program]);
    }

    #[track_caller]
    pub fn start(&self, host: &str, program: &str) {
        self.disturb(&["start", host, program]);
    }

    #[track_caller]
    pub fn restart(&self, host: &str, program: &str) {
        self.disturb(&["restart", host, program]);
    }

    #[track_caller]
    fn disturb(&self, arguments: &[&str]) {
        self.require_private();
        stdout(self.cluster.script().args(arguments));
    }

    /// Runs a shell command among the host's processes, mounts and addresses, and returns what it printed.
    #[track_caller]
    pub fn on_node(&self, host: &str, shell: &str) -> String {
        stdout(&mut self.node_command(host, shell))
    }

    /// The same, to start in the background or to let fail.
    #[track_caller]
    pub fn node_command(&self, host: &str, shell: &str) -> Command {
        let mut script = self.cluster.script();
        script.args(["on", host, "bash", "-c", shell]);
        script
    }

    /// Loads a `docker save` archive on every node, present and future. Loading it again does nothing.
    #[track_caller]
    pub fn load_image(&self, archive: &Path) {
        stdout(self.cluster.script().arg("load").arg(archive));
    }

    /// Packs a directory as an image, and loads it.
    #[track_caller]
    pub fn pack_image(&self, tag: &str, directory: &Path) {
        stdout(self.cluster.script().args(["image", tag]).arg(directory));
    }

    /// Holds `pki/`, `admin.conf`, and a directory of logs for each host.
    #[track_caller]
    pub fn cluster_dir(&self) -> PathBuf {
        self.cluster.dir().clone()
    }

    /// Every pod can reach it.
    pub fn control_plane_address(&self) -> IpAddr {
        let host = self.config.cluster_url.host().expect("the API server has a host");
        host.trim_matches(['[', ']']).parse().expect("the local API server goes by its address")
    }

    /// The audit record of every call so far by one of idlefirst's accounts. It needs `Setup::audit`.
    #[track_caller]
    pub fn api_calls(&self, user: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(self.cluster_dir().join("control/audit.log")).expect("Setup::audit is on");
        let records = log.lines().filter(|line| line.contains(user)).filter_map(|line| serde_json::from_str(line).ok());
        let is_users = |record: &Value| record["user"]["username"].as_str().is_some_and(|name| name.contains(user));
        // A watch has a second record, at its end.
        records
            .filter(is_users)
            .filter(|record| record["verb"] != "watch" || record["stage"] == "ResponseStarted")
            .collect()
    }

    /// The writes so far by any user whose name contains this.
    #[track_caller]
    pub fn api_writes(&self, user: &str) -> Vec<Value> {
        let is_read = |call: &Value| ["get", "list", "watch"].iter().any(|verb| call["verb"] == *verb);
        self.api_calls(user).into_iter().filter(|call| !is_read(call)).collect()
    }
}
