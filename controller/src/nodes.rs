//! Protects Karpenter's Nodes while a pod drains on them. `core::protection::node` decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::objects::keys::{DO_NOT_DISRUPT, KARPENTER_NODE_POOL, NODE_DRAINING};
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::protection::node::change;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::process::now;
use idlefirst_k8s::slim::Slim;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::json;

use crate::cache::{Caches, Store};
use crate::names::NAME;

const TICK: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(15);
const NODES_PER_PAGE: u32 = 100;

/// Each Node's version and annotations.
type Nodes = Store<(String, Strings)>;

/// In a dry run it only lifts what an earlier install has left.
pub async fn run(client: Client, caches: Arc<Caches>, dry_run: bool) {
    let (api, nodes) = (Api::<Slim<Node>>::all(client), Nodes::default());
    let config = Config::default().labels(KARPENTER_NODE_POOL).page_size(NODES_PER_PAGE);
    let reduce =
        |node: &Slim<Node>| (node.object.metadata.resource_version.clone(), node.object.metadata.annotations.clone());
    let keep_up = async {
        loop {
            let mut pause = TICK;
            for (name, version, protects) in changes(&nodes, &caches, dry_run) {
                match write(&api, &name, Some(&version), protects).await {
                    // Another replica was quicker, or the Node has gone.
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                    Err(error) => {
                        tracing::warn!(node = name, %error, "cannot change the node's protection");
                        pause = AFTER_FAILURE;
                    }
                    Ok(()) => tracing::info!(node = name, protected = protects, "node"),
                }
            }
            tokio::time::sleep(pause).await;
        }
    };
    tokio::join!(nodes.follow(api.clone(), config, reduce, |_, _| {}), keep_up);
}

fn changes(nodes: &Nodes, caches: &Caches, dry_run: bool) -> Vec<(String, String, bool)> {
    let (pods, nodes) = (caches.pods.read(), nodes.read());
    if nodes.is_empty() || !caches.are_synced() {
        return Vec::new();
    }
    let (is_on, now) = (!dry_run && !caches.is_paused(), now());
    let drains = pods.values().filter_map(|pod| pod.draining_on.as_ref());
    let draining: BTreeSet<_> = drains.filter(|(_, from)| is_on && *from <= now).map(|(node, _)| node).collect();
    let due = nodes.iter().filter_map(|((_, name), (version, annotations))| {
        change(annotations, draining.contains(name)).map(|protects| (name.clone(), version.clone(), protects))
    });
    due.collect()
}

async fn write(api: &Api<Slim<Node>>, name: &str, version: Option<&str>, protects: bool) -> kube::Result<()> {
    let value = protects.then_some("true");
    let mut patch = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value, NODE_DRAINING: value}}});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version.into();
    }
    let by = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
    timed(api.patch(name, &by, &Patch::Merge(patch))).await.map(drop)
}

/// For an uninstall.
pub async fn lift_all(client: Client) -> kube::Result<()> {
    let api = Api::<Slim<Node>>::all(client);
    for Slim { object: node, .. } in timed(api.list(&ListParams::default().labels(KARPENTER_NODE_POOL))).await? {
        if change(&node.metadata.annotations, false).is_some() {
            write(&api, &node.metadata.name, None, false).await?;
        }
    }
    Ok(())
}
