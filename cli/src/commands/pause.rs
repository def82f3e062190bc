//! `kubectl idlefirst pause` and `resume`

use std::process::ExitCode;

use anyhow::{bail, ensure};
use idlefirst_core::objects::keys::{MODE, PAUSE};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::work::State;
use idlefirst_k8s::events::Event;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;

use super::change::Change;
use super::pause_namespace;
use crate::cluster::{Cluster, Failure, Install, Kind, NOT_INSTALLED, Presence, block_on};
use crate::output::counted;
use crate::terminal;

async fn install(cluster: &Cluster) -> anyhow::Result<Box<Install>> {
    match cluster.presence().await? {
        Presence::Installed(install) => Ok(install),
        Presence::Absent => bail!(NOT_INSTALLED),
        Presence::Hidden => {
            bail!("no permission to list idlefirst's DaemonSet: only one who may change the install can pause it")
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "It pauses the whole cluster, unless you name a namespace with -n.")]
pub struct Args {
    /// Do not ask first, even if that ends a drain
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    change: Change,
}

/// The pods whose work a pause would cut. A user who may not look learns of none.
async fn draining(cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<Pod>, Failure> {
    let mut found = Vec::new();
    let has_work = |pod: &Pod| agents_detail(pod).is_some_and(|detail| detail.state != State::Idle);
    let keep = |pod: Pod| found.extend((pod.is_deleted() && pod.hook().is_some() && has_work(&pod)).then_some(pod));
    match cluster.each(Kind::PODS, namespace, &ListParams::default().labels(MODE), keep).await {
        Ok(()) | Err(Failure::Forbidden(_)) => Ok(found),
        Err(failure) => Err(failure),
    }
}

async fn ask_about_drains(cluster: &Cluster, Args { yes, change }: &Args) -> anyhow::Result<()> {
    let at_risk = draining(cluster, change.connection.namespace.as_deref()).await?;
    for Pod { metadata, .. } in &at_risk {
        terminal::say("at risk", &format!("{}/{} is draining", metadata.namespace, metadata.name));
    }
    if !(*yes || change.is_dry_run() || at_risk.is_empty()) {
        let question = format!("End the drain of {}?", counted(at_risk.len(), "pod"));
        ensure!(terminal::confirm(&question), "idlefirst was not paused: answer y, or pass --yes");
    }
    Ok(())
}

pub fn pause(args @ Args { change, .. }: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = change.connection.open().await?;
        if change.connection.namespace.is_some() {
            return pause_namespace::pause(&cluster, change, ask_about_drains(&cluster, args)).await;
        }
        let (install, writer) = (install(&cluster).await?, change.writer(&cluster));
        if !install.is_paused {
            ask_about_drains(&cluster, args).await?;
        }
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
        if change.connection.namespace.is_some() {
            return pause_namespace::resume(&cluster, change).await;
        }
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
