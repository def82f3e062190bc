//! Reads a `Snapshot` from a cluster. What the user may not read is skipped, and named.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{LogRule, Mode, Policy};
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::protocol::wire::PodList;
use kube::api::ListParams;
use serde_json::Value;

use super::Check;
use super::logs::{Advice, needs_advice, own_patterns, read_logs};
use super::snapshot::{Live, Snapshot, Workload};
use crate::cluster::{Cluster, Failure, Kind};
use crate::output::safe;
use crate::status::Verdicts;

/// Each with its API group and its kind.
const NAMESPACED: [(Kind, &str, &str); 7] = [
    (Kind::DEPLOYMENTS, "apps", "Deployment"),
    (Kind::STATEFUL_SETS, "apps", "StatefulSet"),
    (Kind::DAEMON_SETS, "apps", "DaemonSet"),
    (Kind("/apis/batch/v1", "jobs"), "batch", "Job"),
    (Kind("/apis/batch/v1", "cronjobs"), "batch", "CronJob"),
    (Kind("/apis/autoscaling/v2", "horizontalpodautoscalers"), "autoscaling", "HorizontalPodAutoscaler"),
    (Kind::QUOTAS, "", "ResourceQuota"),
];
const API_SERVICES: Kind = Kind("/apis/apiregistration.k8s.io/v1", "apiservices");
const LOGS_AT_ONCE: usize = 8;
const NODE_POOLS: Kind = Kind("/apis/karpenter.sh/v1", "nodepools");

#[derive(Default)]
struct Skipped(Vec<String>);

impl Skipped {
    /// None for what is forbidden, or is of a kind that the cluster lacks.
    fn allow<T>(&mut self, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Failure::Forbidden(action)) => self.0.push(action),
            Err(Failure::NotFound(_)) => {}
            Err(failure) => return Err(failure),
        }
        Ok(None)
    }
}

/// None if one pod has held the node all along: a long job is what protection is for.
fn held_in_turns_since(list: &PodList) -> Option<Moment> {
    let mut holds = list.pods.iter().filter_map(|pod| pod.protection);
    list.held_since.filter(|since| holds.all(|hold| hold.since > *since))
}

/// The snapshot, and the reads that were not permitted.
pub async fn gather(cluster: &Cluster, namespace: Option<&str>) -> Result<(Snapshot, Vec<String>), Failure> {
    let (mut snapshot, mut skipped, all) = (Snapshot::default(), Skipped::default(), ListParams::default());
    for (kind, group, name) in NAMESPACED {
        skipped
            .allow(cluster.each(kind, namespace, &all, |object| snapshot.add(group, name, object, "", None)).await)?;
    }
    cluster.each(Kind::PODS, namespace, &all, |pod| snapshot.add_pod(pod)).await?;
    let namespaces = match namespace {
        Some(name) => match cluster.get::<Value>(Kind::NAMESPACES, None, name).await {
            Err(Failure::NotFound(_)) => {
                return Err(Failure::Other(format!("no namespace {name}: kubectl get namespaces lists them")));
            }
            result => result.map(|one| vec![one]),
        },
        None => cluster.list(Kind::NAMESPACES, None, &all).await,
    };
    skipped.allow(namespaces)?.into_iter().flatten().for_each(|object| snapshot.add("", "Namespace", object, "", None));
    snapshot.node_pools = skipped.allow(cluster.list(NODE_POOLS, None, &all).await)?.unwrap_or_default();

    let presence = cluster.presence().await?;
    let (mut controller, mut agents, mut held_in_turns, mut verdicts) = (None, None, BTreeMap::new(), Verdicts::new());
    if let Some(install) = presence.install() {
        controller = skipped.allow(cluster.controller(install).await)?.flatten();
        agents = skipped.allow(cluster.agents(&presence, None).await)?;
    } else if matches!(presence, crate::cluster::Presence::Hidden) {
        skipped.0.push(Kind::DAEMON_SETS.action("list", None));
    }
    if let Some(agents) = &agents {
        let has_more_to_say = |pod: &&Pod| {
            presence.is_dry_run() || agents_detail(pod).is_some_and(|detail| detail.is_protected() || pod.is_deleted())
        };
        let nodes: BTreeSet<_> =
            snapshot.pods().filter(has_more_to_say).map(|pod| pod.spec.node_name.as_str()).collect();
        let (answers, failure) = cluster.ask_all::<PodList>(agents, nodes).await;
        if let Some(Failure::Forbidden(action)) = failure {
            skipped.0.push(action);
        }
        held_in_turns
            .extend(answers.iter().filter_map(|(node, list)| Some((node.clone(), held_in_turns_since(list)?))));
        verdicts.extend(answers.into_values().flat_map(|list| list.pods).map(|pod| (pod.uid.clone(), pod)));
    }
    let nodes = skipped.allow(cluster.list(Kind::NODES, None, &all).await)?.unwrap_or_default();
    let nodes_with_agent = agents.map(|agents| agents.nodes().map(str::to_owned).collect());
    let mut api_services = Vec::new();
    if controller.as_ref().is_some_and(|controller| controller["spec"].to_string().contains("--custom-metrics-port")) {
        api_services = skipped.allow(cluster.list(API_SERVICES, None, &all).await)?.unwrap_or_default();
    }
    snapshot.live = Some(Live { presence, nodes_with_agent, nodes, controller, api_services, held_in_turns, verdicts });
    Ok((snapshot, skipped.0))
}

/// The policy that says which containers' logs to read. A workload that the user has named needs no label.
fn policy_for_logs(workload: &Workload, snapshot: &Snapshot, is_named: bool) -> Option<Policy> {
    let mut pod = workload.pods.first()?.clone();
    let managed = workload.resolve(snapshot).ok().flatten().map(|managed| managed.policy);
    if !is_named {
        return managed.filter(|policy| needs_advice(policy) && !workload.ignores(Check::LogPatterns));
    }
    pod.metadata.labels.insert(MODE.into(), Mode::Job.name().into());
    managed.or_else(|| Policy::of(&pod))
}

/// Adds what the workloads' logs say, and gives the read that was not permitted. `given` stands in for their patterns.
pub async fn gather_logs(
    cluster: &Cluster,
    snapshot: &mut Snapshot,
    is_named: bool,
    given: Option<&LogRule>,
) -> Option<String> {
    let wanted = snapshot
        .workloads
        .iter()
        .filter_map(|(key, workload)| Some((key.clone(), workload, policy_for_logs(workload, snapshot, is_named)?)));
    let reads = wanted.map(async |(key, workload, policy)| {
        let logs = read_logs(cluster, &workload.pods, &policy.containers).await;
        (key, logs.map(|logs| Advice::of(given.or(own_patterns(&policy)), &logs)))
    });
    let answers: Vec<_> = futures::stream::iter(reads).buffered(LOGS_AT_ONCE).collect().await;
    let mut forbidden = None;
    for (key, answer) in answers {
        let Some(workload) = snapshot.workloads.get_mut(&key) else { continue };
        match answer {
            Ok(advice) if is_named && advice.trials().next().is_none() => {
                let note = "no lines of its logs look like the start and the end of a job";
                snapshot.skipped.push(safe(&format!("{}: {note}", workload.title())));
            }
            Ok(advice) => workload.advice = advice,
            Err(Failure::Forbidden(action)) => forbidden = forbidden.or(Some(action)),
            Err(failure) => snapshot.skipped.push(safe(&format!("the logs of {}: {failure}", workload.title()))),
        }
    }
    forbidden
}
