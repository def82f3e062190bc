//! What a workload's owner must know: the text of each Event.

use idlefirst_core::burst::Change;
use idlefirst_core::drain::containers::{Action, Obstacle};
use idlefirst_core::objects::burst_record::BurstRecord;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::format_duration;
use idlefirst_core::policy::{Policy, PolicyError};
use idlefirst_core::protocol::wire::{Outcome, StopTrouble, StopTroubleKind};
use idlefirst_core::status::detail::{Detail, ProtectionStatus};
use idlefirst_core::status::ownership::{Ownership, ownership};
use idlefirst_core::text::{plain, quoted};
use idlefirst_core::work::State;
use idlefirst_k8s::events::Event;
use std::time::Duration;

pub fn seconds(duration: Duration) -> String {
    format_duration(Duration::from_secs(duration.as_secs()))
}

/// These follow changes to the published detail, so a restart repeats none.
pub fn change(pod: &Pod, policy: &Policy, before: Option<&Detail>, after: &Detail, dry_run: bool) -> Vec<Event> {
    let mut events = Vec::new();
    let is_newly_unknown = after.state == State::Unknown && before.is_none_or(|before| before.state != State::Unknown);
    if is_newly_unknown && policy.doubt().is_none() && !pod.is_deleted() {
        events.push(Event::warning("WorkUnknown", format!("Cannot tell whether the pod is working. {}", after.why)));
    }
    if dry_run {
        return events;
    }
    if before.is_none() {
        events.extend(missing_hook(pod, policy).map(|note| Event::warning("HookMissing", note)));
    }
    let newly_left = after.left.iter().filter(|key| before.is_none_or(|before| !before.left.contains(key)));
    events.extend(newly_left.map(|key| Event::warning("KeySetByOthers", left(pod, key))));

    let was = before.and_then(|before| before.protection).map(|protection| protection.status);
    if let Some(protection) = after.protection.filter(|protection| was != Some(protection.status)) {
        let held_for = seconds(protection.until.since(protection.since));
        events.extend(match protection.status {
            ProtectionStatus::Spent => Some(Event::warning(
                "ProtectionExpired",
                format!(
                    "Protection has run out after {held_for} (protect-for). None comes until the pod has been idle."
                ),
            )),
            ProtectionStatus::HandedOver if pod.is_deleted() => None,
            ProtectionStatus::HandedOver if after.findings.node_ends_at.is_some() => Some(Event::normal(
                "ProtectionHandedOver",
                "The node is about to end. The pod may now be evicted, so that it gets its TERM in time.".into(),
            )),
            ProtectionStatus::HandedOver => Some(Event::normal(
                "ProtectionHandedOver",
                "Karpenter is taking the node. The pod may now be evicted, and its hook will let the work finish."
                    .into(),
            )),
            ProtectionStatus::Held => None,
        });
    }
    events
}

pub fn uncounted(why: &str) -> Event {
    Event::warning("WorkUncounted", format!("Its work cannot be counted, so CPU is watched. {why}"))
}

pub fn never_idle(note: String) -> Event {
    Event::warning("NeverIdle", note)
}

pub fn invalid_policy(error: &PolicyError) -> Event {
    Event::warning("InvalidPolicy", error.to_string())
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
    let fix = match key {
        keys::DELETION_COST => "Remove it to let idlefirst rank the pod, or set idlefirst.io/rank to \"false\".",
        keys::STATE | keys::DETAIL => "Remove it from the pod and its template.",
        _ => "Remove it to hold the node only while the pod works.",
    };
    format!("{key} was set by {by}, and is left as it is. {fix}")
}

pub fn deleted_while_busy(reason: &str) -> Event {
    Event::warning(
        "DeletedWhileBusy",
        format!("Deleted while working ({reason}), with no drain hook to wait for the work."),
    )
}

pub fn draining(reason: &str) -> Event {
    Event::normal("Draining", format!("Waiting for the work to end ({reason})."))
}

pub fn intake_not_stopped(was_told: bool) -> Event {
    let note = if was_told {
        "New jobs go on beginning, though the worker was told to stop. Set idlefirst.io/stop to what makes it take no more."
    } else {
        "The drain has found no moment without work, and nothing stops the worker from taking new jobs. \
         If it finishes its jobs on TERM, set idlefirst.io/stop: signal:TERM. One long job needs nothing."
    };
    Event::warning("IntakeNotStopped", note.into())
}

pub fn stop_trouble(trouble: &StopTrouble) -> Event {
    let reason = plain(&trouble.reason, 300);
    match trouble.kind {
        StopTroubleKind::Unhandled => Event::warning(
            "StopNotHandled",
            format!("No stop signal was sent: {reason}. Waiting for idleness instead."),
        ),
        StopTroubleKind::Failed => {
            Event::warning("StopFailed", format!("The stop action failed, and is being retried: {reason}"))
        }
    }
}

/// Only where the hook gave up. What became of the work is the pod's result.
pub fn drain_ended(outcome: Outcome, took: Duration, held_by: Option<&str>) -> Option<Event> {
    let held = held_by.map(|held_by| format!(" It was held by: {}.", plain(held_by, 300))).unwrap_or_default();
    let note = format!("After {}, the drain {}.{held}", seconds(took), outcome.describe());
    match outcome {
        Outcome::TimedOut | Outcome::NeverKnown => Some(Event::warning("DrainTimedOut", note)),
        Outcome::Deadline | Outcome::Forced | Outcome::Released | Outcome::NotDeleted | Outcome::NodeEnd => {
            Some(Event::warning("DrainCutShort", note))
        }
        Outcome::Idle | Outcome::Exited | Outcome::Signalled | Outcome::Followed | Outcome::Other => None,
    }
}

pub fn grace_enforced(action: &Action, own_grace: Duration) -> Event {
    let note = match action {
        Action::Kill(_) => {
            format!("A container was killed, since it had run past its own grace period ({}).", seconds(own_grace))
        }
        Action::DeletePod => {
            "The kubelet seems to have lost track of the pod, as after an error of the container runtime. \
                              Nothing runs in it, so the agent deleted it."
                .into()
        }
    };
    Event::normal("GraceEnforced", note)
}

pub fn lingers(obstacle: &Obstacle) -> String {
    let why = match obstacle {
        Obstacle::Unseen => "the node does not show its processes, as under Kata or gVisor. Make the app exit on TERM",
        Obstacle::Lost => "the kubelet seems to have lost track of it, though nothing runs. Delete the pod",
        Obstacle::TurnedOff => "the chart has agent.enforceGrace=false",
        Obstacle::Failed(why) => &format!("the agent cannot end it: {why}"),
    };
    format!("The pod has run past its own grace period, and lingers because {why}.")
}

pub fn grace_not_enforced(obstacle: &Obstacle) -> Event {
    Event::warning("GraceNotEnforced", lingers(obstacle))
}

pub fn burst_refused(note: String) -> Event {
    Event::warning("BurstRefused", note)
}

pub fn burst_deferred(BurstRecord { to, .. }: &BurstRecord) -> Event {
    Event::normal(
        "BurstDeferred",
        format!("The node has no room for {to} yet. The request already keeps new pods off it."),
    )
}

pub fn burst_change(change: &Change) -> Option<Event> {
    match change {
        Change::Raise(BurstRecord { container, from, to, .. }) => Some(Event::normal(
            "BurstStarted",
            format!("Under load: raised the CPU request of {container} from {from} to {to}."),
        )),
        Change::Lower(BurstRecord { container, from, .. }) => {
            Some(Event::normal("BurstEnded", format!("Put the CPU request of {container} back to {from}.")))
        }
        Change::Note(_) | Change::Forget => None,
    }
}
