//! What the controller knows of the cluster: labelled pods, namespaces' defaults and LimitRanges.

mod store;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use idlefirst_core::burst::Part;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::protection::guard::Guarded;
use idlefirst_core::protection::sweep::Sweep;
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
    /// Only while custom metrics are served: labels are most of a pod's size here.
    pub located: Option<Box<Located>>,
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
}

impl Caches {
    pub async fn follow(self: Arc<Self>, client: Client, locate_pods: bool) {
        let labelled = Config::default().labels(keys::MODE).page_size(PODS_PER_PAGE);
        let pods = self.pods.follow(
            Api::<Slim<Pod>>::all(client.clone()),
            labelled,
            |pod| ManagedPod::of(&pod.object, locate_pods),
            |key, pod| self.unlabelled().extend(pod.sweep.filter(|_| !pod.deleted).map(|sweep| (key, sweep))),
        );
        let namespaces = self.namespaces.follow(Api::all(client.clone()), Config::default(), defaults_of, |_, _| {});
        let limits =
            |range: &LimitRange| range.spec.iter().flat_map(|spec| &spec.limits).map(|item| json!(item)).collect();
        let limit_ranges = self.limit_ranges.follow(Api::all(client), Config::default(), limits, |_, _| {});
        tokio::join!(pods, namespaces, limit_ranges);
    }

    pub fn are_synced(&self) -> bool {
        self.pods.is_synced() && self.namespaces.is_synced() && self.limit_ranges.is_synced()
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
