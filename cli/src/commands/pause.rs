//! `kubectl idlefirst pause` and `resume`

use std::process::ExitCode;

use anyhow::bail;
use idlefirst_core::objects::keys::PAUSE;
use idlefirst_k8s::events::Event;
use kube::api::DeleteParams;
use serde_json::json;

use super::change::Change;
use crate::cluster::{Cluster, Failure, Install, Kind, NOT_INSTALLED, Presence, block_on};

async fn install(cluster: &Cluster) -> anyhow::Result<Box<Install>> {
    match cluster.presence().await? {
        Presence::Installed(install) => Ok(install),
        Presence::Absent => bail!(NOT_INSTALLED),
        Presence::Hidden => {
            bail!("no permission to list idlefirst's DaemonSet: only one who may change the install can pause it")
        }
    }
}

pub fn pause(change: &Change) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = change.connection.open().await?;
        let (install, writer) = (install(&cluster).await?, change.writer(&cluster));
        // So that it goes with an uninstall.
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": install.object.name, "uid": install.object.uid});
        let pause = json!({"metadata": {"name": PAUSE, "ownerReferences": [owner]}});
        match writer.create(Kind::CONFIG_MAPS, &install.namespace, &pause).await {
            Err(Failure::Conflict(_)) => return change.done("idlefirst was paused already", json!({"paused": true})),
            result => result?,
        }
        let note = "Nothing is injected, guarded or protected, and no drain waits.";
        writer.record(install.object, Event::warning("Paused", note.into())).await;
        change.done(&format!("idlefirst is paused. {note}"), json!({"paused": true}))
    })
}

pub fn resume(change: &Change) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = change.connection.open().await?;
        let (install, writer) = (install(&cluster).await?, change.writer(&cluster));
        match writer.delete(Kind::CONFIG_MAPS, &install.namespace, PAUSE, DeleteParams::default()).await {
            Err(Failure::NotFound(_)) => return change.done("idlefirst was not paused", json!({"paused": false})),
            result => result?,
        }
        let note = "Pods made during the pause have no hook: kubectl idlefirst doctor -A finds them.";
        writer.record(install.object, Event::normal("Resumed", note.into())).await;
        change.done(&format!("idlefirst is resumed. {note}"), json!({"paused": false}))
    })
}
