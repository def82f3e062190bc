//! Watches the ConfigMap by which `kubectl idlefirst pause` turns idlefirst off for the whole cluster.

use crate::watch::{Change, watch};
use futures::StreamExt;
use idlefirst_core::objects::keys;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client};

/// Calls `note` with whether idlefirst is paused, or with None while that cannot be read. This function never returns.
pub async fn follow(client: Client, namespace: &str, note: impl Fn(Option<bool>)) {
    let config = Config::default().fields(&format!("metadata.name={}", keys::PAUSE)).timeout(120);
    let mut changes = watch(Api::<PartialObjectMeta<ConfigMap>>::namespaced(client, namespace), config, |_| ());
    while let Some(change) = changes.next().await {
        note(match change {
            Change::Applied(_) => Some(true),
            Change::Deleted(_) => Some(false),
            Change::Listed(found) => Some(!found.is_empty()),
            Change::Failed(_) => None,
        });
    }
}
