//! A service that outgrows its two base nodes, spills onto autoscaled ones, and shrinks again.

use std::collections::BTreeMap;

use crate::{PodExt, Setup, Test, Workload, eventually};

pub const BASE_NODES: usize = 2;
/// The replicas at rest, which the base nodes can hold.
pub const RESTING: usize = 5;

/// A cluster whose nodes hold three of the service's pods each.
pub struct Surge {
    pub t: Test,
    pub burst_nodes: usize,
}

impl Surge {
    pub fn start(burst_nodes: usize) -> Self {
        let t = Setup::private(0).without_chart().weight(3 + burst_nodes / 2).start();
        let add = |numbers: std::ops::RangeInclusive<usize>, options: &[&str]| {
            let t = &t;
            std::thread::scope(|scope| numbers.for_each(|n| drop(scope.spawn(move || t.add_node(n, options)))));
        };
        add(1..=BASE_NODES, &["--cpu", "1000"]);
        t.install(&["controller.replicas=1"]);
        add(BASE_NODES + 1..=BASE_NODES + burst_nodes, &["--cpu", "1000", "--label", "karpenter.sh/nodepool=burst"]);
        Self { t, burst_nodes }
    }

    /// The replicas at the height of the surge: one short of all that fit.
    pub fn peak(&self) -> usize {
        3 * (BASE_NODES + self.burst_nodes) - 1
    }

    pub fn burst_node_names(&self) -> Vec<String> {
        (BASE_NODES + 1..=BASE_NODES + self.burst_nodes).map(|number| format!("node{number}")).collect()
    }

    fn service(&self, name: &str, managed: bool) -> Workload<'_> {
        let service = self.t.worker(name).mode("service").set("endpoint-wait", "0s").uninjected().cpu("260m");
        if managed { service } else { service.stock() }
    }

    /// As if the burst nodes were not there yet.
    fn on_base_nodes(&self, act: impl FnOnce() -> Vec<String>) {
        let cordon = |on: bool| {
            for node in self.burst_node_names() {
                self.t.patch_node(&node, serde_json::json!({"spec": {"unschedulable": on}}));
            }
        };
        cordon(true);
        act();
        cordon(false);
    }

    /// Starts the service at rest.
    pub fn deploy(&self, name: &str, managed: bool) {
        self.on_base_nodes(|| self.service(name, managed).deployment(RESTING));
    }

    /// The start of a surge: an autoscaler adds nodes only once the others are full.
    pub fn fill_base_nodes(&self, name: &str) {
        let (pods, burst) = (self.t.pods_by_node(name), self.burst_node_names());
        let elsewhere: usize = burst.iter().filter_map(|node| pods.get(node)).sum();
        self.on_base_nodes(|| self.t.scale(name, 3 * BASE_NODES + elsewhere));
    }

    /// Whether every pod has its cost. An HPA leaves minutes for that.
    pub fn is_ranked(&self, name: &str) -> bool {
        self.t.pods(&format!("app={name}")).iter().all(|pod| pod.cost().is_some())
    }

    /// Scales, and waits until the pods that had to go are gone.
    pub fn scale(&self, name: &str, replicas: usize) {
        self.t.scale(name, replicas);
        eventually("the surplus pods are gone", || self.t.pods(&format!("app={name}")).len() == replicas);
    }

    /// How many burst nodes hold a pod of the service, and so have to stay.
    pub fn burst_nodes_kept(&self, name: &str) -> usize {
        let pods = self.t.pods_by_node(name);
        self.burst_node_names().iter().filter(|node| pods.contains_key(*node)).count()
    }
}

impl Test {
    /// How many pods of a workload each node has, less the terminating ones.
    pub fn pods_by_node(&self, workload: &str) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for pod in self.pods(&format!("app={workload}")).iter().filter(|pod| !pod.is_terminating()) {
            *counts.entry(pod.node().to_owned()).or_default() += 1;
        }
        counts
    }
}
