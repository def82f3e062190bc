//! Checks of what a workload sets, and of whether that takes effect.

use std::collections::BTreeSet;

use idlefirst_core::burst::targets_cpu_utilization;
use idlefirst_core::objects::keys::{self, MODE, SETTING_PREFIX};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::{Mode, Policy, PolicyError, Setting};
use idlefirst_core::protection::sweep::published_keys;
use idlefirst_core::ranking::cost::Order;
use idlefirst_core::status::ownership::{Ownership, ownership};
use idlefirst_core::text::{nearest, quoted};

use super::snapshot::{Snapshot, Subject, Workload, entries, items, names, own_keys, text};
use super::{Check, Finding};

/// The key that this one is a typo of. The policy reports mistakes after the right prefix itself, once it has a label.
fn meant(key: &str) -> Option<String> {
    let (domain, name) = key.rsplit_once('/').or_else(|| key.rsplit_once('.'))?;
    let letters: String = domain.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
    let is_ours = domain.ends_with(".idlefirst.io");
    if is_ours || !letters.starts_with("id") || nearest(&letters, ["idlefirstio"]).is_none() {
        return None;
    }
    let name = nearest(name, Setting::ALL.iter().map(|setting| setting.name()).chain(["mode"]))?;
    Some(format!("{SETTING_PREFIX}{name}")).filter(|meant| meant != key)
}

/// Keys that never reach a policy. This runs on every workload, since such a mistake is what leaves one unmanaged.
pub(super) fn placement(workload: &Workload, snapshot: &Snapshot) -> Vec<Finding> {
    let (inner, mut findings) = (&workload.template()["metadata"], Vec::new());
    let has_label = workload.label(snapshot).is_some() || workload.newest["metadata"]["labels"].get(MODE).is_some();
    for map in ["labels", "annotations"] {
        let is_inside = |key: &&str| inner["labels"].get(key).is_some() || inner["annotations"].get(key).is_some();
        let outside = workload.outer_metadata().into_iter().flat_map(|outer| own_keys(&outer[map]));
        for key in outside.filter(|key| !is_inside(key)).collect::<BTreeSet<_>>() {
            let place = workload.in_template(if key == MODE { "metadata.labels" } else { "metadata.annotations" });
            let cause =
                format!("{key} is on the {} itself, where it does nothing: its pods do not get it.", workload.kind);
            findings.push(Check::Misplaced.found(cause, format!("Move it to {place}.")));
        }
        let unread = entries(&inner[map]).map(|(key, _)| key);
        for key in
            unread.filter(|key| !has_label || !key.starts_with(SETTING_PREFIX) || (map == "labels" && *key != MODE))
        {
            findings.extend(meant(key).map(|meant| {
                Check::Mistyped.found(format!("{key} is not a key that idlefirst reads."), format!("Write {meant}."))
            }));
        }
    }
    let labels = workload.in_template("metadata.labels");
    let setting = if !has_label && findings.is_empty() { own_keys(&inner["annotations"]).next() } else { None };
    if !has_label && inner["annotations"].get(MODE).is_some() {
        findings.push(
            Check::Misplaced
                .found(format!("{MODE} is an annotation, where it does nothing."), format!("Move it to {labels}.")),
        );
    } else if let Some(setting) = setting
        && !workload.may_have_label_from_namespace(snapshot)
    {
        let cause = format!("It sets {setting}, which does nothing without the label {MODE}.");
        findings.push(
            Check::Misplaced.found(cause, format!("Add {MODE}: job (or service) to {labels}, or to its namespace.")),
        );
    }
    findings
}

pub(super) fn findings(subject: &Subject) -> Vec<Finding> {
    let single = [no_hook, rival_cost, burst_under_hpa];
    let capped = |note: &String| Check::DrainCapped.found(format!("{note}."), "Change that setting, or the cap.");
    single
        .iter()
        .filter_map(|check| check(subject))
        .chain(mistyped(subject))
        .chain(subject.managed.notes.iter().map(capped))
        .collect()
}

fn sentence(words: &str) -> String {
    let (mut letters, stop) = (words.chars(), if words.ends_with('?') { "" } else { "." });
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(stop.chars()).collect()
}

fn mistyped(Subject { workload, managed, .. }: &Subject) -> Vec<Finding> {
    let mut errors = managed.policy.errors.clone();
    for error in workload.pods.iter().filter_map(Policy::of).flat_map(|policy| policy.errors) {
        if !errors.contains(&error) {
            errors.push(error);
        }
    }
    let finding = |error: &PolicyError| {
        let place = if managed.policy.errors.contains(error) { "" } else { " (on running pods)" };
        let meanwhile =
            if error.may_hide_work() { "a pod with no work in sight is unknown" } else { "it has its default" };
        let cause = format!("{}{place} {}. Meanwhile {meanwhile}.", error.key, error.problem.cause);
        Check::Mistyped.found(cause, sentence(error.problem.fix.as_deref().unwrap_or("correct it")))
    };
    errors.iter().map(finding).collect()
}

fn no_hook(Subject { snapshot, workload, managed, .. }: &Subject) -> Option<Finding> {
    let opted_out = |pod: &Pod| pod.metadata.labels.get(MODE).is_some_and(|label| Mode::parse(label) == Ok(None));
    let bare: Vec<_> =
        workload.pods.iter().filter(|pod| pod.hook().is_none() && !pod.is_deleted() && !opted_out(pod)).collect();
    if !managed.policy.wants_hook || bare.is_empty() || snapshot.is_dry_run() {
        return None;
    }
    let live = snapshot.live.as_ref()?;
    let fix = match (live.presence.install(), &live.controller) {
        (Some(_), None) => "There is no controller to add it: pass the manifest through kubectl idlefirst inject.",
        _ if matches!(workload.kind.as_str(), "Deployment" | "StatefulSet" | "Rollout") => &format!(
            "Wait for the rollout, if one is under way. Otherwise run kubectl idlefirst adopt -n {} {}/{} --mode {}",
            workload.namespace,
            workload.kind.to_lowercase(),
            workload.name,
            managed.policy.mode.name()
        ),
        _ if bare.iter().all(|pod| !pod.metadata.labels.contains_key(MODE)) => {
            "They are older than the label. Wait for the rollout; if none is under way, replace them at a quiet moment."
        }
        _ => {
            "Replace them while the controller runs, at a quiet moment, or pass the manifest through kubectl idlefirst inject."
        }
    };
    Some(
        Check::NoHook
            .found(format!("The drain hook is missing from {}, so a deletion cuts their work.", names(&bare)), fix),
    )
}

fn rival_cost(Subject { snapshot, workload, managed, .. }: &Subject) -> Option<Finding> {
    Order::of(&managed.policy)?;
    let key = keys::DELETION_COST;
    let is_rivals = |pod: &&Pod| pod.annotation(key).is_some() && !published_keys(pod).contains(&key);
    let taken: Vec<_> = workload.pods.iter().filter(is_rivals).collect();
    if workload.pods.iter().filter_map(|pod| snapshot.findings(pod)).any(|findings| findings.ranked_by_karpenter) {
        return Some(Check::RivalCost.found(
            format!("Karpenter sets {key} (PodDeletionCostManagement). idlefirst leaves it, so a busy pod may go before an idle one."),
            "Turn that feature gate off: idlefirst also empties whole nodes, and knows which pods are working.",
        ));
    }
    let source = match taken.first().map(|pod| ownership(pod, key)) {
        _ if !workload.object.is_null() && is_rivals(&&managed.pod) => "in the template".into(),
        Some(Ownership::Theirs(Some(manager))) => format!("by {} on {}", quoted(manager), names(&taken)),
        Some(_) => format!("by someone else on {}", names(&taken)),
        None => return None,
    };
    Some(Check::RivalCost.found(
        format!("{key} is set {source}. idlefirst leaves it, so a busy pod may go before an idle one."),
        format!(
            "Stop setting it and remove it, or set {}: \"false\" to leave the ranking to that writer.",
            Setting::Rank.key()
        ),
    ))
}

fn burst_under_hpa(Subject { snapshot, workload, managed, .. }: &Subject) -> Option<Finding> {
    let container = managed.policy.burst_cpu.and(managed.policy.containers.first())?;
    let autoscaler = snapshot.autoscalers.iter().find(|autoscaler| {
        let (spec, target) = (&autoscaler.object["spec"], &autoscaler.object["spec"]["scaleTargetRef"]);
        (autoscaler.namespace == workload.namespace
            && target["kind"] == *workload.kind
            && target["name"] == *workload.name)
            && targets_cpu_utilization(items(&spec["metrics"]), container)
    })?;
    let name = text(&autoscaler.object["metadata"]["name"]);
    Some(Check::BurstUnderHpa.found(
        format!("HorizontalPodAutoscaler {name} targets CPU utilization. A larger request would lower that and scale in, so burst-cpu is refused."),
        format!("Give the HPA a target of type AverageValue, or remove {}.", Setting::BurstCpu.key()),
    ))
}
