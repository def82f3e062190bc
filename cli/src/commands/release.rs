//! `kubectl idlefirst release`

use std::process::ExitCode;

use anyhow::{bail, ensure};
use idlefirst_core::objects::keys::{HOLD_REASON, MODE, PROTECTION, RELEASED};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::Setting;
use idlefirst_core::protection::sweep::published_keys;
use idlefirst_core::work::State;
use idlefirst_k8s::events::{Event, reference};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::change::{Change, annotate, managed_pod};
use crate::cluster::{Cluster, Failure, Kind, PodName, WorkloadName, Writer, block_on, now, object_name, pod_name};
use crate::output::{counted, span};
use crate::status::{PodRow, mode_of, protected_by_hand};
use crate::terminal;

#[derive(Clone)]
enum Target {
    Pod(PodName),
    Workload(WorkloadName),
    Node(String),
}

#[derive(clap::Args)]
#[command(after_help = "It deletes nothing. A release lapses once the pod has been idle.\n\n\
    Examples:\n  kubectl idlefirst release worker-7xk2p\n  kubectl idlefirst release deployment/worker\n  kubectl idlefirst release node/node-3 --yes")]
pub struct Args {
    /// A pod; or deployment/NAME, another workload or node/NAME, for each of its managed pods
    #[arg(value_parser = target)]
    pod: Target,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    change: Change,
}

fn target(text: &str) -> Result<Target, String> {
    match text.trim().split_once('/') {
        Some(("node" | "nodes" | "no", name)) => object_name(name).map(Target::Node),
        Some((kind, _)) if WorkloadName::kind_named(kind).is_some() => WorkloadName::parse(text).map(Target::Workload),
        _ => pod_name(text).map(Target::Pod),
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = args.change.connection.open().await?;
        let pods = match &args.pod {
            Target::Pod(name) => vec![managed_pod(&cluster, name).await?],
            Target::Workload(name) => pods_of_workload(&cluster, name).await?,
            Target::Node(name) => pods_of_node(&cluster, args.change.connection.namespace.as_deref(), name).await?,
        };
        // So that a pod which the user may not patch leaves none released.
        for pod in &pods {
            release(&Writer { cluster: &cluster, dry_run: true }, pod).await?;
        }
        let rows: Vec<_> = pods.iter().map(|pod| PodRow::of(pod, None)).collect();
        for row in rows.iter().filter(|row| row.state != Some(State::Idle)) {
            terminal::say("at risk", &format!("{}/{} is {}", row.namespace, row.name, work(row)));
        }
        let count = counted(pods.len(), "pod");
        if !args.yes && !args.change.is_dry_run() && !pods.is_empty() {
            let question = format!("End the protection and the drain of {count}?");
            ensure!(terminal::confirm(&question), "nothing was released: answer y, or pass --yes");
        }
        let writer = args.change.writer(&cluster);
        for (pod, row) in pods.iter().zip(&rows) {
            release(&writer, pod).await?;
            let note = format!("Its protection and its drain were ended by hand. It was {}.", work(row));
            writer.record(reference(pod), Event::warning("Released", note)).await;
            if let Some(key) = protected_by_hand(pod) {
                terminal::say("warning", &format!("{} still has {key}, which someone else has set", row.name));
            }
        }
        args.change.done(&format!("{count} released"), json!({"pods": rows}))
    })
}

fn work(row: &PodRow) -> String {
    match row.state.zip(row.since) {
        Some((state, since)) => format!("{} for {} ({})", state.name(), span(now().since(since)), row.reason),
        None => format!("of unknown state ({})", row.reason),
    }
}

/// By their owners, so that the draining pods of a workload that has been deleted are found too.
async fn pods_of_workload(cluster: &Cluster, workload: &WorkloadName) -> anyhow::Result<Vec<Pod>> {
    let (namespace, wanted) = (&cluster.namespace, (workload.kind, workload.name.as_str()));
    let mut pods: Vec<Pod> = cluster.list(Kind::PODS, Some(namespace), &ListParams::default().labels(MODE)).await?;
    let is_its = |pod: &Pod| {
        pod.workload() == wanted || pod.controller().is_some_and(|owner| (&*owner.kind, &*owner.name) == wanted)
    };
    pods.retain(|pod| is_its(pod) && mode_of(pod).is_some() && !pod.is_finished());
    ensure!(
        !pods.is_empty(),
        "{workload} has no managed pod in namespace {namespace}: kubectl idlefirst status -A lists them"
    );
    Ok(pods)
}

async fn pods_of_node(cluster: &Cluster, namespace: Option<&str>, node: &str) -> anyhow::Result<Vec<Pod>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let mut pods: Vec<Pod> = cluster.list(Kind::PODS, namespace, &on_node).await?;
    if pods.is_empty()
        && let Err(Failure::NotFound(_)) = cluster.get::<Value>(Kind::NODES, None, node).await
    {
        bail!("no node {node}: kubectl get nodes lists them");
    }
    pods.retain(|pod| mode_of(pod).is_some() && !pod.is_finished());
    Ok(pods)
}

/// It takes the protection off too, since the agent may be what is broken.
async fn release(writer: &Writer<'_>, pod: &Pod) -> Result<(), Failure> {
    let mut annotations = json!({RELEASED: now(), Setting::BusyUntil.key(): null, HOLD_REASON: null});
    for key in published_keys(pod).into_iter().filter(|key| PROTECTION.iter().any(|(own, _)| own == key)) {
        annotations[key] = Value::Null;
    }
    match writer.patch(Kind::PODS, &pod.metadata.namespace, &pod.metadata.name, &annotate(pod, annotations)).await {
        Err(Failure::NotFound(_)) => Ok(()),
        result => result,
    }
}
