//! The `status.idlefirst.io/detail` annotation: all that a restarted agent needs. Later releases only add fields.

use crate::objects::keys;
use crate::objects::pod::Pod;
use crate::objects::time::Moment;
use crate::policy::{Policy, Preset, Source};
use crate::ranking::node_rank::NodeRank;
use crate::work::{State, Tracker};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

pub const VERSION: u32 = 1;
/// What AWS gives between a spot notice and the node's end.
pub const SPOT_NOTICE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(rename = "v")]
    pub version: u32,
    pub state: State,
    pub since: Moment,
    /// As it was when the state was published.
    pub why: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen_busy: bool,
    /// Work at risk, in the doubling steps of `cost`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_step: u8,
    /// Absent unless the cost ranks by node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<NodeRank>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protection: Option<Protection>,
    /// It is busy, and would be protected but for `protect-after` or `awaits_consolidation`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: bool,
    /// Jobs have held its node in turn, so it begins no protection until the autoscaler has had its time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_consolidation: bool,
    /// Cluster Autoscaler is removing its node. It may be evicted, but only with its own grace period.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_grace: bool,
    /// The state whose cost a scale-down has given a busy pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ranked_as: Option<State>,
    /// Keys that the agent would manage, but someone else has set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left: Vec<String>,
    #[serde(flatten)]
    pub findings: Findings,
    /// When each container's own grace began, by the container's ID. Only on a pod that lingers after its drain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub released: BTreeMap<String, Moment>,
}

/// What the agent has found out about the pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    /// The preset of the program that runs in it.
    #[serde(skip_serializing_if = "is_default")]
    pub recognised: Option<String>,
    /// Why that preset cannot count the work, so that CPU alone is watched.
    #[serde(skip_serializing_if = "is_default")]
    pub uncounted: Option<String>,
    /// It has never been idle. With this as its `cpu`, it would have been.
    #[serde(skip_serializing_if = "is_default")]
    pub suggested_cpu: Option<String>,
    /// It has no hook, but the kubelet's TERM would reach a worker that then finishes its jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub finishes_on_term: bool,
    /// The cap that cuts its drain shorter than injection allowed for.
    #[serde(skip_serializing_if = "is_default")]
    pub drain_cap_seconds: Option<u64>,
    /// When its node will be gone, by a spot notice, a shutdown or an expiry.
    #[serde(skip_serializing_if = "is_default")]
    pub node_ends_at: Option<Moment>,
    /// The value of `keys::RELEASED` that has lapsed, since the pod has been idle.
    #[serde(skip_serializing_if = "is_default")]
    pub lapsed_release: Option<String>,
    /// Karpenter has written its cost. It also clears costs, which must not start a contest of writes.
    #[serde(skip_serializing_if = "is_default")]
    pub ranked_by_karpenter: bool,
}

impl Findings {
    pub fn program(&self) -> Option<&'static Preset> {
        Preset::named(self.recognised.as_deref()?)
    }

    pub fn is_released(&self, pod: &Pod) -> bool {
        pod.annotation(keys::RELEASED).is_some_and(|release| self.lapsed_release.as_deref() != Some(release))
    }

    /// From then on nothing may stand in the way of the pod's eviction, or it would go down with its node and never be told.
    pub fn must_leave_from(&self, pod: &Pod) -> Option<Moment> {
        let grace = pod.spec.termination_grace_period_seconds.map(Duration::from_secs);
        let own_grace = pod.hook().map(|hook| hook.own_grace).or(grace).unwrap_or_default();
        Some(self.node_ends_at? - SPOT_NOTICE.saturating_add(own_grace))
    }

    pub fn never_idle(&self) -> Option<String> {
        self.suggested_cpu.as_ref().map(|cpu| {
            format!("The pod has never been idle: its CPU use has stayed above its threshold. If it has had no work, set idlefirst.io/cpu to {cpu}.")
        })
    }
}

/// The policy that the pod's agent goes by. None if it is not managed.
pub fn policy_in_force(pod: &Pod) -> Option<Policy> {
    Policy::of_running(pod, Detail::of(pod).and_then(|detail| detail.findings.program()))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One unbroken stretch of work in a pod that holds its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protection {
    pub status: ProtectionStatus,
    pub since: Moment,
    pub until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProtectionStatus {
    /// The protection keys are set.
    Held,
    /// Given up, because Karpenter is taking the node and the hook can drain the pod, or because the node is about to end.
    HandedOver,
    /// Past `protect-for`. None comes until the pod has been idle.
    Spent,
}

impl Detail {
    /// None if it is absent or garbled.
    pub fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.annotation(keys::DETAIL)?).ok()
    }

    /// The verdict that a new agent starts from.
    pub fn resume(&self, now: Moment) -> Tracker {
        let busy_since = (self.state == State::Busy).then_some(self.since);
        Tracker::resume(busy_since, self.protection.is_some(), self.seen_busy, now)
    }

    /// The name of the source that a busy pod's reason gives.
    pub fn source(&self) -> Option<&str> {
        self.why.split_once(':').map(|(name, _)| name)
    }

    pub fn has_logged_work(&self) -> bool {
        self.state != State::Idle && self.source() == Some(Source::Logs.name())
    }

    /// The state that its cost is of.
    pub fn ranked_state(&self) -> State {
        self.ranked_as.unwrap_or(self.state)
    }

    /// Whether it has work that holds its node, or that the drain stands in for.
    pub fn has_work_at_stake(&self) -> bool {
        self.deferred || self.protection.is_some_and(|protection| protection.status != ProtectionStatus::Spent)
    }

    pub fn is_protected(&self) -> bool {
        self.protection.is_some_and(|protection| protection.status == ProtectionStatus::Held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running pods hold this text, so every later release must read it.
    #[test]
    fn version_1_is_read_whole() {
        let stored = concat!(
            r#"{"v":1,"state":"busy","since":"2026-01-02T03:04:05Z","why":"gauge: 2","seenBusy":true,"workStep":3,"#,
            r#""node":{"fate":"staying","autoscaled":true,"fullness":2,"age":1,"hash":77},"#,
            r#""protection":{"status":"held","since":"2026-01-02T03:04:05Z","until":"2026-01-03T03:04:05Z"},"#,
            r#""left":["controller.kubernetes.io/pod-deletion-cost"],"released":{"abc":"2026-01-02T04:00:00Z"}}"#
        );
        let detail: Detail = serde_json::from_str(stored).unwrap();
        assert!(detail.is_protected());
        assert_eq!(serde_json::to_string(&detail).unwrap(), stored);
    }
}
