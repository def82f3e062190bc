//! `kubectl idlefirst adopt`

use std::process::ExitCode;

use anyhow::{bail, ensure};
use futures::StreamExt;
use idlefirst_core::objects::keys::SETTING_PREFIX;
use idlefirst_core::policy::Mode;
use idlefirst_k8s::events::Event;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::change::{Change, check_install};
use super::signals::interruption;
use crate::adopt::{Ending, Plan, Replacement, Target, Wishes, WorkloadKind, all_in};
use crate::cluster::{Cluster, Kind, WorkloadName, block_on, reference_to};
use crate::output::counted;
use crate::terminal;

/// So that one long job does not hold up a whole namespace.
const WORKLOADS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "It can be interrupted, and run again. Afterwards, put the same label and settings in the workload's manifest.\n\n\
    Examples:\n  kubectl idlefirst adopt deployment/worker --mode job\n  \
    kubectl idlefirst adopt statefulset/worker --set 'gauge=:9090/metrics#jobs' --set stop=signal:TSTP\n  \
    kubectl idlefirst adopt --all -n jobs"
)]
pub struct Args {
    /// deployment/NAME, statefulset/NAME, or rollout/NAME for Argo's
    #[arg(value_parser = workload_name, required_unless_present = "all")]
    workload: Option<(WorkloadKind, String)>,
    /// Every workload of those kinds in the namespace
    #[arg(long, conflicts_with = "workload")]
    all: bool,
    /// job or service [default: the template's label; else what suits its program; else job]
    #[arg(long, value_parser = mode)]
    mode: Option<Mode>,
    /// A setting for its pods, without the prefix. May be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Ask nothing: take the log patterns that are offered, and replace pods whose work only CPU shows
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    change: Change,
}

fn workload_name(text: &str) -> Result<(WorkloadKind, String), String> {
    let typed = WorkloadName::kind_named(text.trim().split_once('/').unwrap_or_default().0);
    let kind = WorkloadKind::ALL.into_iter().find(|kind| Some(kind.name()) == typed);
    let kind = kind.ok_or("write deployment/NAME, statefulset/NAME or rollout/NAME, or pass --all for a namespace")?;
    Ok((kind, WorkloadName::parse(text)?.name))
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    Mode::parse(text).ok().flatten().ok_or("use job or service")
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like stop=signal:TSTP")?;
    Ok((format!("{SETTING_PREFIX}{}", name.trim().trim_start_matches(SETTING_PREFIX)), value.into()))
}

/// What has become of each workload so far.
#[derive(Default)]
struct Results {
    adopted: Vec<(String, Value)>,
    failed: Vec<Value>,
}

impl Results {
    /// One workload that cannot be adopted does not stop the others.
    fn fail(&mut self, target: &Target, error: &anyhow::Error) {
        target.say("error", &format!("{error:#}"));
        self.failed.push(json!({"kind": target.kind.name(), "name": target.name}));
    }

    async fn add(
        &mut self,
        Plan { target, wanted, object, changes_template, .. }: &Plan<'_>,
        replaced: usize,
        change: &Change,
    ) {
        let (cluster, kind) = (target.cluster, target.kind.name());
        let outcome = format!("adopted in {} mode, with {} replaced", wanted.mode.name(), counted(replaced, "pod"));
        change
            .writer(cluster)
            .record(reference_to(kind, object), Event::normal("Adopted", format!("It was {outcome}.")))
            .await;
        if *changes_template {
            target.say("note", &format!("add this to the pod template in its manifest too: {}", wanted.metadata()));
        }
        let fields = json!({
            "namespace": cluster.namespace, "kind": kind, "name": target.name, "mode": wanted.mode,
            "settings": wanted.settings, "replaced": replaced,
        });
        self.adopted.push((format!("{} {outcome}", target.title()), fields));
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = args.change.connection.open().await?;
        check_install(&cluster).await?;
        let (settings, dry_run) = (args.settings.iter().cloned().collect(), args.change.is_dry_run());
        let wishes = Wishes { mode: args.mode, settings, yes: args.yes, dry_run };
        let (mut plans, mut results) = (Vec::new(), Results::default());
        for target in targets(&cluster, args).await? {
            match Plan::make(target.clone(), &wishes).await {
                Ok(plan) => plans.push(plan),
                Err(error) => results.fail(&target, &error),
            }
        }
        if dry_run {
            for plan in &plans {
                results.add(plan, plan.old_pods, &args.change).await;
            }
        } else {
            replace_all(&cluster, plans, args, &mut results).await?;
        }
        print(&results, args)
    })
}

async fn targets<'a>(cluster: &'a Cluster, args: &Args) -> anyhow::Result<Vec<Target<'a>>> {
    if let Some((kind, name)) = args.workload.clone() {
        return Ok(vec![Target { cluster, kind, name }]);
    }
    let targets = all_in(cluster).await?;
    ensure!(!targets.is_empty(), "no Deployment, StatefulSet or Rollout to adopt in namespace {}", cluster.namespace);
    if !args.yes && !args.change.is_dry_run() {
        let titles: Vec<_> = targets.iter().map(Target::title).collect();
        let question = format!("Replace the pods of {}?", titles.join(", "));
        ensure!(terminal::confirm(&question), "nothing was changed: answer y, or pass --yes");
    }
    Ok(targets)
}

async fn replace_all(
    cluster: &Cluster,
    plans: Vec<Plan<'_>>,
    args: &Args,
    results: &mut Results,
) -> anyhow::Result<()> {
    // Under a quota, one workload's new pod could take the room that another's replacement was counting on.
    let quotas = cluster.list::<Value>(Kind::QUOTAS, Some(&cluster.namespace), &ListParams::default()).await;
    let at_once = if quotas.is_ok_and(|quotas| quotas.is_empty()) { WORKLOADS_AT_ONCE } else { 1 };
    let mut replacements: Vec<_> = plans.into_iter().map(|plan| Replacement::new(plan, args.yes)).collect();
    let all = async {
        let runs = replacements.iter_mut().map(async |replacement| {
            let result = replacement.run().await;
            replacement.tidy_up(Ending::Failed).await;
            (replacement, result)
        });
        let mut runs = futures::stream::iter(runs).buffer_unordered(at_once);
        while let Some((Replacement { plan, replaced, .. }, result)) = runs.next().await {
            match result {
                Ok(()) => results.add(plan, *replaced, &args.change).await,
                Err(error) => results.fail(&plan.target, &error),
            }
        }
    };
    tokio::select! {
        () = all => return Ok(()),
        () = interruption()? => {}
    }
    tokio::select! {
        _ = futures::future::join_all(replacements.iter_mut().map(|one| one.tidy_up(Ending::Interrupted))) => {}
        () = interruption()? => {}
    }
    bail!("interrupted: run this again to go on")
}

fn print(Results { adopted, failed }: &Results, args: &Args) -> anyhow::Result<ExitCode> {
    if args.all {
        adopted.iter().for_each(|(line, _)| terminal::say("done", line));
        let line = format!("{} of {} adopted", adopted.len(), counted(adopted.len() + failed.len(), "workload"));
        let workloads: Vec<_> = adopted.iter().map(|(_, fields)| fields).collect();
        args.change.done(&line, json!({"workloads": workloads, "failed": failed}))?;
    } else if let Some((line, fields)) = adopted.first() {
        args.change.done(line, fields.clone())?;
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
