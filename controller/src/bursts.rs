//! Admits the new pods of a bursting workload at the burst request, so that they wait for a node with room.
//! A pod that has a node is its agent's to put back. One that never got a node is ours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::burst::{Change, Part, Workload, quota_has_room, quota_left, target};
use idlefirst_core::keys;
use idlefirst_core::pod::Pod;
use idlefirst_core::policy::{Policy, Setting};
use idlefirst_core::quantity::Millicores;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::events::{Event, Events, reference};
use idlefirst_k8s::process::now;
use idlefirst_k8s::slim::Slim;
use k8s_openapi::api::core::v1::{ResourceQuota, ResourceQuotaStatus};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

use crate::NAME;
use crate::cache::{Caches, Key, ManagedPod, Store, within};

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

    /// Raises a new pod's request, if a sibling's agent has. So whatever stops the agents, such as an HPA on
    /// utilization, stops this too. The error says why it was left as it is.
    pub fn admit(&self, namespace: &str, object: &mut Value) -> Result<(), String> {
        if object["metadata"]["annotations"][Setting::BurstCpu.key()].is_null() {
            return Ok(());
        }
        let Ok(pod) = Pod::deserialize(&*object) else { return Ok(()) };
        let is_bursting = Workload::of_new(&pod).is_some_and(|workload| self.is_bursting(namespace, &workload));
        let raise = Policy::of(&pod).filter(|_| is_bursting).and_then(|policy| target(&pod, &policy)?.ok());
        let Some(raise) = raise.filter(|_| self.quotas.is_synced()) else { return Ok(()) };
        let quotas = self.quotas.read();
        let is_full = |left: &Option<Millicores>| left.is_some_and(|left| !quota_has_room(&pod, &raise, left));
        if let Some((quota, _)) = within(&quotas, namespace).find(|(_, left)| is_full(left)) {
            return Err(format!(
                "A new pod kept its own CPU request: ResourceQuota {quota} has no room for {}.",
                raise.to
            ));
        }
        if let Some(index) = pod.spec.containers.iter().position(|container| container.name == raise.container) {
            object["spec"]["containers"][index]["resources"]["requests"]["cpu"] = raise.to.to_string().into();
            object["metadata"]["annotations"][keys::BURST] = raise.text().into();
        }
        Ok(())
    }

    fn is_bursting(&self, namespace: &str, workload: &Workload) -> bool {
        has_loaded_pod(&self.caches.pods.read(), namespace, workload)
    }

    pub async fn run(self: Arc<Self>, client: Client, events: Events) {
        let quotas = self.quotas.follow(Api::all(client.clone()), Config::default(), cpu_left, |_, _| {});
        tokio::join!(quotas, self.lower_unscheduled(&client, &events));
    }

    async fn lower_unscheduled(&self, client: &Client, events: &Events) {
        loop {
            let mut pause = TICK;
            for (namespace, name) in self.waiting_in_vain() {
                match end(client, &namespace, &name, |pod| pod.spec.node_name.is_empty()).await {
                    Ok(None) => {}
                    Ok(Some(pod)) => {
                        let note = "No node came for the burst request, so the pod has its own request again.".into();
                        events.send(reference(&pod), Event { warning: false, reason: "BurstEnded", note });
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

    fn waiting_in_vain(&self) -> Vec<Key> {
        let pods = self.caches.pods.read();
        let waits_in_vain = |namespace: &str, part: &Part| {
            part.waits_in_vain(|workload| has_loaded_pod(&pods, namespace, workload), now())
        };
        let waiting =
            pods.iter().filter(|(key, pod)| pod.burst.as_ref().is_some_and(|part| waits_in_vain(&key.0, part)));
        waiting.map(|(key, _)| key.clone()).collect()
    }
}

fn has_loaded_pod(pods: &BTreeMap<Key, ManagedPod>, namespace: &str, workload: &Workload) -> bool {
    within(pods, namespace).any(|(_, pod)| matches!(pod.burst.as_deref(), Some(Part::Loaded(own)) if own == workload))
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
        let Some(change) = Change::to_end(&pod).filter(|_| is_ours(&pod)) else { break };
        match idlefirst_k8s::burst::write(client, NAME, &pod.metadata, &change).await {
            Ok(pod) if change.is_resize() => lowered = Some(pod),
            Ok(_) => break,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && writes < MOST_WRITES => {}
            Err(error) => return Err(error),
        }
    }
    Ok(lowered)
}
