//! The cluster as a model sees it: watch caches, and the little of scheduling that the models need.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use idlefirst_core::objects::quantity::Quantity;
use k8s_openapi::api::core::v1::{PodSpec, Taint};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::api::resource;
use kube::core::{Selector, SelectorExt};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::{Node, Pod, PodExt, Test};

pub(super) struct Caches(Store<Node>, Store<Pod>, Store<PodDisruptionBudget>);

impl Caches {
    pub fn start(t: &Test) -> Self {
        Self(cache(t), cache(t), cache(t))
    }

    pub fn view(&self) -> View {
        let mut pods = self.1.state();
        pods.retain(|pod| {
            !matches!(pod.status.as_ref().and_then(|s| s.phase.as_deref()), Some("Succeeded" | "Failed"))
        });
        View { nodes: self.0.state(), pods, budgets: self.2.state() }
    }
}

fn cache<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static>(
    t: &Test,
) -> Store<K> {
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(t.client.clone()), Default::default()).default_backoff().reflect(writer);
    t.spawn(events.for_each(|_| async {}));
    t.block_on(store.wait_until_ready()).expect("the watch starts");
    store
}

pub struct View {
    pub(super) nodes: Vec<Arc<Node>>,
    /// Less the finished ones, which neither autoscaler heeds.
    pub(super) pods: Vec<Arc<Pod>>,
    budgets: Vec<Arc<PodDisruptionBudget>>,
}

impl View {
    pub(super) fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().map(Arc::as_ref).filter(move |pod| pod.node() == node)
    }

    /// The pods that would need room elsewhere. Karpenter's `IsReschedulable`.
    pub(super) fn movable_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods_on(node).filter(|pod| !is_daemon(pod) && (!pod.is_terminating() || is_owned_by(pod, "StatefulSet")))
    }

    /// Karpenter's `IsProvisionable`.
    pub(super) fn unschedulable(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().map(Arc::as_ref).filter(|pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            let refused = conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"));
            refused && pod.node().is_empty() && !is_daemon(pod) && !pod.is_terminating()
        })
    }

    /// Whether a PodDisruptionBudget that covers the pod allows no disruption.
    pub(super) fn is_out_of_budget(&self, pod: &Pod) -> bool {
        self.budgets.iter().filter(|budget| budget.namespace() == pod.namespace()).any(|budget| {
            let selector = budget.spec.clone().and_then(|spec| Selector::try_from(spec.selector?).ok());
            let allowed =
                budget.status.as_ref().map_or(0, |status| Option::from(status.disruptions_allowed).unwrap_or(0));
            allowed == 0 && selector.is_some_and(|selector| selector.matches(pod.labels()))
        })
    }

    /// What the DaemonSets request on a node.
    pub(super) fn daemon_cpu(&self) -> i64 {
        let on = |node: &Arc<Node>| self.pods_on(&node.name_any()).filter(|pod| is_daemon(pod)).map(cpu_request).sum();
        self.nodes.iter().map(on).max().unwrap_or(0)
    }

    /// What is left of a node's millicores, with its DaemonSets' pods counted whether or not they have arrived.
    pub(super) fn free_cpu(&self, node: &str, allocatable: i64) -> i64 {
        let requested: i64 = self.pods_on(node).filter(|pod| !is_daemon(pod)).map(cpu_request).sum();
        allocatable - self.daemon_cpu() - requested
    }

    /// None if the node takes no pods.
    pub(super) fn room(&self, node: &Node) -> Option<Room> {
        let spec = node.spec.as_ref().filter(|spec| spec.unschedulable != Some(true))?;
        let (name, allocatable) = (node.name_any(), cpu(&node.status.as_ref()?.allocatable));
        let taints = spec.taints.iter().flatten().filter(|taint| taint.effect != "PreferNoSchedule").cloned().collect();
        Some(Room { free: self.free_cpu(&name, allocatable), node: name, labels: node.labels().clone(), taints })
    }
}

#[derive(Clone)]
pub(super) struct Room {
    pub node: String,
    pub free: i64,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

impl Room {
    pub fn fits(&self, pod: &Pod) -> bool {
        let mut selector = spec(pod).node_selector.iter().flatten();
        cpu_request(pod) <= self.free
            && selector.all(|(key, value)| self.labels.get(key) == Some(value))
            && self.taints.iter().all(|taint| tolerates(pod, &taint.key))
    }
}

/// Books the pod into the first room that fits it, and names that node.
pub(super) fn place(rooms: &mut [Room], pod: &Pod) -> Option<String> {
    let room = rooms.iter_mut().find(|room| room.fits(pod))?;
    room.free -= cpu_request(pod);
    Some(room.node.clone())
}

pub(super) fn spec(pod: &Pod) -> &PodSpec {
    pod.spec.as_ref().expect("a pod has a spec")
}

fn cpu(amounts: &Option<BTreeMap<String, resource::Quantity>>) -> i64 {
    let cores = amounts.as_ref().and_then(|amounts| Quantity::parse(&amounts.get("cpu")?.0));
    cores.map_or(0, |cores| cores.millicores().0.into())
}

/// Millicores, of the regular containers and the native sidecars.
pub(super) fn cpu_request(pod: &Pod) -> i64 {
    let sidecars = spec(pod).init_containers.iter().flatten().filter(|container| container.restart_policy.is_some());
    spec(pod).containers.iter().chain(sidecars).flat_map(|c| &c.resources).map(|wanted| cpu(&wanted.requests)).sum()
}

pub(super) fn tolerates(pod: &Pod, taint: &str) -> bool {
    spec(pod).tolerations.iter().flatten().any(|toleration| toleration.key.as_deref().is_none_or(|key| key == taint))
}

fn is_owned_by(pod: &Pod, kind: &str) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == kind)
}

pub(super) fn is_daemon(pod: &Pod) -> bool {
    is_owned_by(pod, "DaemonSet")
}

pub(super) fn grace_seconds(pod: &Pod) -> u64 {
    spec(pod).termination_grace_period_seconds.unwrap_or(30).unsigned_abs()
}

/// When a terminating pod's grace ends.
pub(super) fn deletion_deadline(pod: &Pod) -> Option<SystemTime> {
    pod.metadata.deletion_timestamp.as_ref().map(|time| time.0.into())
}
