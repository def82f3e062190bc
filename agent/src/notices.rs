//! What a workload's owner must know: one constructor for each Event.
//! They follow changes to the published detail, so a restart repeats none.

use crate::state::Context;
use idlefirst_core::detail::{Detail, ProtectionStatus};
use idlefirst_core::keys;
use idlefirst_core::ownership::{Ownership, ownership};
use idlefirst_core::pod::Pod;
use idlefirst_core::policy::Policy;
use idlefirst_core::text::{plain, quoted};
use idlefirst_core::time::format_duration;
use idlefirst_core::verdict::State;
use idlefirst_core::wire::{Outcome, StopTrouble, StopTroubleKind};
use idlefirst_k8s::events::{Event, reference};
use std::time::Duration;

pub fn send(context: &Context, pod: &Pod, event: Event) {
    context.agent.events.send(reference(pod), event);
}

fn normal(reason: &'static str, note: String) -> Event {
    Event { warning: false, reason, note }
}

fn warning(reason: &'static str, note: String) -> Event {
    Event { warning: true, reason, note }
}

fn seconds(duration: Duration) -> String {
    format_duration(Duration::from_secs(duration.as_secs()))
}

pub fn report_change(context: &Context, pod: &Pod, policy: &Policy, before: Option<&Detail>, after: &Detail) {
    if before.is_none_or(|before| before.state != after.state) {
        let (namespace, pod) = (&pod.metadata.namespace, &pod.metadata.name);
        let protected = after.is_protected();
        tracing::info!(namespace, pod, state = after.state.name(), reason = after.why, protected, "state");
    }
    for event in events_for_change(pod, policy, before, after, context.agent.config.dry_run) {
        send(context, pod, event);
    }
}

fn events_for_change(pod: &Pod, policy: &Policy, before: Option<&Detail>, after: &Detail, dry_run: bool) -> Vec<Event> {
    let mut events = Vec::new();
    if after.state == State::Unknown && before.is_none_or(|before| before.why != after.why) && !pod.is_deleted() {
        if !policy.errors.is_empty() {
            events.extend(policy.errors.iter().map(|error| warning("InvalidPolicy", error.to_string())));
        } else if before.is_none_or(|before| before.state != State::Unknown) {
            events.push(warning("WorkUnknown", format!("Cannot tell whether the pod is working. {}", after.why)));
        }
    }
    if dry_run {
        return events;
    }
    if before.is_none() {
        events.extend(missing_hook(pod, policy).map(|note| warning("HookMissing", note)));
    }
    let newly_left = after.left.iter().filter(|key| before.is_none_or(|before| !before.left.contains(key)));
    events.extend(newly_left.map(|key| warning("KeySetByOthers", left(pod, key))));

    let was = before.and_then(|before| before.protection).map(|protection| protection.status);
    if let Some(protection) = after.protection.filter(|protection| was != Some(protection.status)) {
        let held_for = seconds(protection.until.since(protection.since));
        events.extend(match protection.status {
            ProtectionStatus::Spent => Some(warning(
                "ProtectionExpired",
                format!(
                    "Protection has run out after {held_for} (protect-for). None comes until the pod has been idle."
                ),
            )),
            ProtectionStatus::HandedOver => Some(normal(
                "ProtectionHandedOver",
                "Karpenter is taking the node. The pod may now be evicted, and its hook will let the work finish."
                    .into(),
            )),
            ProtectionStatus::Held => None,
        });
    }
    events
}

pub fn missing_hook(pod: &Pod, policy: &Policy) -> Option<String> {
    (policy.wants_hook && pod.hook().is_none()).then(|| {
        "The pod has no drain hook, so deleting it cuts its work. \
         Recreate it with the controller running, or use kubectl idlefirst inject."
            .into()
    })
}

pub fn left(pod: &Pod, key: &str) -> String {
    let by = match ownership(pod, key) {
        Ownership::Theirs(Some(manager)) => quoted(manager),
        _ => "someone else".into(),
    };
    let mend = match key {
        keys::DELETION_COST => "Remove it to let idlefirst rank the pod, or set idlefirst.io/rank to \"false\".",
        keys::STATE | keys::DETAIL => "Remove it from the pod and its template.",
        _ => "Remove it to hold the node only while the pod works.",
    };
    format!("{key} was set by {by}, and is left as it is. {mend}")
}

pub fn deleted_while_busy(reason: &str) -> Event {
    warning("DeletedWhileBusy", format!("Deleted while working ({reason}), with no drain hook to wait for the work."))
}

pub fn draining(reason: &str) -> Event {
    normal("Draining", format!("Waiting for the work to end ({reason})."))
}

pub fn stop_trouble(trouble: &StopTrouble) -> Event {
    let reason = plain(&trouble.reason, 300);
    match trouble.kind {
        StopTroubleKind::Unhandled => {
            warning("StopNotHandled", format!("No stop signal was sent: {reason}. Waiting for idleness instead."))
        }
        StopTroubleKind::Failed => {
            warning("StopFailed", format!("The stop action failed, and is being retried: {reason}"))
        }
    }
}

/// An idle pod's drain, which was never `announced`, ends without a word.
pub fn drain_ended(outcome: Outcome, took: Duration, held_by: Option<&str>, announced: bool) -> Option<Event> {
    let took = seconds(took);
    let held = held_by.map(|held_by| format!(" It was held by: {}.", plain(held_by, 300))).unwrap_or_default();
    let gave_way =
        |reason, when: &str| Some(warning(reason, format!("The drain gave way after {took}, {when}.{held}")));
    match outcome {
        Outcome::Idle => announced.then(|| normal("Drained", format!("The work ended after {took}."))),
        Outcome::Exited => Some(normal(
            "Drained",
            format!("The worker left after {took}. A FailedPreStopHook at this point is harmless."),
        )),
        Outcome::TimedOut => gave_way("DrainTimedOut", "at the drain timeout"),
        Outcome::NeverKnown => {
            gave_way("DrainTimedOut", "since the pod was never seen working and its state is unknown")
        }
        Outcome::Deadline => gave_way("DrainCutShort", "since the deletion's grace period allows no more"),
        Outcome::Forced => gave_way("DrainCutShort", "since the pod was force-deleted"),
        Outcome::NotDeleted => gave_way("DrainCutShort", "since the container is being stopped with no deletion"),
        Outcome::Followed | Outcome::Other => None,
    }
}

pub fn killed(own_grace: Duration, sidecars: bool) -> Event {
    let (who, after) = if sidecars { ("A sidecar", "the app had gone") } else { ("The app", "the drain") };
    normal(
        "GraceEnforced",
        format!("{who} was killed: it still ran its own grace period ({}) after {after}.", seconds(own_grace)),
    )
}

pub fn not_killed(error: &anyhow::Error) -> Event {
    let note =
        format!("The app has outstayed its own grace period, and lingers because the agent cannot kill it: {error:#}");
    warning("GraceNotEnforced", note)
}
