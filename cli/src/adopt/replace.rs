//! Changes the template and replaces the old pods. If that cannot go on, it takes back what would do harm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Source;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::protocol::wire::PodList;
use idlefirst_core::status::detail::policy_in_force;
use idlefirst_core::work::{Coverage, State};
use kube::api::{DeleteParams, Preconditions};
use serde_json::Value;
use tokio::sync::{Mutex, oneshot};

use super::plan::Plan;
use super::pods::{Limits, Turn, found, may_hide_a_job, next_turn};
use super::strategy::is_extra;
use super::template::{Workload, WorkloadKind};
use crate::cluster::{Failure, Kind, Writer, now, why_not_ready};
use crate::output::span;
use crate::terminal;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Why a replacement has stopped before its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Failed,
    Interrupted,
}

pub struct Replacement<'a> {
    pub plan: Plan<'a>,
    pub replaced: usize,
    /// It has begun to write, and has neither finished nor tidied up.
    is_under_way: bool,
    accepts_cpu_only: bool,
    /// The workload before this run changed its template.
    before: Option<Workload>,
    /// The UIDs of the pods that it had then.
    found: BTreeSet<String>,
    /// When each pod got the settings, by its UID.
    labelled: BTreeMap<String, Moment>,
    said: BTreeSet<String>,
}

/// What one look at the workload has led to.
enum Progress {
    Made,
    /// For work to end, or for a budget. That has no deadline, since only its owner may cut a job.
    Waits(String),
    /// For a new pod.
    Stalls(String),
    Done,
}

impl<'a> Replacement<'a> {
    pub fn new(plan: Plan<'a>, accepts_cpu_only: bool) -> Self {
        let (found, labelled, said) = Default::default();
        Self { plan, replaced: 0, is_under_way: false, accepts_cpu_only, before: None, found, labelled, said }
    }

    fn writer(&self) -> Writer<'a> {
        Writer { cluster: self.plan.target.cluster, dry_run: false }
    }

    fn namespace(&self) -> &'a str {
        &self.plan.target.cluster.namespace
    }

    pub async fn run(&mut self) -> anyhow::Result<()> {
        let target = self.plan.target.clone();
        // Other workloads may have had their turn since the plan was made.
        let workload = target.observed_workload().await?;
        let (steps, deadline) = (workload.steps_before(&self.plan.wanted)?, workload.progress_deadline());
        self.is_under_way = true;
        if !steps.is_empty() {
            self.found = target.pods(&workload).await?.into_iter().map(|pod| pod.metadata.uid).collect();
            self.before = Some(workload);
            target.take(&steps).await?;
        }
        let (mut last_wait, mut moved_at) = (String::new(), Instant::now());
        loop {
            let workload = target.workload().await?;
            let pods = target.pods(&workload).await?;
            let progress = self.look(&workload, &pods).await?;
            // A pod that is still finishing its jobs keeps its name in a StatefulSet, and its share of a quota.
            if !matches!(progress, Progress::Stalls(_)) || pods.iter().any(Pod::is_deleted) {
                moved_at = Instant::now();
            }
            match progress {
                Progress::Done => break,
                Progress::Stalls(why) if moved_at.elapsed() > deadline => {
                    bail!("gave up after {} of {why}", span(deadline))
                }
                Progress::Waits(why) | Progress::Stalls(why) if why != last_wait => {
                    target.say("progress", &why);
                    last_wait = why;
                }
                _ => {}
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        self.is_under_way = false;
        Ok(())
    }

    async fn look(&mut self, workload: &Workload, pods: &[Pod]) -> anyhow::Result<Progress> {
        if self.label(pods).await? {
            return Ok(Progress::Made);
        }
        let has_extra = pods.iter().any(|pod| is_extra(pod) && !pod.is_deleted());
        // A budget takes a Rollout's extra pod for a second workload. That pod makes up for the one that goes.
        let is_budget_misled = has_extra && workload.kind == WorkloadKind::Rollout;
        let spent_budget = if is_budget_misled { None } else { self.plan.target.spent_budget(pods).await? };
        let limits = Limits {
            replicas: workload.replicas(),
            may_lack_a_pod: workload.may_lack_a_pod(),
            min_ready: workload.min_ready(),
            spent_budget: spent_budget.as_deref(),
            accepts_cpu_only: self.accepts_cpu_only,
        };
        let watched_since = self.labelled.values().max().copied().unwrap_or_default();
        let mut turn = next_turn(pods, &limits, watched_since, now());
        if matches!(turn, Turn::Done) && workload.rolls_out_afterwards() && !self.accepts_cpu_only {
            turn = pods.iter().find(|pod| !pod.is_deleted() && may_hide_a_job(pod)).map_or(Turn::Done, Turn::Ask);
        }
        match turn {
            Turn::Wait(why) => Ok(Progress::Waits(why)),
            Turn::AwaitNewPod(pod) => Ok(Progress::Stalls(self.awaited(pod).await)),
            Turn::Ask(pod) => self.ask_about_cpu_only(pod).await,
            Turn::AddPod => self.add_pod(workload).await,
            Turn::Replace(pod, grace) => {
                workload.check_nothing_staged_since()?;
                if !has_extra && let Some(stall) = self.refusal_of_new_pod(workload).await {
                    return Ok(stall);
                }
                self.replace(pod, grace).await
            }
            Turn::Done => {
                for extra in pods.iter().filter(|pod| is_extra(pod) && !pod.is_deleted()) {
                    self.delete(extra).await?;
                }
                if let Some((kind, name, patch)) = workload.step_after() {
                    self.writer().patch(kind, self.namespace(), &name, &patch).await?;
                }
                Ok(Progress::Done)
            }
        }
    }

    async fn ask_about_cpu_only(&mut self, pod: &Pod) -> anyhow::Result<Progress> {
        let name = &pod.metadata.name;
        let question = format!("Only CPU shows the work of {name}, so a job that waits would be cut. Go on?");
        self.accepts_cpu_only = confirm(question).await;
        ensure!(self.accepts_cpu_only, "its old pods were left running: count their work with --set, or pass --yes");
        Ok(Progress::Made)
    }

    /// Gives each pod the settings once. True if it has changed a pod, so that what was read of that is out of date.
    async fn label(&mut self, pods: &[Pod]) -> anyhow::Result<bool> {
        let (mut has_changed, is_first_look) = (false, self.labelled.is_empty());
        for pod in pods.iter().filter(|pod| !pod.is_deleted() && (pod.hook().is_none() || is_first_look)) {
            let name = &pod.metadata.name;
            if self.labelled.contains_key(&pod.metadata.uid) {
                if let Some(note) = found(pod).filter(|note| self.said.insert(note.clone())) {
                    terminal::say("note", &format!("{name}: {note}"));
                }
                continue;
            }
            if pod.hook().is_none() && (is_extra(pod) || self.replaced > 0) {
                bail!("the new pod {name} got no hook: see kubectl idlefirst doctor, then run this again");
            }
            passing(
                self.writer().patch(Kind::PODS, self.namespace(), name, &self.plan.wanted.for_live_pod(pod)).await,
            )?;
            self.labelled.insert(pod.metadata.uid.clone(), now());
            has_changed = true;
        }
        Ok(has_changed)
    }

    async fn awaited(&self, pod: Option<&Pod>) -> String {
        let Some(name) = pod.map(|pod| &pod.metadata.name) else { return "waiting for a new pod to be made".into() };
        let whole = self.plan.target.cluster.get::<Value>(Kind::PODS, Some(self.namespace()), name).await;
        let why = whole.ok().as_ref().and_then(why_not_ready).map(|why| format!(" ({why})")).unwrap_or_default();
        format!("waiting for the new pod {name} to be ready{why}")
    }

    async fn add_pod(&self, workload: &Workload) -> anyhow::Result<Progress> {
        match self.writer().admit(Kind::PODS, self.namespace(), &workload.extra_pod(&self.plan.wanted)).await {
            Ok(pod) => {
                let name = pod["metadata"]["name"].as_str().unwrap_or_default();
                self.plan
                    .target
                    .say("progress", &format!("adding {name} meanwhile, since its rollout lets no pod be missing"));
                Ok(Progress::Made)
            }
            Err(failure @ Failure::Forbidden(_)) => Err(failure.into()),
            Err(failure) => {
                Ok(Progress::Stalls(format!("waiting for room for one more pod ({})", without_name(&failure))))
            }
        }
    }

    /// Each new pod asks a little more of a quota than an old one did, so the last may be refused where the first was not.
    async fn refusal_of_new_pod(&self, workload: &Workload) -> Option<Progress> {
        let trial = Writer { dry_run: true, ..self.writer() };
        match trial.create(Kind::PODS, self.namespace(), &workload.new_pod(&self.plan.wanted)).await {
            Ok(()) | Err(Failure::Forbidden(_)) => None,
            Err(failure) => {
                Some(Progress::Stalls(format!("waiting for room for one more pod ({})", without_name(&failure))))
            }
        }
    }

    /// An annotation lags while a pod flaps, and stays as it is when its agent dies. A user who may not ask goes by it.
    /// Gives the coverage of a pod that its agent finds idle, and otherwise why the pod stays.
    async fn ask_agent(&self, pod: &Pod) -> Option<Result<Coverage, String>> {
        let (cluster, node) = (self.plan.target.cluster, &pod.spec.node_name);
        let presence = cluster.presence().await.ok().filter(|presence| presence.install().is_some())?;
        let agents = cluster.agents(&presence, Some(node)).await.ok()?;
        if agents.nodes().next().is_none() {
            return Some(Err(format!("stays, since {node} has no ready agent")));
        }
        let list: PodList = cluster.ask(&agents, node).await.ok()?;
        let Some(live) = list.pods.into_iter().find(|live| live.uid == pod.metadata.uid) else {
            return Some(Err("has no state yet".into()));
        };
        if policy_in_force(pod)?.logs.is_some() && live.readings.iter().all(|(source, _)| source != Source::Logs) {
            return Some(Err("is being watched".into()));
        }
        if live.state == State::Idle { live.coverage.map(Ok) } else { Some(Err(format!("is {}", live.state.name()))) }
    }

    async fn replace(&mut self, pod: &Pod, grace: Option<Duration>) -> anyhow::Result<Progress> {
        let name = &pod.metadata.name;
        let seems_idle =
            agents_detail(pod).is_some_and(|own| own.state == State::Idle && !own.findings.is_released(pod));
        if grace.is_none() && seems_idle && pod.running().next().is_some() {
            // Patterns that fit no line, and a preset's count that fails, leave only CPU.
            let is_cpu_only = match self.ask_agent(pod).await {
                Some(Err(why)) => return Ok(Progress::Waits(format!("{name} {why}"))),
                Some(Ok(coverage)) => coverage == Coverage::CpuOnly,
                None => {
                    policy_in_force(pod).is_some_and(|policy| policy.logs.is_some())
                        && agents_detail(pod).is_some_and(|detail| !detail.seen_busy)
                }
            };
            if is_cpu_only && !self.accepts_cpu_only {
                return self.ask_about_cpu_only(pod).await;
            }
        }
        // Only the version that was seen: a pod that has turned busy since then stays.
        let (uid, resource_version) = (Some(pod.metadata.uid.clone()), Some(pod.metadata.resource_version.clone()));
        let how = DeleteParams {
            preconditions: Some(Preconditions { uid, resource_version }),
            grace_period_seconds: grace.map(|grace| grace.as_secs().try_into().unwrap_or(u32::MAX)),
            ..DeleteParams::default()
        };
        if passing(self.writer().delete(Kind::PODS, self.namespace(), name, how).await)? {
            self.replaced += 1;
            let finishing = if grace.is_some() { ", which finishes its jobs first" } else { "" };
            terminal::say("progress", &format!("replacing {name}{finishing}"));
        }
        Ok(Progress::Made)
    }

    async fn delete(&self, pod: &Pod) -> Result<bool, Failure> {
        passing(self.writer().delete(Kind::PODS, self.namespace(), &pod.metadata.name, DeleteParams::default()).await)
    }

    /// Whatever goes wrong here is only a warning, so that the first cause is the one that is reported.
    pub async fn tidy_up(&mut self, ending: Ending) {
        if self.is_under_way
            && let Err(error) = self.take_back(ending).await
        {
            self.plan.target.say("warning", &format!("it is left half adopted, so run this again: {error:#}"));
        }
        self.is_under_way = false;
    }

    async fn take_back(&self, ending: Ending) -> anyhow::Result<()> {
        let target = &self.plan.target;
        let workload = target.workload().await?;
        let pods = target.pods(&workload).await?;
        let is_ready = |pod: &Pod| pod.status.ready_since.is_some();
        let (extra, own): (Vec<_>, Vec<_>) = pods.iter().filter(|pod| !pod.is_deleted()).partition(|pod| is_extra(pod));
        let is_new = |pod: &&&Pod| pod.hook().is_some() && !self.found.contains(&pod.metadata.uid);
        let new: Vec<_> = own.iter().filter(is_new).collect();
        // Until a new pod has been ready, nothing shows that the changed template gives pods that work.
        let is_kept = match ending {
            Ending::Failed => new.iter().any(|pod| is_ready(pod)),
            Ending::Interrupted => self.replaced > 0 || !new.is_empty(),
        };
        match self.before.as_ref().filter(|before| !is_kept && before.has_replica_set_of(&workload)) {
            Some(before) => {
                target.take(&before.steps_back(&self.plan.wanted)?).await?;
                for stuck in new {
                    self.delete(stuck).await?;
                }
                target.say("note", "its template is as it was before");
            }
            None if workload.step_after().is_some() => {
                target.say("warning", "it rolls out no change until you have run this again");
            }
            None => {}
        }
        let is_short = own.iter().filter(|pod| is_ready(pod)).count() < workload.replicas();
        for pod in extra {
            if is_short && is_ready(pod) {
                let name = &pod.metadata.name;
                target.say(
                    "warning",
                    &format!("{name} stands in for a pod that is not ready: delete it later, or run this again"),
                );
            } else {
                self.delete(pod).await?;
            }
        }
        Ok(())
    }
}

/// The API server makes up a new name for each pod that it refuses, and the same wait is to be reported only once.
fn without_name(failure: &Failure) -> String {
    let text = failure.to_string();
    text.split_once(" is forbidden: ").map_or(&*text, |(_, why)| why).to_owned()
}

/// One question at a time. It waits on a thread of its own, so that other workloads go on and a signal is noticed.
async fn confirm(question: String) -> bool {
    static TERMINAL: Mutex<()> = Mutex::const_new(());
    let _turn = TERMINAL.lock().await;
    let (answer, answered) = oneshot::channel();
    std::thread::spawn(move || answer.send(terminal::confirm_in_person(&question)));
    answered.await.unwrap_or(false)
}

/// False if the pod has changed or gone meanwhile.
fn passing(result: Result<(), Failure>) -> Result<bool, Failure> {
    match result {
        Err(Failure::Conflict(_) | Failure::NotFound(_)) => Ok(false),
        result => result.map(|()| true),
    }
}
