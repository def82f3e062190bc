//! Follows this node's pods, its Node, the namespaces, and the pause.

use crate::index::Index;
use crate::shared::Agent;
use futures::StreamExt;
use idlefirst_core::objects::event::RecordedEvent;
use idlefirst_core::objects::namespace::Namespace;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_k8s::slim::{Part, Slim};
use idlefirst_k8s::watch::{Change, watch};
use kube::Api;
use kube::runtime::watcher::Config;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// The length of each watch. It is short, because a dead connection is noticed only when the watch should have ended.
const WATCH_SECONDS: u32 = 120;
/// The size of a list's page. A node's pods must fit in one, because before Kubernetes 1.34 each later page makes etcd
/// go through all the pods of the cluster.
const PAGE: u32 = 500;

async fn follow<T>(agent: &Agent, field: &str, handle: fn(&mut Index, Change<Slim<T>, String>, Moment))
where
    T: Part + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let selector = format!("{field}={}", agent.config.node_name);
    let config = Config::default().fields(&selector).timeout(WATCH_SECONDS).page_size(PAGE);
    let mut changes = watch(Api::all(agent.client.clone()), config, Slim::uid);
    while let Some(change) = changes.next().await {
        agent.with(|index, now| handle(index, change, now));
    }
}

pub async fn pods(agent: Arc<Agent>) {
    follow::<Pod>(&agent, "spec.nodeName", |index, change, now| match change {
        Change::Applied(pod) => index.apply(pod.object, now),
        // The pod's last status says how its containers ended. The result depends on that, so it is applied before the
        // pod is removed.
        Change::Deleted(pod) => {
            let uid = pod.uid();
            if index.with(&uid, now, |_, _| ()).is_some() {
                index.apply(pod.object, now);
                index.remove(&uid, now);
            }
        }
        Change::Listed(uids) => index.note_pods_listed(&uids, now),
        Change::Failed(_) => _ = index.counters.watch_errors.inc(),
    })
    .await;
}

pub async fn node(agent: Arc<Agent>) {
    follow::<Node>(&agent, "metadata.name", |index, change, now| match change {
        Change::Applied(node) => index.set_node(node.object, now),
        Change::Deleted(_) => {}
        Change::Listed(_) => index.note_node_listed(),
        Change::Failed(_) => _ = index.counters.watch_errors.inc(),
    })
    .await;
}

/// Watches the Events about this Node, for signs of its end. The API server has no index for this selector, so the
/// watch is costly, and only a node that is leaving runs it.
pub async fn node_events(agent: Arc<Agent>) {
    let selector = format!("involvedObject.kind=Node,involvedObject.name={}", agent.config.node_name);
    let config = Config::default().fields(&selector).timeout(WATCH_SECONDS).page_size(PAGE);
    // Kubernetes keeps the Events about an object that has no namespace in `default`.
    let mut changes = watch(Api::<Slim<RecordedEvent>>::namespaced(agent.client.clone(), "default"), config, Slim::uid);
    while let Some(change) = changes.next().await {
        agent.with(|index, now| match change {
            Change::Applied(event) => index.note_node_event(&event.object, now),
            Change::Deleted(_) | Change::Listed(_) => {}
            Change::Failed(_) => _ = index.counters.watch_errors.inc(),
        });
    }
}

pub async fn namespaces(agent: Arc<Agent>) {
    let config = Config::default().timeout(WATCH_SECONDS).page_size(PAGE);
    let name = |namespace: &Slim<Namespace>| namespace.object.metadata.name.clone();
    let mut changes = watch(Api::all(agent.client.clone()), config, name);
    while let Some(change) = changes.next().await {
        agent.with(|index, now| match change {
            Change::Applied(namespace) => {
                index.set_namespace(&name(&namespace), Some(namespace.object.defaults()), now)
            }
            Change::Deleted(namespace) => index.set_namespace(&name(&namespace), None, now),
            Change::Listed(names) => index.note_namespaces_listed(&names, now),
            Change::Failed(_) => _ = index.counters.watch_errors.inc(),
        });
    }
}

pub async fn pause(agent: Arc<Agent>, namespace: String) {
    idlefirst_k8s::pause::follow(agent.client.clone(), &namespace, |is_paused| {
        agent.with(|index, _| index.set_paused(is_paused))
    })
    .await;
}
