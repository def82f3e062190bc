//! Admits the new pods of a bursting workload at the burst request, so that they wait for a node with room.
//! A pod that has a node is its agent's to put back. One that never got a node is ours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::burst::{Admission, Change, Part, admit, quota_left};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::quantity::Millicores;
use idlefirst_core::policy::Setting;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::events::{Event, Events, reference};
use idlefirst_k8s::process::now;
use idlefirst_k8s::slim::Slim;
use k8s_openapi::api::core::v1::{ResourceQuota, ResourceQuotaStatus};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

use crate::cache::{Caches, Key, ManagedPod, Store, within};
use crate::names::NAME;

const TICK: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Two writes, and the few conflicts of a pod that is starting or ending.
const MOST_WRITES: usize = 8;

pub struct Bursts {
    caches: Arc<Caches>,
    /// The CPU requests that each quota has left. Scopes are ignored, which errs towards the pod's own request.
    quotas: Store<Option<Millicores>>,
}

impl Bursts {
    pub fn new(caches: Arc<Caches>) -> Self {
        Self { caches, quotas: Store::default() }
    }

    /// Raises a new pod's request, if `core::burst` says so. The error says why it was left as it is.
    pub fn admit(&self, namespace: &str, object: &mut Value) -> Result<(), String> {
        let asks = !object["metadata"]["annotations"][Setting::BurstCpu.key()].is_null();
        let Some(pod) = (asks && self.quotas.is_synced()).then(|| Pod::deserialize(&*object).ok()).flatten() else {
            return Ok(());
        };
        let (pods, quotas) = (self.caches.pods.read(), self.quotas.read());
        let limited = within(&quotas, namespace).filter_map(|(name, left)| Some((name, (*left)?)));
        match admit(&pod, parts(&pods, namespace), limited) {
            Admission::Unchanged => {}
            Admission::Raised(raise) => {
                if let Some(index) = pod.spec.containers.iter().position(|own| own.name == raise.container) {
                    object["spec"]["containers"][index]["resources"]["requests"]["cpu"] = raise.to.to_string().into();
                    object["metadata"]["annotations"][keys::BURST] = raise.text().into();
                }
            }
            Admission::OverQuota { quota, wanted } => {
                return Err(format!(
                    "A new pod kept its own CPU request: ResourceQuota {quota} has no room for {wanted}."
                ));
            }
        }
        Ok(())
    }

    pub async fn follow_quotas(self: Arc<Self>, client: Client) {
        self.quotas.follow(Api::all(client), Config::default(), cpu_left, |_, _| {}).await;
    }
}

/// It runs with bursts off too, since they may have been on a moment ago.
pub async fn lower_unscheduled(client: Client, caches: Arc<Caches>, events: Events) {
    loop {
        let mut pause = TICK;
        for (namespace, name) in falling_back(&caches) {
            match end(&client, &namespace, &name, |pod| pod.spec.node_name.is_empty()).await {
                Ok(None) => {}
                Ok(Some(pod)) => {
                    let note = "No node came for the burst request, so the pod has its own request again.".into();
                    events.send(reference(&pod), Event::normal("BurstEnded", note));
                }
                Err(error) => {
                    tracing::warn!(namespace, pod = name, %error, "cannot put the request back");
                    pause = AFTER_FAILURE;
                }
            }
        }
        tokio::time::sleep(pause).await;
    }
}

fn falling_back(caches: &Caches) -> Vec<Key> {
    // Half a list could lack the sibling that a pod is waiting with.
    let (pods, is_whole) = (caches.pods.read(), caches.pods.is_synced());
    let is_due = |key: &Key, part: &Part| is_whole && part.should_fall_back(parts(&pods, &key.0), now());
    let due = pods.iter().filter(|(key, pod)| pod.burst.as_ref().is_some_and(|part| is_due(key, part)));
    due.map(|(key, _)| key.clone()).collect()
}

fn parts<'a>(pods: &'a BTreeMap<Key, ManagedPod>, namespace: &'a str) -> impl Iterator<Item = &'a Part> {
    within(pods, namespace).filter_map(|(_, pod)| pod.burst.as_deref())
}

fn cpu_left(quota: &ResourceQuota) -> Option<Millicores> {
    let ResourceQuotaStatus { hard, used } = quota.status.as_ref()?;
    quota_left(|name| Some(&hard.as_ref()?.get(name)?.0), |name| Some(&used.as_ref()?.get(name)?.0))
}

/// Puts a pod's request back and removes the record, for as long as the pod `is_ours`. Gives the pod if it was resized.
pub async fn end(
    client: &Client,
    namespace: &str,
    name: &str,
    is_ours: impl Fn(&Pod) -> bool,
) -> kube::Result<Option<Pod>> {
    let (pods, mut lowered) = (Api::<Slim<Pod>>::namespaced(client.clone(), namespace), None);
    for writes in 1..=MOST_WRITES {
        let Some(Slim { object: pod, .. }) = timed(pods.get_opt(name)).await? else { break };
        if !is_ours(&pod) {
            break;
        }
        let Some(change) = Change::to_end(&pod) else { break };
        match idlefirst_k8s::burst::write(client, NAME, &pod.metadata, &change).await {
            Ok(pod) if change.is_resize() => lowered = Some(pod),
            Ok(_) => break,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && writes < MOST_WRITES => {}
            Err(error) => return Err(error),
        }
    }
    Ok(lowered)
}
