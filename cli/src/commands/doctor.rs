//! `kubectl idlefirst doctor`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::{LogRule, Mode, Policy, Setting};
use serde_json::json;

use crate::cluster::{Connection, WorkloadName, block_on, now};
use crate::doctor::logs::Trial;
use crate::doctor::{Check, Diagnosis, Finding, Severity, Snapshot, diagnose, gather, gather_logs};
use crate::manifest::Manifest;
use crate::output::{Data, counted};
use crate::terminal;

const COULD_NOT_CHECK: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = "Exit code: 0 with no findings, 1 with findings, 2 if nothing could be checked.\n\n\
    Examples:\n  kubectl idlefirst doctor -A\n  kubectl idlefirst doctor deployment/worker\n  helm template . | kubectl idlefirst doctor -f -")]
pub struct Args {
    /// Check only this one, such as deployment/worker, and look for its jobs in its logs even if it has no label
    #[arg(value_parser = WorkloadName::parse, conflicts_with_all = ["files", "all_namespaces"])]
    workload: Option<WorkloadName>,
    /// Try this pattern for the line that begins a job on the workload's logs
    #[arg(long, value_name = "REGEX", requires_all = ["workload", "log_end"], allow_hyphen_values = true)]
    log_start: Option<String>,
    /// And this one for the lines that end a job
    #[arg(long, value_name = "REGEX", requires = "log_start", allow_hyphen_values = true)]
    log_end: Option<String>,
    /// Check YAML or JSON files, a directory of them, or - for standard input, and no cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "files")]
    all_namespaces: bool,
    /// Checks to leave out. For one workload, list them in its annotation doctor.idlefirst.io/ignore
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    ignore: Vec<Check>,
    /// The least severity that makes the exit code 1
    #[arg(long, value_name = "SEVERITY", default_value = "warning")]
    fail_on: Severity,
    /// Report a node that has been held this long without a break
    #[arg(long, value_name = "DURATION", default_value = "6h", value_parser = parse_duration)]
    held_for: Duration,
    /// Data for programs
    #[arg(short, long)]
    output: Option<Data>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    check(args).or_else(|error| {
        terminal::say("error", &format!("{error:#}"));
        Ok(COULD_NOT_CHECK.into())
    })
}

/// They are read as a pod's annotations are, so that what passes here can be set.
fn given_patterns(args: &Args) -> anyhow::Result<Option<LogRule>> {
    let (Some(start), Some(end)) = (&args.log_start, &args.log_end) else { return Ok(None) };
    let mut pod: Pod = serde_json::from_value(json!({"spec": {"containers": [{"name": "app"}]}}))?;
    pod.metadata.labels.insert(MODE.into(), Mode::Job.name().into());
    pod.metadata.annotations = [(Setting::LogStart.key(), start.clone()), (Setting::LogEnd.key(), end.clone())].into();
    let policy = Policy::of(&pod).context("the patterns cannot be read")?;
    if let Some(error) = policy.errors.first() {
        return Err(anyhow!("{error}"));
    }
    let rule = policy.logs.context("--log-start and --log-end each need a pattern")?;
    ensure!(
        Trial::of(rule.clone(), &[]).is_ok(),
        "a pattern is too large, or has a letter outside ASCII in square brackets"
    );
    Ok(Some(rule))
}

/// The snapshot, the reads that were not permitted, and where it looked.
async fn look(args: &Args) -> anyhow::Result<(Snapshot, Vec<String>, String)> {
    let given = given_patterns(args)?;
    let cluster = args.connection.open().await?;
    let namespace = if args.all_namespaces { None } else { Some(cluster.namespace.as_str()) };
    let mut scope = namespace.map_or("all namespaces".into(), |name| format!("namespace {name}"));
    let (mut snapshot, mut skipped) = gather(&cluster, namespace).await?;
    if let Some(workload) = &args.workload {
        ensure!(snapshot.narrow_to(workload), "no {workload} in {scope}");
        scope = workload.to_string();
    }
    if !args.ignore.contains(&Check::LogPatterns) {
        skipped.extend(gather_logs(&cluster, &mut snapshot, args.workload.is_some(), given.as_ref()).await);
    }
    Ok((snapshot, skipped, scope))
}

fn check(args: &Args) -> anyhow::Result<ExitCode> {
    let (snapshot, skipped, scope) = match args.files.is_empty() {
        true => block_on(look(args))?,
        false => (read(args)?, Vec::new(), "the files".into()),
    };
    let Diagnosis { managed_workloads, mut findings, skipped: unchecked } = diagnose(&snapshot, args.held_for, now());
    findings.retain(|finding| !args.ignore.contains(&finding.check));
    let fails = findings.iter().any(|finding| finding.severity <= args.fail_on);
    terminal::print(&match args.output {
        Some(data) => {
            let logs: Vec<_> = snapshot.trials().map(|(object, trial)| trial.fields(&object)).collect();
            data.render(&json!({
                "managedWorkloads": managed_workloads, "findings": findings, "logs": logs,
                "notPermitted": skipped, "skipped": unchecked,
            }))?
        }
        None => {
            let total = if findings.is_empty() { "No findings".into() } else { counted(findings.len(), "finding") };
            let each: String = findings.iter().map(paragraph).collect();
            let logs: String = snapshot.trials().map(|(object, trial)| trial.paragraph(&object) + "\n").collect();
            format!("{each}{logs}{total}: {} in {scope}.\n", counted(managed_workloads, "managed workload"))
        }
    })?;
    unchecked.iter().for_each(|object| terminal::say("skipped", object));
    if managed_workloads > 0 && args.files.is_empty() && args.output.is_none() {
        terminal::say("note", "kubectl drain needs --delete-emptydir-data, since the hook lives in an emptyDir");
    }
    if !skipped.is_empty() {
        terminal::say("note", &format!("some checks were left out, for want of permission to {}", skipped.join("; ")));
    }
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn paragraph(Finding { check, severity, object, file, cause, fix }: &Finding) -> String {
    let severity = if *severity == Severity::Error { "error" } else { "warning" };
    let file = file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default();
    format!("{severity}[{}]: {object}{file}\n  Cause: {cause}\n  Fix:   {fix}\n\n", check.name())
}

/// As for kubectl, a directory stands for the manifests directly in it.
fn manifests_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.with_context(|| path.display().to_string())?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    Ok(files)
}

fn read(args: &Args) -> anyhow::Result<Snapshot> {
    let (mut snapshot, mut objects) = (Snapshot::default(), 0);
    let namespace = args.connection.namespace.as_deref().unwrap_or_default();
    for path in args.files.iter().map(|path| manifests_at(path)).collect::<anyhow::Result<Vec<_>>>()?.concat() {
        let Manifest { source, mut documents, .. } = Manifest::load(&path)?;
        for document in &mut documents {
            for mut object in document.objects().with_context(|| source.clone())? {
                object.pod().with_context(|| source.clone())?;
                snapshot.add(&object.origin.group, &object.origin.kind, object.value.take(), namespace, Some(&source));
                objects += 1;
            }
        }
    }
    // In a pipeline, empty input means that the command before has failed.
    ensure!(objects > 0, "the input holds no objects");
    Ok(snapshot)
}
