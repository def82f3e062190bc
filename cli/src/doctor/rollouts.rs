//! Checks of what waits for a drain, or does not last through one.

use std::time::Duration;

use idlefirst_core::objects::keys::ADOPTING;
use idlefirst_core::objects::pod::{Amounts, Pod, Resources};
use idlefirst_core::objects::quantity::Quantity;
use idlefirst_core::policy::{Mode, Setting};
use serde::Deserialize;
use serde_json::Value;

use super::snapshot::{Subject, Workload, entries, items, names, text};
use super::{Check, Finding};
use crate::output::{counted, span};
use crate::status::PodRow;

/// A service's drain below this is no more than a slow shutdown.
const NOTICEABLE: Duration = Duration::from_secs(300);
/// The API server stretches a token of just this lifetime, which is that of every pod's own, to months.
const STRETCHED_TOKEN_SECONDS: u64 = 3607;
const DEFAULT_TOKEN_SECONDS: u64 = 3600;
const TOKEN_RENEWED_WITHIN: Duration = Duration::from_secs(24 * 3600);

pub(super) fn findings(subject: &Subject) -> Vec<Finding> {
    if subject.managed.drain.is_zero() {
        return Vec::new();
    }
    [lingers, made_in_pause, recreate, ordered_stateful_set, quota_stall, job_runs_twice, token_expiry]
        .iter()
        .filter_map(|check| check(subject))
        .collect()
}

fn lingers(Subject { snapshot, workload, .. }: &Subject) -> Option<Finding> {
    let verdicts = &snapshot.live.as_ref()?.verdicts;
    let mut stuck =
        workload.pods.iter().filter_map(|pod| Some(PodRow::of(pod, Some(verdicts.get(&pod.metadata.uid)?))));
    let row = stuck.find(|row| row.lingers.is_some())?;
    let (name, why) = (&row.name, row.lingers.as_ref()?);
    Some(Check::Lingers.found(
        format!("Pod {name} is stuck in its termination. {why}"),
        format!("See to that, or end it now: {}", row.shortcut()),
    ))
}

/// An `adopt` that was killed has had no chance to tidy up.
pub(super) fn adopt_unfinished(workload: &Workload) -> Option<Finding> {
    let is_extra = |pod: &&Pod| {
        !pod.is_deleted() && pod.controller().is_some_and(|owner| matches!(&*owner.kind, "Deployment" | "Rollout"))
    };
    let cause = match workload.pods.iter().find(is_extra) {
        Some(pod) => format!("Its pod {} is an extra one, which no rollout or scale-down removes.", pod.metadata.name),
        None if workload.object["metadata"]["annotations"][ADOPTING].is_string() => "It rolls out no change.".into(),
        None => return None,
    };
    let fix = format!("Unless adopt is still running, let it finish: {}", workload.adopt_command()?);
    Some(Check::AdoptUnfinished.found(format!("An adopt has not finished. {cause}"), fix))
}

fn made_in_pause(Subject { workload, .. }: &Subject) -> Option<Finding> {
    let has_no_time = |pod: &&Pod| !pod.is_deleted() && pod.hook().is_some_and(|hook| hook.drain_timeout.is_zero());
    let pods: Vec<_> = workload.pods.iter().filter(has_no_time).collect();
    (!pods.is_empty()).then(|| {
        Check::DrainCapped.found(
            format!(
                "A deletion does not wait for {}, made while the drain timeout was zero, as in a pause.",
                names(&pods)
            ),
            "Delete each of them while it is idle.",
        )
    })
}

fn recreate(Subject { workload, managed, .. }: &Subject) -> Option<Finding> {
    (workload.kind == "Deployment" && workload.object["spec"]["strategy"]["type"] == "Recreate").then(|| {
        Check::RecreateRollout.found(
            format!(
                "A Recreate rollout starts no new pod until every old one has drained: an outage of up to {}.",
                span(managed.drain)
            ),
            format!("Set spec.strategy.type: RollingUpdate, or shorten {}.", Setting::DrainTimeout.key()),
        )
    })
}

fn ordered_stateful_set(Subject { workload, managed, .. }: &Subject) -> Option<Finding> {
    if workload.kind != "StatefulSet" {
        return None;
    }
    let spec = workload.object.get("spec")?;
    (spec["podManagementPolicy"] != "Parallel").then(|| {
        Check::OrderedStatefulset.found(
            format!(
                "A StatefulSet ignores the deletion cost, and removes its highest ordinal even if that is busy. \
                 This one then scales neither up nor down until that pod has drained, for up to {}.",
                span(managed.drain)
            ),
            "Set spec.podManagementPolicy: Parallel, which takes deleting the StatefulSet with --cascade=orphan and creating it again. Or use a Deployment.",
        )
    })
}

/// How much of a quota's resource one pod takes. None for a resource that pods do not count against.
fn share(pod: &Pod, resource: &str) -> Option<f64> {
    let (side, name) = resource.split_once('.').unwrap_or(("requests", resource));
    let of: fn(&Amounts) -> Option<Quantity> = match name {
        "pods" | "count/pods" => return Some(1.0),
        "cpu" => |amounts| amounts.cpu,
        "memory" => |amounts| amounts.memory,
        _ => return None,
    };
    // A request that is left out is the limit.
    let amount =
        |own: &Resources| if side == "limits" { of(&own.limits) } else { of(&own.requests).or(of(&own.limits)) };
    Some(pod.long_lived().filter_map(|container| amount(&container.resources)).map(|amount| amount.0).sum())
        .filter(|sum| *sum > 0.0)
}

fn applies(quota: &Value, spec: &Value) -> bool {
    let is_met = |rule: &Value| {
        rule["scopeName"] == "PriorityClass"
            && rule["operator"] == "In"
            && items(&rule["values"]).contains(&spec["priorityClassName"])
    };
    items(&quota["spec"]["scopes"]).iter().all(|scope| matches!(text(scope), "NotTerminating" | "NotBestEffort"))
        && items(&quota["spec"]["scopeSelector"]["matchExpressions"]).iter().all(is_met)
}

fn quota_stall(Subject { snapshot, workload, managed, .. }: &Subject) -> Option<Finding> {
    if workload.kind != "Deployment" || (managed.policy.mode == Mode::Service && managed.drain <= NOTICEABLE) {
        return None;
    }
    let replicas = workload.object["spec"]["replicas"].as_u64().unwrap_or(1) as usize;
    let draining = workload.pods.iter().filter(|pod| pod.is_deleted()).count();
    let pod = workload.pods.last().unwrap_or(&managed.pod);
    let amount = |value: &Value| Quantity::deserialize(value).ok().map(|amount| amount.0);
    let quotas = snapshot
        .quotas
        .iter()
        .filter(|quota| quota.namespace == workload.namespace && applies(&quota.object, workload.spec()));
    let mut limits =
        quotas.flat_map(|quota| entries(&quota.object["spec"]["hard"]).map(move |limit| (&quota.object, limit)));
    limits.find_map(|(quota, (resource, hard))| {
        let each = share(pod, resource)?;
        let by_others = amount(&quota["status"]["used"][resource]).map_or(0.0, |used| (used - each * workload.pods.len() as f64).max(0.0));
        let room = ((amount(hard)? - by_others) / each + 1e-9) as usize;
        let present = if draining > 0 { format!(" It has {} draining now.", counted(draining, "pod")) } else { String::new() };
        (room < 2 * replicas).then(|| {
            Check::QuotaStall.found(
                format!(
                    "Draining pods count against ResourceQuota {}, whose {resource} leaves room for {room} of its pods. \
                     A rollout of {} needs {}, so it waits for the old ones' work, for up to {} each.{present}",
                    text(&quota["metadata"]["name"]),
                    counted(replicas, "busy replica"),
                    2 * replicas,
                    span(managed.drain)
                ),
                format!("Raise the quota's {resource} by the worth of {}, or accept the wait.", counted(2 * replicas - room, "pod")),
            )
        })
    })
}

fn job_runs_twice(Subject { workload, .. }: &Subject) -> Option<Finding> {
    let (spec, field) = match workload.kind.as_str() {
        "Job" => (workload.object.get("spec")?, "spec"),
        "CronJob" => (workload.object.pointer("/spec/jobTemplate/spec")?, "spec.jobTemplate.spec"),
        _ => return None,
    };
    // A failure policy implies `Failed`.
    (spec["podReplacementPolicy"] != "Failed" && spec["podFailurePolicy"].is_null()).then(|| {
        Check::JobRunsTwice.found(
            "The Job replaces a terminating pod at once, while that pod drains, so the work runs twice.",
            format!("Set {field}.podReplacementPolicy: Failed."),
        )
    })
}

/// The kubelet renews a token at four fifths of its life, or after a day.
fn least_life_left(lifetime: Duration) -> Duration {
    (lifetime / 5).max(lifetime.saturating_sub(TOKEN_RENEWED_WITHIN))
}

fn token_expiry(Subject { workload, managed, .. }: &Subject) -> Option<Finding> {
    let tokens = items(&workload.spec()["volumes"]).iter().flat_map(|volume| {
        let tokens =
            items(&volume["projected"]["sources"]).iter().filter_map(|source| source.get("serviceAccountToken"));
        tokens
            .map(|token| (token["expirationSeconds"].as_u64().unwrap_or(DEFAULT_TOKEN_SECONDS), text(&volume["name"])))
    });
    let (seconds, volume) = tokens.filter(|(seconds, _)| *seconds != STRETCHED_TOKEN_SECONDS).min()?;
    let left = least_life_left(Duration::from_secs(seconds));
    let enough = (managed.drain * 5).min(managed.drain + TOKEN_RENEWED_WITHIN).as_secs();
    (left < managed.drain).then(|| {
        Check::TokenExpiry.found(
            format!(
                "The token in volume {volume} is not renewed once the pod is terminating. It may then have only {} left, and a drain can take {}.",
                span(left),
                span(managed.drain)
            ),
            format!("Raise its expirationSeconds to {enough}, or shorten {}.", Setting::DrainTimeout.key()),
        )
    })
}
