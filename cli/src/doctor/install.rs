//! Checks of idlefirst's own parts.

use std::collections::BTreeMap;
use std::time::Duration;

use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protection::sweep::agents_detail;

use super::snapshot::{Live, Snapshot};
use super::{Check, Finding, Severity};
use crate::cluster::Presence;
use crate::output::counted;
use crate::status::mode_of;

/// Time for a new node to start its agent, and for an agent to publish a new pod's state.
const SETTLING: Duration = Duration::from_secs(120);

pub(super) fn findings(snapshot: &Snapshot, now: Moment) -> Vec<Finding> {
    let Some(live) = &snapshot.live else { return Vec::new() };
    if matches!(live.presence, Presence::Absent) {
        let fix = "Install its Helm chart, or choose another cluster with --context.";
        return vec![Check::NotInstalled.found("idlefirst is not installed in this cluster.", fix).about("Cluster")];
    }
    let paused = live.presence.is_paused().then(|| {
        let cause = "idlefirst is paused, so nothing is injected, guarded or protected, and no drain waits.";
        Check::Paused.found(cause, "Run kubectl idlefirst resume").about("Cluster")
    });
    controller_down(live)
        .into_iter()
        .chain(paused)
        .chain(metrics_clash(live))
        .chain(no_agent(snapshot, live, now))
        .collect()
}

pub(super) fn paused_namespace(name: &str) -> Finding {
    let cause = "idlefirst is paused in it, so none of its pods is protected, and no drain waits.";
    Check::Paused.found(cause, format!("Run kubectl idlefirst resume -n {name}")).about(&format!("Namespace {name}"))
}

fn metrics_clash(live: &Live) -> Option<Finding> {
    let mut servers = live.api_services.iter().filter(|one| one["spec"]["group"] == "custom.metrics.k8s.io");
    let other = servers.find(|one| one["spec"]["service"]["name"] != "idlefirst-controller")?;
    let cause = "Another server has custom.metrics.k8s.io too, and HPAs ask only one, so some get no value.";
    let fix =
        "Set the chart's customMetrics.enabled=false, and let that server read idlefirst's metrics from Prometheus.";
    Some(Check::MetricsClash.found(cause, fix).about(&format!("APIService {}", other["metadata"]["name"].as_str()?)))
}

fn controller_down(live: &Live) -> Option<Finding> {
    let (controller, namespace) = (live.controller.as_ref()?, &live.presence.install()?.namespace);
    (controller["status"]["readyReplicas"].as_u64().unwrap_or(0) == 0).then(|| {
        let cause = "No replica is ready, so new pods get no hook, and evictions are not guarded.";
        let fix = format!("See why: kubectl describe pods -n {namespace} -l app.kubernetes.io/component=controller");
        Check::ControllerDown.found(cause, fix).about(&format!("Deployment {namespace}/idlefirst-controller"))
    })
}

fn no_agent(snapshot: &Snapshot, live: &Live, now: Moment) -> Vec<Finding> {
    let needs_agent = |node: &&Node| {
        let age = now.since(node.metadata.creation_timestamp.unwrap_or_default());
        !node.has_label("kubernetes.io/os=windows") && !node.is_leaving() && age >= SETTLING
    };
    let mut managed_pods: BTreeMap<&str, usize> = BTreeMap::new();
    if live.nodes_with_agent.is_some() {
        managed_pods.extend(live.nodes.iter().filter(needs_agent).map(|node| (node.metadata.name.as_str(), 0)));
    }
    for pod in snapshot.pods().filter(|pod| mode_of(pod).is_some() && !pod.spec.node_name.is_empty()) {
        // For someone who may not see the agents, a pod that none has written to is the sign.
        let is_unserved =
            agents_detail(pod).is_none() && pod.status.ready_since.is_some_and(|since| now.since(since) >= SETTLING);
        if live.nodes_with_agent.is_some() || (is_unserved && !snapshot.is_dry_run()) {
            *managed_pods.entry(&pod.spec.node_name).or_default() += 1;
        }
    }
    managed_pods.retain(|node, _| live.nodes_with_agent.as_ref().is_none_or(|served| !served.contains(*node)));
    let finding = |(node, pods): (&str, usize)| {
        let lack = match live.nodes_with_agent {
            Some(_) => "It has no ready agent",
            None => "No agent has published anything on it (nor would one in a dry run)",
        };
        let (severity, loss) = match pods {
            0 => (Severity::Warning, "managed pods that come here will not be ranked or protected".into()),
            _ => (Severity::Error, format!("the state of its {} is missing or stale", counted(pods, "managed pod"))),
        };
        let fix = format!(
            "See why: kubectl get pods -A -o yaml -l app.kubernetes.io/name=idlefirst --field-selector spec.nodeName={node}. \
             If it has no agent's pod, widen the chart's agent.nodeSelector, agent.affinity or agent.tolerations. \
             If no node has one, label idlefirst's namespace pod-security.kubernetes.io/enforce=privileged."
        );
        Finding { severity, ..Check::NoAgent.found(format!("{lack}, so {loss}."), fix).about(&format!("Node {node}")) }
    };
    managed_pods.into_iter().map(finding).collect()
}
