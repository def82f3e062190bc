//! One side of a comparison under a model: a pool of its own, and workloads with or without idlefirst.

use idlefirst_tests::autoscaler::{Autoscaler, Model, Pool};
use idlefirst_tests::*;

/// One cluster for both models, which keep to their own pools.
pub fn autoscaled() -> Setup {
    let labels = "autoscaledNodeLabels={node-group,karpenter.sh/nodepool}";
    Setup::private(1).value(labels).value("controller.replicas=1").group("autoscalers")
}

pub struct Side<'t> {
    pub t: &'t Test,
    pub model: Autoscaler<'t>,
    name: &'static str,
}

impl<'t> Side<'t> {
    /// The side named `stock` goes without idlefirst.
    pub fn start(t: &'t Test, name: &'static str, model: impl Model, pool: Pool) -> Self {
        Self { t, model: t.autoscale(model, Pool { label: (pool.label.0, name), ..pool }), name }
    }

    pub fn is_managed(&self) -> bool {
        self.name != "stock"
    }

    pub fn named(&self, workload: &str) -> String {
        format!("{}-{workload}", self.name)
    }

    pub fn deploy(&self, workload: &str, replicas: usize, shape: impl FnOnce(Workload) -> Workload) -> Vec<String> {
        let worker = shape(self.t.worker(&self.named(workload)).gauge().cpu("150m").in_pool(&self.model.pool));
        if self.is_managed() { worker } else { worker.stock() }.deployment(replicas)
    }

    pub fn pods(&self, workload: &str) -> Vec<String> {
        let pods = self.t.settled(&self.named(workload));
        pods.iter().for_each(|pod| _ = self.t.wait_note(pod, "up"));
        pods
    }

    pub fn node_of(&self, pod: &str) -> String {
        self.t.pod(pod).node().into()
    }

    /// Starts a job that runs until `end_jobs`, and waits for its protection.
    pub fn start_job(&self, pod: &str) {
        self.t.start_job(pod, Job::sleep());
        eventually("the pod is protected", || !self.is_managed() || self.model.sees_protected(pod));
    }

    /// Fills a first node that no model may take, so that the next pods need a second.
    pub fn fill_first_node(&self) {
        let pinned = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false"}}});
        for (name, cpu) in [("anchor", "50m"), ("filler", "900m")] {
            self.t.worker(&self.named(name)).stock().patch(pinned.clone()).cpu(cpu).in_pool(&self.model.pool).pod();
        }
    }

    /// Now the second node's pods would fit on the first.
    pub fn make_room(&self) {
        self.t.delete(&self.named("filler"));
        self.t.wait_gone(&self.named("filler"));
    }

    pub fn is_tainted(&self, node: &str) -> bool {
        self.model.log().iter().any(|line| line.starts_with(&format!("{node}: tainted")))
    }

    /// Of these pods, which are gone, how many lost a job.
    pub fn cut(&self, pods: &[String]) -> usize {
        pods.iter().filter(|pod| self.t.runs(pod).iter().any(|run| run.finished.is_none())).count()
    }
}

/// Runs each on a thread of its own, since they mostly wait.
pub fn side_by_side(plays: &[&(dyn Fn() + Sync)]) {
    std::thread::scope(|scope| plays.iter().for_each(|play| drop(scope.spawn(play))));
}
