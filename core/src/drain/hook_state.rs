//! What a container's hook keeps in the shared volume, for its other copies, the other hooks and the takers of holds.

use crate::objects::time::Moment;
use crate::protocol::step::Plan;
use crate::protocol::wire::Outcome;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const VERSION: u32 = 1;
/// Added to the app's own grace, for the kubelet's last 2 s and a late heartbeat.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);

/// A moment, stored as milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
pub struct Stamp(pub Moment);

impl From<u64> for Stamp {
    fn from(millis: u64) -> Self {
        Self(Moment::from_millis(millis))
    }
}

impl From<Stamp> for u64 {
    fn from(stamp: Stamp) -> Self {
        stamp.0.millis()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookState {
    pub version: u32,
    /// When the container's first process started, in clock ticks since boot.
    pub life: u64,
    /// When the latest hook started, in the same ticks. A container that started later has been restarted.
    pub hook_ticks: u64,
    /// The start of the drain.
    pub started_at: Stamp,
    /// By then, a container whose hook has stopped renewing this is dead or was reprieved.
    pub expires_at: Stamp,
    /// The agent has said that the pod is deleted, so the record no longer expires.
    pub deleted: bool,
    pub pre_stop_done: bool,
    /// How much of the app's own grace its preStop took.
    pub pre_stop_ms: u64,
    /// When it began to refuse new holds.
    pub gate_closed_at: Option<Stamp>,
    pub stop: Option<StopDone>,
    /// How the worker is being ended. It no longer changes once the worker has had its stop.
    pub plan: Plan,
    /// When the pod's own shutdown begins at the latest.
    pub deadline: Option<Stamp>,
    pub seen_busy: bool,
    /// Its hook waits only for the other containers' hooks.
    pub clear: bool,
    pub released_at: Option<Stamp>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StopDone {
    pub at: Stamp,
    /// The first process that was signalled, and the rest.
    pub target: Option<StopTarget>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<StopTarget>,
}

impl StopDone {
    pub fn targets(&self) -> impl Iterator<Item = StopTarget> {
        self.target.into_iter().chain(self.others.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopTarget {
    pub pid: u32,
    pub start_ticks: u64,
}

/// A hook that is starting.
#[derive(Clone, Copy, Debug)]
pub struct HookStart {
    pub now: Moment,
    pub life: u64,
    pub hook_ticks: u64,
    pub own_grace: Duration,
    pub another_copy_lives: bool,
}

/// What a taker of holds knows beyond the state.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodFacts {
    pub deleted: bool,
    /// A measured container has started again since the state's hook did.
    pub restarted: bool,
}

impl HookState {
    /// Goes on with the drain that `stored` tells of, or begins a new one.
    pub fn resume(stored: Option<Self>, hook: HookStart) -> Self {
        let HookStart { now, life, hook_ticks, .. } = hook;
        let fresh = Self { life, started_at: Stamp(now), ..Self::default() };
        let mut state = match stored {
            Some(old) if old.life == life && (old.deleted || hook.another_copy_lives || now < old.expires_at.0) => {
                Self { clear: false, released_at: None, ..old }
            }
            // The container outlived an earlier drain. Its worker has had its one stop.
            Some(old) if old.life == life => Self { stop: old.stop, plan: old.plan, ..fresh },
            // The kubelet started it again in a deleted pod. The new worker needs a stop of its own.
            Some(old) if old.deleted => {
                Self { started_at: old.started_at, deleted: true, gate_closed_at: old.gate_closed_at, ..fresh }
            }
            _ => fresh,
        };
        state.version = VERSION;
        state.hook_ticks = hook_ticks;
        state.renew(now, hook.own_grace);
        state
    }

    /// Closes the gate of a deleted pod, and stands for no hook.
    pub fn closed(now: Moment) -> Self {
        Self { version: VERSION, deleted: true, gate_closed_at: Some(Stamp(now)), ..Self::default() }
    }

    /// Moves in whole seconds, so that the file is written once a second at most.
    pub fn renew(&mut self, now: Moment, own_grace: Duration) {
        if !self.deleted {
            self.expires_at = Stamp((now + own_grace + EXPIRY_MARGIN).whole_seconds());
        }
    }

    /// Whether this state refuses new holds. `facts` is asked only if the state alone does not tell.
    pub fn closes_gate(&self, hook_lives: bool, now: Moment, facts: impl FnOnce() -> PodFacts) -> bool {
        if self.gate_closed_at.is_none() {
            return false;
        }
        if self.deleted || hook_lives {
            return true;
        }
        let facts = facts();
        facts.deleted || (!facts.restarted && now < self.expires_at.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::from_millis(seconds * 1000)
    }

    fn hook(seconds: u64, life: u64) -> HookStart {
        HookStart {
            now: at(seconds),
            life,
            hook_ticks: 9,
            own_grace: Duration::from_secs(30),
            another_copy_lives: false,
        }
    }

    /// Begun at 100 s in life 1, and good until 135 s.
    fn in_mid_drain(deleted: bool) -> HookState {
        HookState {
            deleted,
            pre_stop_done: true,
            gate_closed_at: Some(Stamp(at(100))),
            stop: Some(StopDone::default()),
            clear: true,
            released_at: Some(Stamp(at(101))),
            ..HookState::resume(None, hook(100, 1))
        }
    }

    #[test]
    fn a_later_hook_keeps_what_still_holds() {
        let beside_another = HookStart { another_copy_lives: true, ..hook(900, 1) };
        // Then: the start, and whether the own preStop is done, the gate closed and the stop done.
        for (case, deleted, hook, expected) in [
            ("kubelet restart", true, hook(900, 1), (100, true, true, true)),
            ("kubelet restart with no agent", false, hook(110, 1), (100, true, true, true)),
            ("second copy", false, beside_another, (100, true, true, true)),
            ("reprieved, and deleted much later", false, hook(900, 1), (900, false, false, true)),
            ("restarted in a deleted pod", true, hook(110, 2), (100, false, true, false)),
            ("restarted after a failed probe", false, hook(110, 2), (110, false, false, false)),
        ] {
            let state = HookState::resume(Some(in_mid_drain(deleted)), hook);
            let start = state.started_at.0.millis() / 1000;
            let kept = (start, state.pre_stop_done, state.gate_closed_at.is_some(), state.stop.is_some());
            assert_eq!(kept, expected, "{case}");
            assert_eq!((state.clear, state.released_at, state.life), (false, None, hook.life), "{case}");
        }
    }

    #[test]
    fn the_gate_stays_closed_on_a_deleted_pod_and_opens_in_the_next_life_otherwise() {
        let nothing = PodFacts::default();
        let restarted = PodFacts { restarted: true, deleted: false };
        for (case, deleted, hook_lives, seconds, facts, closed) in [
            ("deleted", true, false, 9000, restarted, true),
            ("in mid-drain", false, true, 9000, restarted, true),
            ("in the app's own grace", false, false, 134, nothing, true),
            ("expired", false, false, 135, nothing, false),
            ("next life", false, false, 102, restarted, false),
            ("deleted, says the agent", false, false, 9000, PodFacts { deleted: true, restarted: true }, true),
        ] {
            assert_eq!(in_mid_drain(deleted).closes_gate(hook_lives, at(seconds), || facts), closed, "{case}");
        }
        let before_the_gate = HookState { gate_closed_at: None, ..in_mid_drain(true) };
        assert!(!before_the_gate.closes_gate(true, at(100), || nothing));
    }

    #[test]
    fn the_first_stored_form_is_read_whole_and_later_fields_are_ignored() {
        let stored = r#"{"version":1,"life":1,"hookTicks":9,"startedAt":100000,"expiresAt":135000,"deleted":true,
            "preStopDone":true,"gateClosedAt":100000,"stop":{"at":5,"target":{"pid":7,"startTicks":3}},
            "seenBusy":true,"clear":true,"releasedAt":101000,"outcome":"exited","later":[1]}"#;
        let stop = Some(StopDone { at: 5.into(), target: Some(StopTarget { pid: 7, start_ticks: 3 }), others: vec![] });
        let expected = HookState { stop, seen_busy: true, outcome: Some(Outcome::Exited), ..in_mid_drain(true) };
        assert_eq!(serde_json::from_str::<HookState>(stored).unwrap(), expected);
    }
}
