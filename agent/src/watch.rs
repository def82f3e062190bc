//! Follows this node's pods and its Node.

use crate::Agent;
use futures::StreamExt;
use idlefirst_core::{node::Node, pod::Pod};
use idlefirst_k8s::slim::{Part, Slim};
use idlefirst_k8s::watch::watch;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::sync::Arc;

/// A dead connection is noticed only when the watch should have ended.
const WATCH_SECONDS: u32 = 120;
/// Whole pods are large, so a list comes in small pages.
const PAGE: u32 = 40;

async fn follow<T>(agent: &Agent, selector: &str, mut handle: impl FnMut(Event<Slim<T>>))
where
    T: Part + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let selector = format!("{selector}={}", agent.config.node_name);
    let config = watcher::Config::default().fields(&selector).timeout(WATCH_SECONDS).page_size(PAGE);
    let mut events = watch(Api::<Slim<T>>::all(agent.client.clone()), config);
    let mut failing = false;
    while let Some(event) = events.next().await {
        match event {
            // A list is announced before it is tried.
            Ok(event @ Event::Init) => handle(event),
            Ok(event) => {
                if std::mem::take(&mut failing) {
                    tracing::info!(selector, "the watch is back");
                }
                handle(event);
            }
            Err(error) => {
                agent.metrics.watch_errors.inc();
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(selector, %error, "the watch failed, and is being retried");
                }
            }
        }
    }
}

pub async fn pods(agent: Arc<Agent>) {
    let mut listed = HashSet::new();
    follow::<Pod>(&agent, "spec.nodeName", |event| match event {
        Event::Init => listed.clear(),
        Event::InitApply(pod) => {
            listed.insert(pod.object.metadata.uid.clone());
            agent.state().apply(pod.object, &agent);
        }
        Event::InitDone => agent.state().keep_only(&std::mem::take(&mut listed), &agent),
        Event::Apply(pod) => agent.state().apply(pod.object, &agent),
        Event::Delete(pod) => agent.state().remove(&pod.object.metadata.uid, &agent),
    })
    .await;
}

pub async fn node(agent: Arc<Agent>) {
    follow::<Node>(&agent, "metadata.name", |event| match event {
        Event::InitApply(node) | Event::Apply(node) => agent.state().set_node(node.object, &agent),
        Event::InitDone => agent.state().note_node_listed(),
        Event::Init | Event::Delete(_) => {}
    })
    .await;
}
