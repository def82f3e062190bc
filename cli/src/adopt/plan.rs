//! All that is checked and asked before a workload is changed.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use idlefirst_core::objects::keys::MODE;
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::policy::{Mode, Policy, Preset, Setting};
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_inject::{Options, Outcome, inject, parse_pod};
use kube::api::DeleteParams;
use serde_json::Value;

use super::pods::found;
use super::strategy::is_extra;
use super::target::Target;
use super::template::{Wanted, Workload};
use crate::cluster::{Failure, Kind, Writer};
use crate::doctor::logs::{Advice, needs_advice, own_patterns, read_logs};
use crate::doctor::program_started_by;
use crate::terminal;

/// Just after the upgrade from a dry run, a controller that is being replaced still answers, and injects nothing.
const OLD_CONTROLLER_LASTS: Duration = Duration::from_secs(20);
const TRY_EVERY: Duration = Duration::from_secs(1);

/// What the user has asked for.
pub struct Wishes {
    pub mode: Option<Mode>,
    pub settings: Strings,
    /// Every question is answered with yes.
    pub yes: bool,
    pub dry_run: bool,
}

pub struct Plan<'a> {
    pub target: Target<'a>,
    pub wanted: Wanted,
    /// The workload as it was found.
    pub object: Value,
    pub changes_template: bool,
    /// How many pods have no hook.
    pub old_pods: usize,
}

impl<'a> Plan<'a> {
    /// It changes nothing.
    pub async fn make(target: Target<'a>, wishes: &Wishes) -> anyhow::Result<Self> {
        let workload = target.observed_workload().await?;
        if let Some(rollout) = target.referring_rollout().await? {
            bail!("the Rollout {rollout} takes its template from it, and would replace its pods at once");
        }
        let program = program_started_by(&workload.template()["spec"]["containers"][0]);
        let labelled =
            workload.template()["metadata"]["labels"][MODE].as_str().and_then(|label| Mode::parse(label).ok()?);
        let pods = target.pods(&workload).await?;
        // A pod that has its namespace's label keeps that mode.
        let labelled = labelled.or_else(|| Some(pods.iter().find_map(Policy::of)?.mode));
        let mode = wishes.mode.or(labelled).or(program.map(|program| program.mode)).unwrap_or(Mode::Job);
        let mut wanted = Wanted { mode, settings: wishes.settings.clone() };
        let mut new_pod = injected(&workload.new_pod(&wanted))?;

        let old: Vec<_> = pods.iter().filter(|pod| pod.hook().is_none() && !pod.is_deleted()).collect();
        if !old.is_empty() {
            workload.check_at_rest()?;
            // The pods of an earlier run may take up the room that is left in a quota.
            if !pods.iter().any(|pod| is_extra(pod) || pod.is_deleted()) {
                new_pod = admitted(&target, &workload, &wanted, wishes).await?.unwrap_or(new_pod);
            }
        }
        let program = pods.iter().find_map(recognised_in).or(program);
        if let Some(policy) = Policy::of_running(&new_pod, program).filter(needs_advice) {
            wanted.settings.extend(offer_patterns(&target, &pods, &policy, wishes).await);
        }

        // Every kind of write is tried first, so that a missing right leaves nothing half done.
        let (trial, namespace) = (Writer { cluster: target.cluster, dry_run: true }, &target.cluster.namespace);
        if let Some(pod) = old.first() {
            trial.patch(Kind::PODS, namespace, &pod.metadata.name, &wanted.for_live_pod(pod)).await?;
            trial.delete(Kind::PODS, namespace, &pod.metadata.name, DeleteParams::default()).await?;
        }
        let steps = workload.steps_before(&wanted)?;
        for (kind, name, patch) in &steps {
            trial.patch(*kind, namespace, name, patch).await?;
        }
        if workload.replicas() == 1 && workload.may_lack_a_pod() && !old.is_empty() {
            target.say("note", "it has one replica, so none runs while the new pod starts, as in its own rollout");
        }
        if wishes.dry_run && !old.is_empty() {
            let guess = program.map(|program| format!("its command suggests {}", program.name));
            let unknown = "its command shows no known program, so only CPU may be watched: see --set".into();
            target.say("note", &old.iter().copied().find_map(found).or(guess).unwrap_or(unknown));
        }
        Ok(Self { target, wanted, object: workload.object, changes_template: !steps.is_empty(), old_pods: old.len() })
    }
}

fn recognised_in(pod: &Pod) -> Option<&'static Preset> {
    agents_detail(pod)?.findings.program()
}

/// Fails for a wrong setting too.
fn injected(pod: &Value) -> anyhow::Result<Pod> {
    let injection = inject(pod, &Options::new("idlefirst")).context("the hook cannot be added")?;
    ensure!(injection.outcome == Outcome::Hooked, "its pods run on Windows");
    match injection.errors.first() {
        Some(error) => Err(anyhow!("{error}")),
        None => Ok(parse_pod(&injection.pod)?),
    }
}

/// A new pod as the API server would store it, with what its namespace adds. None if the user may not try that.
async fn admitted(
    target: &Target<'_>,
    workload: &Workload,
    wanted: &Wanted,
    wishes: &Wishes,
) -> anyhow::Result<Option<Pod>> {
    let trial = Writer { cluster: target.cluster, dry_run: true };
    let (new_pod, began) = (workload.new_pod(wanted), Instant::now());
    let lacks_hook = |pod: &Value| parse_pod(pod).is_ok_and(|pod| pod.hook().is_none());
    let answer = loop {
        match trial.admit(Kind::PODS, &target.cluster.namespace, &new_pod).await {
            Ok(pod) if lacks_hook(&pod) && began.elapsed() < OLD_CONTROLLER_LASTS => {
                tokio::time::sleep(TRY_EVERY).await
            }
            answer => break answer,
        }
    };
    let pod = match answer {
        Err(Failure::Forbidden(action)) => {
            ensure!(
                workload.may_lack_a_pod(),
                "its rollout lets no pod be missing, and one more takes permission to {action}"
            );
            target.say("warning", &format!("cannot check that a new pod is admitted: no permission to {action}"));
            ensure!(
                wishes.yes || wishes.dry_run || terminal::confirm_in_person("Replace its pods all the same?"),
                "nothing was changed: get that permission, or pass --yes"
            );
            return Ok(None);
        }
        result => parse_pod(&result.context("nothing was changed, since one more pod would be refused")?)?,
    };
    ensure!(
        pod.hook().is_some_and(|hook| !hook.drain_timeout.is_zero()),
        "nothing was changed, since a new pod would get no hook, or no time to drain: see kubectl idlefirst doctor"
    );
    Ok(Some(pod))
}

/// Shows what the logs say, and gives the settings that the user takes from that.
async fn offer_patterns(target: &Target<'_>, pods: &[Pod], policy: &Policy, wishes: &Wishes) -> Strings {
    let advice = match read_logs(target.cluster, pods, &policy.containers).await {
        Ok(logs) if logs.is_empty() => return Strings::new(),
        Ok(logs) => Advice::of(own_patterns(policy), &logs),
        Err(failure) => {
            target.say("note", &format!("its logs were not searched for jobs: {failure}"));
            return Strings::new();
        }
    };
    for trial in advice.trials() {
        let _ = write!(io::stderr(), "{}", trial.paragraph(&target.title()));
    }
    // An owner's patterns stay unless they plainly do not fit the logs.
    let owners_fit = advice.given.as_ref().is_some_and(|given| given.misfit().is_none());
    if owners_fit || wishes.settings.contains_key(&Setting::LogStart.key()) {
        return Strings::new();
    }
    let Some(offer) = advice.offer() else { return Strings::new() };
    let question = format!("Count the jobs of {} by the suggested patterns?", target.title());
    if wishes.yes || wishes.dry_run || terminal::confirm(&question) { offer.settings() } else { Strings::new() }
}
