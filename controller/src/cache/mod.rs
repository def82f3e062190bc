//! What the controller knows of the cluster: labelled pods, namespaces' defaults and LimitRanges.

mod store;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use idlefirst_core::burst::Part;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Mode;
use idlefirst_core::protection::guard::Guarded;
use idlefirst_core::protection::node;
use idlefirst_core::protection::sweep::Sweep;
use idlefirst_core::protocol::in_flight::Stage;
use idlefirst_inject::Defaults;
use idlefirst_k8s::slim::Slim;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::{Value, json};

pub use store::{Key, Store, within};

/// A page is parsed whole, so its size sets the controller's peak memory.
const PODS_PER_PAGE: u32 = 250;

/// All that is kept of a labelled pod.
pub struct ManagedPod {
    pub uid: String,
    pub deleted: bool,
    pub guarded: Option<Guarded>,
    pub sweep: Option<Sweep>,
    pub burst: Option<Box<Part>>,
    pub member: Option<Box<Member>>,
    /// The node on which it drains with work, and when that begins to protect the node.
    pub draining_on: Option<(String, Moment)>,
    /// Only while custom metrics are served: labels are most of a pod's size here.
    pub located: Option<Box<Located>>,
}

/// A pod that may have work: what it belongs to, and where its agent is.
pub struct Member {
    pub workload: String,
    pub replica_set: Option<String>,
    pub stage: Stage,
    pub host: IpAddr,
}

impl Member {
    fn of(pod: &Pod) -> Option<Self> {
        if Mode::parse(pod.metadata.labels.get(keys::MODE)?) == Ok(None) {
            return None;
        }
        Some(Self {
            workload: pod.workload().1.to_owned(),
            replica_set: pod.controller().filter(|owner| owner.kind == "ReplicaSet").map(|owner| owner.name.clone()),
            stage: Stage::of(pod)?,
            host: pod.status.host_ip.parse().ok()?,
        })
    }
}

/// What the cache keeps of a pod for custom metrics: how it is selected, and where its agent is.
pub struct Located {
    pub labels: Strings,
    pub host: IpAddr,
}

impl Located {
    fn of(pod: &Pod) -> Option<Self> {
        Some(Self { host: pod.status.host_ip.parse().ok()?, labels: pod.metadata.labels.clone() })
    }
}

impl ManagedPod {
    fn of(pod: &Pod, locate: bool) -> Self {
        Self {
            uid: pod.metadata.uid.clone(),
            deleted: pod.is_deleted(),
            guarded: Guarded::of(pod),
            sweep: Sweep::of(pod),
            burst: Part::of(pod).map(Box::new),
            member: Member::of(pod).map(Box::new),
            draining_on: node::protected_from(pod).map(|from| (pod.spec.node_name.clone(), from)),
            located: locate.then(|| Located::of(pod)).flatten().map(Box::new),
        }
    }
}

#[derive(Default)]
pub struct Caches {
    pub pods: Store<ManagedPod>,
    /// Pods that lost their label while protected. If their agent is dead, the keys are still on them.
    unlabelled: Mutex<BTreeMap<Key, Sweep>>,
    namespaces: Store<Arc<Defaults>>,
    /// Each one's `spec.limits`.
    limit_ranges: Store<Vec<Value>>,
    /// None until that has been read.
    is_paused: RwLock<Option<bool>>,
}

impl Caches {
    pub async fn follow(self: Arc<Self>, client: Client, own_namespace: String, locate_pods: bool) {
        let pause = idlefirst_k8s::pause::follow(client.clone(), &own_namespace, |read| {
            let mut known = self.is_paused.write().unwrap_or_else(PoisonError::into_inner);
            *known = read.or(*known).or(Some(false));
        });
        let labelled = Config::default().labels(keys::MODE).page_size(PODS_PER_PAGE);
        let pods = self.pods.follow(
            Api::<Slim<Pod>>::all(client.clone()),
            labelled,
            |pod| ManagedPod::of(&pod.object, locate_pods),
            |key, pod| {
                if !pod.deleted {
                    self.unlabelled().extend(pod.sweep.map(|sweep| (key, sweep)));
                }
            },
        );
        let namespaces = self.namespaces.follow(Api::all(client.clone()), Config::default(), defaults_of, |_, _| {});
        let limits =
            |range: &LimitRange| range.spec.iter().flat_map(|spec| &spec.limits).map(|item| json!(item)).collect();
        let limit_ranges = self.limit_ranges.follow(Api::all(client), Config::default(), limits, |_, _| {});
        tokio::join!(pods, namespaces, limit_ranges, pause);
    }

    pub fn are_synced(&self) -> bool {
        self.pods.is_synced() && self.namespaces.is_synced() && self.limit_ranges.is_synced() && self.pause().is_some()
    }

    fn pause(&self) -> Option<bool> {
        *self.is_paused.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_paused(&self) -> bool {
        self.pause() == Some(true)
    }

    pub fn unlabelled(&self) -> MutexGuard<'_, BTreeMap<Key, Sweep>> {
        self.unlabelled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn defaults(&self, namespace: &str) -> Option<Arc<Defaults>> {
        self.namespaces.read().get(&(String::new(), namespace.into())).cloned()
    }

    pub fn limit_ranges(&self, namespace: &str) -> Vec<Value> {
        within(&self.limit_ranges.read(), namespace).flat_map(|(_, limits)| limits).cloned().collect()
    }
}

pub fn defaults_of(namespace: &Namespace) -> Arc<Defaults> {
    Arc::new(Defaults::of(&json!(namespace)))
}
