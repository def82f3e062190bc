//! `kubectl idlefirst adopt`

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use idlefirst_core::objects::keys::{MODE, SETTING_PREFIX};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::{Mode, Preset};
use idlefirst_inject::{Options, Outcome, inject};
use idlefirst_k8s::events::Event;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::change::{Change, check_install};
use crate::adopt::{Limits, Turn, Wanted, Workload, WorkloadKind, found, next_turn};
use crate::cluster::{Cluster, Failure, Kind, Writer, block_on, now, object_name, reference_to};
use crate::doctor::program_started_by;
use crate::output::counted;
use crate::status::mode_of;
use crate::terminal;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const BUDGETS: Kind = Kind("/apis/policy/v1", "poddisruptionbudgets");

#[derive(clap::Args)]
#[command(
    after_help = "It can be interrupted, and run again. Afterwards, put the same label and settings in the workload's manifest.\n\n\
    Examples:\n  kubectl idlefirst adopt deployment/worker --mode job\n  \
    kubectl idlefirst adopt statefulset/worker --set 'gauge=:9090/metrics#jobs' --set stop=signal:TSTP"
)]
pub struct Args {
    /// deployment/NAME or statefulset/NAME
    #[arg(value_parser = workload_name)]
    workload: (WorkloadKind, String),
    /// job or service [default: the template's label; else what suits its program; else job]
    #[arg(long, value_parser = mode)]
    mode: Option<Mode>,
    /// A setting for its pods, without the prefix. May be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Replace pods whose work only CPU shows, without asking first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    change: Change,
}

fn workload_name(text: &str) -> Result<(WorkloadKind, String), String> {
    let (kind, name) = text.trim().split_once('/').unwrap_or_default();
    let kind = match kind.to_lowercase().trim_end_matches(".apps") {
        "deployment" | "deployments" | "deploy" => WorkloadKind::Deployment,
        "statefulset" | "statefulsets" | "sts" => WorkloadKind::StatefulSet,
        _ => return Err("write deployment/NAME or statefulset/NAME".into()),
    };
    Ok((kind, object_name(name)?))
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    Mode::parse(text).ok().flatten().ok_or("use job or service")
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like stop=signal:TSTP")?;
    Ok((format!("{SETTING_PREFIX}{}", name.trim().trim_start_matches(SETTING_PREFIX)), value.into()))
}

#[derive(Clone, Copy)]
struct Adoption<'a> {
    cluster: &'a Cluster,
    kind: WorkloadKind,
    name: &'a str,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let (cluster, (kind, name)) = (args.change.connection.open().await?, &args.workload);
        let (adoption, title) =
            (Adoption { cluster: &cluster, kind: *kind, name }, format!("{}/{name}", kind.name().to_lowercase()));
        let workload = adoption.workload().await?;
        check_install(&cluster).await?;
        let program = program_started_by(&workload.template()["spec"]["containers"][0]);
        let wanted = wanted(args, &workload, program)?;
        let steps = workload.steps_before(&wanted).with_context(|| title.clone())?;
        let mut old = adoption.pods(&workload).await?;
        old.retain(|pod| pod.hook().is_none() && !pod.is_deleted());

        if !old.is_empty() {
            adoption.check_admission(&workload.new_pod(&wanted)).await?;
        }
        // Every kind of write is tried first, so that a missing right leaves nothing half done.
        for dry_run in [true, args.change.is_dry_run()] {
            let writer = Writer { cluster: &cluster, dry_run };
            for pod in old.iter().take(usize::from(dry_run)) {
                writer.patch(Kind::PODS, &cluster.namespace, &pod.metadata.name, &wanted.for_live_pod()).await?;
                writer.delete(Kind::PODS, &cluster.namespace, &pod.metadata.name, DeleteParams::default()).await?;
            }
            for (kind, name, patch) in &steps {
                writer.patch(*kind, &cluster.namespace, name, patch).await?;
            }
        }
        if workload.replicas() == 1 && !old.is_empty() {
            terminal::say("note", "it has one replica, so none runs while the new pod starts");
        }
        let writer = args.change.writer(&cluster);
        let replaced = if writer.dry_run {
            let guess = program.map(|program| format!("its command suggests {}", program.name));
            let unknown = "its command shows no known program, so only CPU may be watched: see --set".into();
            terminal::say("note", &old.iter().find_map(found).or(guess).unwrap_or(unknown));
            old.len()
        } else {
            adoption.replace_pods(&writer, &wanted, args.yes).await?
        };
        let outcome = format!("adopted in {} mode, with {} replaced", wanted.mode.name(), counted(replaced, "pod"));
        writer
            .record(reference_to(kind.name(), &workload.object), Event::normal("Adopted", format!("It was {outcome}.")))
            .await;
        if !steps.is_empty() {
            terminal::say("note", &format!("add this to the pod template in its manifest too: {}", wanted.metadata()));
        }
        let fields = json!({"namespace": cluster.namespace, "kind": kind.name(), "name": name, "mode": wanted.mode, "replaced": replaced});
        args.change.done(&format!("{title} {outcome}"), fields)
    })
}

fn wanted(args: &Args, workload: &Workload, program: Option<&Preset>) -> anyhow::Result<Wanted> {
    let labelled = workload.template()["metadata"]["labels"][MODE].as_str().and_then(|label| mode(label).ok());
    let mode = args.mode.or(labelled).or(program.map(|program| program.mode)).unwrap_or(Mode::Job);
    let wanted = Wanted { mode, settings: args.settings.iter().cloned().collect() };
    let mut template = workload.template().clone();
    json_patch::merge(&mut template, &json!({"metadata": wanted.metadata()}));
    let injection = inject(&template, &Options::new("idlefirst")).context("the hook cannot be added")?;
    ensure!(injection.outcome == Outcome::Hooked, "its pods run on Windows");
    injection.errors.first().map_or(Ok(wanted), |error| Err(anyhow!("{error}")))
}

impl Adoption<'_> {
    async fn workload(&self) -> anyhow::Result<Workload> {
        let (Self { cluster, kind, name }, namespace) = (*self, Some(self.cluster.namespace.as_str()));
        let object: Value = cluster.get(kind.api(), namespace, name).await.map_err(|failure| match failure {
            Failure::NotFound(_) => anyhow!("no {} {name} in namespace {}", kind.name(), cluster.namespace),
            other => other.into(),
        })?;
        let mut workload = Workload { kind, object, replica_sets: Vec::new() };
        if kind == WorkloadKind::Deployment {
            let mut sets: Vec<Value> = cluster
                .list(Kind::REPLICA_SETS, namespace, &ListParams::default().labels(&workload.selector()?))
                .await?;
            sets.retain(|set| set["metadata"]["ownerReferences"][0]["uid"] == workload.object["metadata"]["uid"]);
            workload.replica_sets = sets;
        }
        Ok(workload)
    }

    async fn pods(&self, workload: &Workload) -> anyhow::Result<Vec<Pod>> {
        let selection = ListParams::default().labels(&workload.selector()?);
        let mut pods: Vec<Pod> = self.cluster.list(Kind::PODS, Some(&self.cluster.namespace), &selection).await?;
        pods.retain(|pod| pod.workload() == (self.kind.name(), self.name));
        Ok(pods)
    }

    /// A pod that is deleted must get a replacement, and injection adds to what that asks of a quota.
    async fn check_admission(&self, pod: &Value) -> anyhow::Result<()> {
        match (Writer { cluster: self.cluster, dry_run: true }).create(Kind::PODS, &self.cluster.namespace, pod).await {
            Err(Failure::Forbidden(action)) => {
                terminal::say(
                    "warning",
                    &format!("cannot check that a new pod is admitted: no permission to {action}"),
                );
                Ok(())
            }
            result => result.context("nothing was changed, since one more pod would be refused"),
        }
    }

    /// The name of a PodDisruptionBudget that lets none of these pods go now. None too if the user may not look.
    async fn spent_budget(&self, pods: &[Pod]) -> Result<Option<String>, Failure> {
        let all = self.cluster.list(BUDGETS, Some(&self.cluster.namespace), &ListParams::default()).await;
        let all: Vec<PodDisruptionBudget> = if let Err(Failure::Forbidden(_)) = all { Vec::new() } else { all? };
        let is_spent = |budget: &PodDisruptionBudget| {
            let selector = budget.spec.clone().and_then(|spec| Selector::try_from(spec.selector?).ok());
            selector.is_some_and(|selector| pods.iter().any(|pod| selector.matches(&pod.metadata.labels)))
                && json!(budget.status)["disruptionsAllowed"].as_i64().unwrap_or(0) < 1
        };
        Ok(all.into_iter().find(is_spent).and_then(|budget| budget.metadata.name))
    }

    async fn replace_pods(
        &self,
        writer: &Writer<'_>,
        wanted: &Wanted,
        mut accepts_cpu_only: bool,
    ) -> anyhow::Result<usize> {
        let (namespace, began) = (&self.cluster.namespace, now());
        let (mut labelled, mut said, mut last_wait, mut replaced) =
            (BTreeSet::new(), BTreeSet::new(), String::new(), 0);
        loop {
            let workload = self.workload().await?;
            let pods = self.pods(&workload).await?;
            let mut is_settled = true;
            for pod in pods.iter().filter(|pod| pod.hook().is_none() && !pod.is_deleted()) {
                let name = &pod.metadata.name;
                if labelled.insert(pod.metadata.uid.clone()) {
                    let is_missed = replaced > 0 && mode_of(pod).is_some();
                    ensure!(
                        !is_missed,
                        "the new pod {name} got no hook: see kubectl idlefirst doctor, then run this again"
                    );
                    passing(writer.patch(Kind::PODS, namespace, name, &wanted.for_live_pod()).await)?;
                    is_settled = false;
                } else if let Some(note) = found(pod).filter(|note| said.insert(note.clone())) {
                    terminal::say("note", &format!("{name}: {note}"));
                }
            }
            let spent_budget = self.spent_budget(&pods).await?;
            let limits =
                Limits { replicas: workload.replicas(), spent_budget: spent_budget.as_deref(), accepts_cpu_only };
            match next_turn(&pods, &limits, began, now()) {
                Turn::Ask(pod) => {
                    let question = format!(
                        "Only CPU shows the work of {}, so a job that waits would be cut. Go on?",
                        pod.metadata.name
                    );
                    accepts_cpu_only = terminal::confirm(&question);
                    ensure!(
                        accepts_cpu_only,
                        "its old pods were left running: count their work with --set, or pass --yes"
                    );
                }
                Turn::Done => {
                    if let Some((kind, name, patch)) = workload.step_after() {
                        writer.patch(kind, namespace, &name, &patch).await?;
                    }
                    return Ok(replaced);
                }
                Turn::Replace(Pod { metadata, .. }, grace) if is_settled => {
                    // Only the version that was seen: a pod that has turned busy since then stays.
                    let preconditions = Preconditions {
                        uid: Some(metadata.uid.clone()),
                        resource_version: Some(metadata.resource_version.clone()),
                    };
                    let grace_period_seconds = grace.map(|grace| grace.as_secs().try_into().unwrap_or(u32::MAX));
                    let how = DeleteParams {
                        preconditions: Some(preconditions),
                        grace_period_seconds,
                        ..DeleteParams::default()
                    };
                    if passing(writer.delete(Kind::PODS, namespace, &metadata.name, how).await)? {
                        replaced += 1;
                        let finishing = if grace.is_some() { ", which finishes its jobs first" } else { "" };
                        terminal::say("progress", &format!("replacing {}{finishing}", metadata.name));
                    }
                }
                Turn::Wait(why) if why != last_wait => {
                    terminal::say("progress", &why);
                    last_wait = why;
                }
                Turn::Wait(_) | Turn::Replace(..) => {}
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// False if the pod has changed or gone meanwhile.
fn passing(result: Result<(), Failure>) -> Result<bool, Failure> {
    match result {
        Err(Failure::Conflict(_) | Failure::NotFound(_)) => Ok(false),
        result => result.map(|()| true),
    }
}
