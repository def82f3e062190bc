//! Reads a workload and what belongs to it, and changes its template.

use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::Mode;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::template::{Step, Workload, WorkloadKind, is_observed};
use crate::cluster::{Cluster, Failure, Kind, Writer};
use crate::output::span;
use crate::terminal;

const BUDGETS: Kind = Kind("/apis/policy/v1", "poddisruptionbudgets");
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Argo's controller has a cache of its own, and nothing shows when a ReplicaSet's change has reached that.
const ARGO_CACHE_LAG: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Target<'a> {
    pub cluster: &'a Cluster,
    pub kind: WorkloadKind,
    pub name: String,
}

/// Empty if the cluster lacks the kind, or the user may not list it.
async fn visible<T: DeserializeOwned>(cluster: &Cluster, kind: Kind) -> Result<Vec<T>, Failure> {
    match cluster.list(kind, Some(&cluster.namespace), &ListParams::default()).await {
        Err(Failure::Forbidden(_) | Failure::NotFound(_)) => Ok(Vec::new()),
        result => result,
    }
}

/// The namespace's workloads, but for those that have opted out, those that an operator owns, and idlefirst's own.
pub async fn all_in(cluster: &Cluster) -> Result<Vec<Target<'_>>, Failure> {
    let mut targets = Vec::new();
    for kind in WorkloadKind::ALL {
        let objects: Vec<Value> = match kind {
            WorkloadKind::Rollout => visible(cluster, kind.api()).await?,
            _ => cluster.list(kind.api(), Some(&cluster.namespace), &ListParams::default()).await?,
        };
        for object in objects {
            let target = Target { cluster, kind, name: object["metadata"]["name"].as_str().unwrap_or_default().into() };
            let labels = &object["spec"]["template"]["metadata"]["labels"];
            let is_off = labels[MODE].as_str().is_some_and(|label| Mode::parse(label) == Ok(None));
            if let Some(owner) = object["metadata"]["ownerReferences"][0]["kind"].as_str() {
                target.say("skipped", &format!("its {owner} would undo the change, so put the label there"));
            } else if !is_off && labels["app.kubernetes.io/name"] != "idlefirst" {
                targets.push(target);
            }
        }
    }
    Ok(targets)
}

impl Target<'_> {
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind.name().to_lowercase(), self.name)
    }

    pub fn say(&self, level: &str, message: &str) {
        terminal::say(level, &format!("{}: {message}", self.title()));
    }

    pub(super) async fn workload(&self) -> anyhow::Result<Workload> {
        let (Self { cluster, kind, name }, namespace) = (self, Some(self.cluster.namespace.as_str()));
        let object: Value = cluster.get(kind.api(), namespace, name).await.map_err(|failure| match failure {
            Failure::NotFound(_) => anyhow!("no {} {name} in namespace {}", kind.name(), cluster.namespace),
            other => other.into(),
        })?;
        ensure!(
            object["spec"]["workloadRef"].is_null(),
            "it takes its template from another object by workloadRef, which cannot change without a rollout"
        );
        let mut workload = Workload { kind: *kind, object, replica_sets: Vec::new() };
        if *kind != WorkloadKind::StatefulSet {
            let selection = ListParams::default().labels(&workload.selector()?);
            let mut sets: Vec<Value> = cluster.list(Kind::REPLICA_SETS, namespace, &selection).await?;
            sets.retain(|set| set["metadata"]["ownerReferences"][0]["uid"] == workload.object["metadata"]["uid"]);
            workload.replica_sets = sets;
        }
        Ok(workload)
    }

    /// Its status tells of a rollout only once its controller has seen its last change, which may be an HPA's.
    pub(super) async fn observed_workload(&self) -> anyhow::Result<Workload> {
        let workload = self.workload().await?;
        if is_observed(&workload.object) {
            return Ok(workload);
        }
        self.wait_observed(self.kind.api(), &self.name).await?;
        self.workload().await
    }

    async fn wait_observed(&self, kind: Kind, name: &str) -> anyhow::Result<()> {
        let began = Instant::now();
        while !is_observed(&self.cluster.get(kind, Some(&self.cluster.namespace), name).await?) {
            let patience = span(CONTROLLER_PATIENCE);
            ensure!(
                began.elapsed() < CONTROLLER_PATIENCE,
                "no controller has taken up the change to {name} in {patience}"
            );
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    /// A controller that saw a later step before an earlier one would start a rollout.
    pub(super) async fn take(&self, steps: &[Step]) -> anyhow::Result<()> {
        let writer = Writer { cluster: self.cluster, dry_run: false };
        for (kind, name, patch) in steps {
            writer.patch(*kind, &self.cluster.namespace, name, patch).await?;
            self.wait_observed(*kind, name).await?;
            if self.kind == WorkloadKind::Rollout && *kind == Kind::REPLICA_SETS {
                tokio::time::sleep(ARGO_CACHE_LAG).await;
            }
        }
        Ok(())
    }

    pub(super) async fn pods(&self, workload: &Workload) -> anyhow::Result<Vec<Pod>> {
        let selection = ListParams::default().labels(&workload.selector()?);
        let mut pods: Vec<Pod> = self.cluster.list(Kind::PODS, Some(&self.cluster.namespace), &selection).await?;
        pods.retain(|pod| pod.workload() == (self.kind.name(), &*self.name) && !pod.is_finished());
        Ok(pods)
    }

    /// The name of a Rollout that takes its template from this Deployment.
    pub(super) async fn referring_rollout(&self) -> Result<Option<String>, Failure> {
        let refers = |rollout: &Value| {
            let reference = &rollout["spec"]["workloadRef"];
            reference["kind"] == self.kind.name() && reference["name"] == *self.name
        };
        let rollouts: Vec<Value> = visible(self.cluster, Kind::ROLLOUTS).await?;
        Ok(rollouts.into_iter().find(refers).and_then(|rollout| rollout["metadata"]["name"].as_str().map(String::from)))
    }

    /// The name of a PodDisruptionBudget that lets none of these pods go now.
    pub(super) async fn spent_budget(&self, pods: &[Pod]) -> Result<Option<String>, Failure> {
        let is_spent = |budget: &PodDisruptionBudget| {
            let selector = budget.spec.clone().and_then(|spec| Selector::try_from(spec.selector?).ok());
            selector.is_some_and(|selector| pods.iter().any(|pod| selector.matches(&pod.metadata.labels)))
                && json!(budget.status)["disruptionsAllowed"].as_i64().unwrap_or(0) < 1
        };
        Ok(visible(self.cluster, BUDGETS).await?.into_iter().find(is_spent).and_then(|budget| budget.metadata.name))
    }
}
