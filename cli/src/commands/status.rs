//! `kubectl idlefirst status`

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::StreamExt;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::protocol::wire::PodList;
use idlefirst_k8s::slim::Slim;
use idlefirst_k8s::watch::{Change, watch};
use kube::Api;
use kube::api::ListParams;
use kube::runtime::watcher;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior};

use crate::cluster::{Cluster, Connection, Failure, Kind, NOT_INSTALLED, Presence, block_on, now};
use crate::output::Data;
use crate::status::{self, Columns, NodeRow, PodRow, Verdicts, mode_of};
use crate::terminal;

const REDRAW_EVERY: Duration = Duration::from_secs(1);
/// For what a watch of pods does not bring: Nodes, and a dry run's verdicts.
const ASK_AGAIN_EVERY: Duration = Duration::from_secs(5);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Wide,
    Json,
    Yaml,
}

const AFTER_HELP: &str = "\
Columns:
  ORDER      The place in the next scale-down of its ReplicaSet, StatefulSet or Job. In a rollout each
             ReplicaSet counts from 1, the oldest first. With -l, only selected pods count. Among pods
             of equal cost, the order can change as they age
  STATE      As published, like FOR and REASON: the reason is that of the last change
  PROTECTED  The time left, or: handed over, expired, released, by hand, overdue (the agent should
             have lifted it)
  DRAIN      For a terminating pod: the time so far and its limit, or: ended, no hook

Examples:
  kubectl idlefirst status -l app=worker --watch
  kubectl idlefirst status --nodes";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Show each node, what holds it and until when. Without -n, that covers every namespace that you may read
    #[arg(long)]
    nodes: bool,
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// A label selector for pods, such as app=worker
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Keep showing changes
    #[arg(short, long)]
    watch: bool,
    /// More columns, or data for programs
    #[arg(short, long)]
    output: Option<Output>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Pods(Vec<PodRow>),
    Nodes(Vec<NodeRow>),
}

/// What is not on the pods.
#[derive(Default)]
struct Extras {
    nodes: Vec<Node>,
    verdicts: Verdicts,
}

struct View<'a> {
    args: &'a Args,
    cluster: &'a Cluster,
    namespace: Option<&'a str>,
    dry_run: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = args.connection.open().await?;
        let (namespace, pods) = list(args, &cluster).await?;
        let presence = cluster.presence().await?;
        if matches!(presence, Presence::Absent) && pods.iter().all(|pod| agents_detail(pod).is_none()) {
            bail!(NOT_INSTALLED);
        }
        if presence.is_paused() {
            terminal::say("warning", "idlefirst is paused: nothing is protected, and no drain waits");
        }
        let view = View { args, cluster: &cluster, namespace, dry_run: presence.is_dry_run() };
        if view.dry_run {
            terminal::say("note", "this is a dry run: states come from the agents, and the order is Kubernetes' own");
        }
        let (extras, failure) = view.extras(pods.iter(), &presence).await;
        if let Some(failure) = failure
            && view.dry_run
        {
            terminal::say("warning", &format!("some states are missing: {failure}"));
        }
        let report = view.report(pods.iter(), &extras);
        view.explain_gaps(&report);
        if args.watch {
            return view.watch(&presence, extras).await;
        }
        terminal::print(&view.render(&report)?)?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Unlabelled pods are listed too: they take places in their siblings' order, and can hold nodes.
async fn list<'a>(args: &Args, cluster: &'a Cluster) -> Result<(Option<&'a str>, Vec<Pod>), Failure> {
    let selection = ListParams { label_selector: args.selector.clone(), ..ListParams::default() };
    if args.all_namespaces || (args.nodes && args.connection.namespace.is_none()) {
        match cluster.list(Kind::PODS, None, &selection).await {
            Err(Failure::Forbidden(_)) if !args.all_namespaces => {}
            result => return Ok((None, result?)),
        }
    }
    let namespace = Some(cluster.namespace.as_str());
    Ok((namespace, cluster.list(Kind::PODS, namespace, &selection).await?))
}

impl View<'_> {
    async fn extras<'p>(&self, pods: impl Iterator<Item = &'p Pod>, presence: &Presence) -> (Extras, Option<Failure>) {
        let mut extras = Extras::default();
        if self.args.nodes {
            extras.nodes = self.cluster.list(Kind::NODES, None, &ListParams::default()).await.unwrap_or_default();
        }
        // Otherwise the annotations say it all, but for why a pod is stuck in its termination.
        let asked_about = pods.filter(|pod| self.dry_run || (pod.is_deleted() && mode_of(pod).is_some()));
        let nodes: BTreeSet<_> =
            asked_about.map(|pod| pod.spec.node_name.as_str()).filter(|node| !node.is_empty()).collect();
        if nodes.is_empty() {
            return (extras, None);
        }
        let (answers, failure) = match self.cluster.agents(presence, None).await {
            Ok(agents) => self.cluster.ask_all::<PodList>(&agents, nodes).await,
            Err(failure) => return (extras, Some(failure)),
        };
        let verdicts = answers
            .into_values()
            .flat_map(|list| list.pods)
            .filter(|pod| self.dry_run || pod.drain.is_some() || pod.lingers.is_some());
        extras.verdicts = verdicts.map(|pod| (pod.uid.clone(), pod)).collect();
        (extras, failure)
    }

    fn report<'p>(&self, pods: impl Iterator<Item = &'p Pod>, extras: &Extras) -> Report {
        match self.args.nodes {
            true => Report::Nodes(status::by_node(pods, &extras.nodes, &extras.verdicts)),
            false => Report::Pods(status::by_workload(pods, &extras.verdicts, now())),
        }
    }

    fn explain_gaps(&self, report: &Report) {
        let scope = self.namespace.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"));
        let matching = if self.args.selector.is_some() { " that matches the selector" } else { "" };
        let note = match report {
            Report::Pods(rows) if rows.is_empty() => {
                format!(
                    "no pod in {scope}{matching} has the label {}: kubectl idlefirst doctor finds misplaced ones",
                    keys::MODE
                )
            }
            Report::Pods(rows)
                if rows.iter().all(|row| row.state.is_none())
                    && rows.iter().any(|row| row.ready && row.mode.is_some()) =>
            {
                "no state is published yet. A new pod takes up to 15 s; after that, kubectl idlefirst doctor says why"
                    .into()
            }
            Report::Nodes(_) if self.namespace.is_some() || self.args.selector.is_some() => {
                format!("this counts only pods in {scope}{matching}: others may hold these nodes too")
            }
            _ => return,
        };
        terminal::say("note", &note);
    }

    fn render(&self, report: &Report) -> anyhow::Result<String> {
        let columns = Columns { namespace: self.namespace.is_none(), wide: self.args.output == Some(Output::Wide) };
        Ok(match (self.args.output, report) {
            (Some(Output::Json), _) => Data::Json.render(report)?,
            (Some(Output::Yaml), _) => Data::Yaml.render(report)?,
            (_, Report::Pods(rows)) if rows.is_empty() => String::new(),
            (_, Report::Pods(rows)) => status::pod_table(rows, columns, now()),
            (_, Report::Nodes(rows)) => status::node_table(rows, now()),
        })
    }

    /// A terminal's table is redrawn each second. Anything else gets the whole report again at each change.
    async fn watch(&self, presence: &Presence, mut extras: Extras) -> anyhow::Result<ExitCode> {
        let client = self.cluster.client.clone();
        let api: Api<Slim<Pod>> = self.namespace.map_or(Api::all(client.clone()), |name| Api::namespaced(client, name));
        let config = watcher::Config { label_selector: self.args.selector.clone(), ..watcher::Config::default() };
        let mut changes = watch(api, config, Slim::uid);
        let (mut pods, mut is_whole) = (BTreeMap::new(), false);
        let (mut shown, mut asked, mut trouble) = (None, Instant::now(), None);
        let mut ticks = tokio::time::interval(REDRAW_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(change) = changes.next() => match change {
                    Change::Applied(pod) => (_, trouble) = (pods.insert(pod.uid(), pod.object), None),
                    Change::Deleted(pod) => (_, trouble) = (pods.remove(&pod.uid()), None),
                    Change::Listed(listed) => {
                        pods.retain(|uid, _| listed.contains(uid));
                        is_whole = true;
                        trouble = None;
                    }
                    Change::Failed(error) => {
                        let stale = format!("this may be out of date, and is being retried: {}", self.passing(error)?);
                        if trouble.replace(stale.clone()).is_none() {
                            terminal::say("warning", &stale);
                        }
                    }
                },
                _ = ticks.tick() => {
                    // A redraw would wipe the warning.
                    if !is_whole || trouble.is_some() {
                        continue;
                    }
                    if asked.elapsed() >= ASK_AGAIN_EVERY {
                        extras = self.extras(pods.values(), presence).await.0;
                        asked = Instant::now();
                    }
                    let report = self.report(pods.values(), &extras);
                    if !self.show(&report, shown.as_ref())? {
                        return Ok(ExitCode::SUCCESS);
                    }
                    shown = Some(report);
                }
            }
        }
    }

    /// The cause of a failed watch, or an error if trying again cannot help.
    fn passing(&self, error: watcher::Error) -> anyhow::Result<String> {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        let cause = match error {
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
            watcher::Error::WatchError(status) => kube::Error::Api(status),
            other => return Ok(other.to_string()),
        };
        match self.cluster.failure(cause, &Kind::PODS.action("watch", self.namespace)) {
            refused @ Failure::Forbidden(_) => Err(anyhow!(refused)),
            passing => Ok(passing.to_string()),
        }
    }

    /// False once nobody reads.
    fn show(&self, report: &Report, shown: Option<&Report>) -> anyhow::Result<bool> {
        let before = match self.args.output {
            None | Some(Output::Wide) if io::stdout().is_terminal() => CLEAR_SCREEN,
            _ if shown == Some(report) => return Ok(true),
            Some(Output::Yaml) => "---\n",
            None | Some(Output::Wide) if shown.is_some() => "\n",
            _ => "",
        };
        terminal::offer(&format!("{before}{}", self.render(report)?))
    }
}
