//! Karpenter, Cluster Autoscaler and KEDA themselves, and models of the first two. The models add and remove real nodes, and evict through the real API.
//!
//! Each rule names the upstream function that it follows. Delays are upstream's defaults, divided by the model's
//! `SPEEDUP`. There is one node size, and pods are placed by CPU request, `nodeSelector` and taints alone.
//! Prices, spot interruptions and failed launches are not modelled.
//!
//! | Model | Its delays | Covers |
//! |---|---|---|
//! | `Karpenter` | a tenth of upstream's | emptiness, consolidation, drift, expiry, budgets, eviction tiers, 429, `terminationGracePeriod` |
//! | `ClusterAutoscaler` | a sixtieth, the grace cap included | utilization, unneeded time, both taints, blocking pods, 429, DaemonSet eviction |
//!
//! ```ignore
//! let t = Test::private(1);
//! let model = t.autoscale(Karpenter::default(), Pool { cpu: 1000, ..Pool::karpenter() });
//! t.worker("w").in_pool(&model.pool).cpu("400m").deployment(3);
//! assert_eq!(model.nodes().len(), 2);
//! ```

mod cloud;
mod cluster_autoscaler;
mod karpenter;
mod real;
mod real_cluster_autoscaler;
mod real_karpenter;
mod real_keda;
mod view;

use std::marker::PhantomData;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub use cloud::{Cloud, Machine};
pub use cluster_autoscaler::ClusterAutoscaler;
pub use karpenter::Karpenter;
pub use real::RealAutoscaler;
pub use real_karpenter::has_real_karpenter;
pub use real_keda::{KEDA_CONTROLLER_FLAGS, RealKeda};
pub use view::View;

use crate::{Test, Workload, eventually, json, millis};

/// The nodes that a model may add. It leaves all others alone, but counts their room.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub label: (&'static str, &'static str),
    /// Allocatable millicores of each node.
    pub cpu: u32,
    pub max_nodes: usize,
}

impl Pool {
    pub const fn karpenter() -> Self {
        Self { label: ("karpenter.sh/nodepool", "default"), cpu: 1000, max_nodes: 6 }
    }

    /// No label is common to Cluster Autoscaler's nodes, so the chart's `autoscaledNodeLabels` has to name this one.
    pub const fn node_group() -> Self {
        Self { label: ("node-group", "workers"), ..Self::karpenter() }
    }
}

pub trait Model: Send + 'static {
    fn step(&mut self, cloud: &mut Cloud, view: &View);
}

/// A running model. Dropping it stops the model and removes its nodes.
pub struct Autoscaler<'t> {
    pub pool: Pool,
    cloud: Arc<Mutex<Cloud>>,
    caches: Arc<view::Caches>,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _test: PhantomData<&'t Test>,
}

impl Test {
    #[track_caller]
    pub fn autoscale(&self, mut model: impl Model, pool: Pool) -> Autoscaler<'_> {
        self.require_private();
        let caches = Arc::new(view::Caches::start(self));
        let cloud = Arc::new(Mutex::new(Cloud::new(self, pool)));
        let (shared, watched, (stop, stopped)) = (cloud.clone(), caches.clone(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(millis(100)) == Err(RecvTimeoutError::Timeout) {
                // In this order, so that a change to the cloud is never met with an older view.
                let (mut cloud, view) = (shared.lock().unwrap(), watched.view());
                cloud.refresh(&view);
                model.step(&mut cloud, &view);
            }
        });
        Autoscaler { pool, cloud, caches, running: Some((stop, thread)), _test: PhantomData }
    }
}

impl Autoscaler<'_> {
    fn with<T>(&self, act: impl FnOnce(&mut Cloud) -> T) -> T {
        act(&mut self.cloud.lock().expect("the model has not failed"))
    }

    /// By its own watch, which may be behind the test's reads.
    pub fn sees_protected(&self, pod: &str) -> bool {
        self.caches
            .view()
            .pods
            .iter()
            .any(|own| own.metadata.name.as_deref() == Some(pod) && crate::PodExt::is_protected(&**own))
    }

    /// Every node that it has launched, those since removed included.
    pub fn machines(&self) -> Vec<Machine> {
        self.with(|cloud| cloud.machines.clone())
    }

    /// The nodes that are paid for now.
    pub fn nodes(&self) -> Vec<String> {
        self.with(|cloud| cloud.alive().map(|machine| machine.name.clone()).collect())
    }

    pub fn has(&self, node: &str) -> bool {
        self.nodes().iter().any(|name| name == node)
    }

    #[track_caller]
    pub fn wait_removed(&self, node: &str) {
        eventually(&format!("the model removes {node}"), || !self.has(node));
    }

    /// What it has done, in order: `node11: tainted (drift)`, `node11: evicting web-1: 429`, ...
    pub fn log(&self) -> Vec<String> {
        self.with(|cloud| cloud.log.clone())
    }

    /// Karpenter alone: the node no longer matches its NodePool.
    pub fn drift(&self, node: &str) {
        self.with(|cloud| cloud.machine(node).drifted = true);
    }

    /// Karpenter alone: the node has reached `expireAfter`.
    pub fn expire(&self, node: &str) {
        self.with(|cloud| cloud.machine(node).expired = true);
    }
}

impl Drop for Autoscaler<'_> {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        let failed = thread.join().is_err();
        // A failed test's logs are collected from the nodes afterwards.
        let keep_nodes = std::thread::panicking();
        self.cloud.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).shut_down(keep_nodes);
        assert!(!failed || keep_nodes, "the model failed");
    }
}

impl Workload<'_> {
    pub fn in_pool(self, pool: &Pool) -> Self {
        self.patch(json!({"spec": {"nodeSelector": {pool.label.0: pool.label.1}}}))
    }

    /// The worker's CPU request.
    pub fn cpu(self, request: &str) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": request}}}))
    }
}
