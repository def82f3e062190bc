//! Each pod's row, in scale-down order.

use std::collections::{BTreeMap, HashMap};

use idlefirst_core::drain::deadline::{Deadline, drain_timeout};
use idlefirst_core::drain::node_end;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::{Moment, parse_duration};
use idlefirst_core::policy::{Mode, Policy};
use idlefirst_core::protection::sweep::{agents_detail, published_keys};
use idlefirst_core::protocol::wire::{Deletion, PodStatus};
use idlefirst_core::ranking::scale_down::{self, Chooser, deletion_cost, is_active};
use idlefirst_core::status::detail::{Protection, ProtectionStatus};
use idlefirst_core::work::{Coverage, State};
use serde::Serialize;
use std::time::Duration;

use crate::output::safe;

/// The agents' live verdicts by pod UID, for a dry run, which publishes none.
pub type Verdicts = HashMap<String, PodStatus>;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    pub namespace: String,
    pub name: String,
    pub workload: String,
    /// Its place in its controller's next scale-down, from 1.
    pub order: Option<usize>,
    pub node: String,
    /// None for a pod that is not managed, but shares a controller with some that are.
    pub mode: Option<Mode>,
    pub state: Option<State>,
    pub since: Option<Moment>,
    pub reason: String,
    /// The preset of the program that runs in it.
    pub recognised: Option<String>,
    /// Why its agent cannot end it.
    pub lingers: Option<String>,
    /// How well its work can be seen. Only its agent knows.
    pub coverage: Option<Coverage>,
    /// What its drain is waiting for.
    pub waits_for: Option<String>,
    pub node_ends_at: Option<Moment>,
    pub ready: bool,
    pub cost: Option<i32>,
    pub protection: Option<Protection>,
    /// A protection key that someone else has set.
    pub protected_by_hand: Option<&'static str>,
    /// `release` has ended its protection and its drain.
    pub released: bool,
    #[serde(skip)]
    pub drain_cap: Option<Duration>,
    pub hooked: bool,
    pub drain: Option<Drain>,
}

/// A terminating pod's progress.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub since: Moment,
    /// When the drain stops waiting. None without a hook.
    pub until: Option<Moment>,
    /// When the kubelet kills what is left.
    pub deadline: Moment,
    /// The hooks have exited, and the app has yet to exit.
    pub released: bool,
}

/// None if the pod is not managed. A wrong label counts as `job`, as it does for the agent.
pub fn mode_of(pod: &Pod) -> Option<Mode> {
    Mode::parse(pod.metadata.labels.get(keys::MODE)?).unwrap_or(Some(Mode::Job))
}

/// Karpenter also takes a duration, counted from the pod's start.
pub fn holds_node(key: &str, value: &str) -> bool {
    keys::PROTECTION.contains(&(key, value)) || (key == keys::DO_NOT_DISRUPT && parse_duration(value).is_ok())
}

pub fn protected_by_hand(pod: &Pod) -> Option<&'static str> {
    let is_set = |key: &&str| pod.annotation(key).is_some_and(|value| holds_node(key, value));
    keys::PROTECTION.into_iter().map(|(key, _)| key).filter(is_set).find(|key| !published_keys(pod).contains(key))
}

impl Drain {
    fn of(pod: &Pod, released: bool, cap: Option<Duration>, node_ends_at: Option<Moment>) -> Option<Self> {
        let deadline = pod.metadata.deletion_timestamp?;
        let grace_seconds = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
        let since = deadline - Duration::from_secs(grace_seconds);
        let until = pod.hook().map(|hook| {
            let timeout = drain_timeout(Policy::of(pod).as_ref(), Some(hook.drain_timeout), cap);
            let until = since + Deadline::of(timeout, hook.own_grace, Deletion::Deleted { grace_seconds }).after;
            node_ends_at.map_or(until, |end| until.min(node_end::shutdown_by(end, hook.own_grace)))
        });
        Some(Self { since, until, deadline, released })
    }
}

impl PodRow {
    pub fn of(pod: &Pod, live: Option<&PodStatus>) -> Self {
        let mode = mode_of(pod).or(live.map(|live| live.mode));
        let detail = if mode.is_some() { agents_detail(pod) } else { None };
        let verdict = live.map(|live| (live.state, live.since, live.reason.as_str()));
        let verdict = verdict.or(detail.as_ref().map(|detail| (detail.state, detail.since, detail.why.as_str())));
        let reason = match verdict {
            Some((.., reason)) => reason,
            None if mode.is_none() => "not managed",
            None if pod.spec.node_name.is_empty() => "not scheduled",
            None if pod.is_finished() => "finished",
            None => "nothing published yet",
        };
        let (kind, name) = pod.workload();
        let findings = live.map(|live| &live.findings).or(detail.as_ref().map(|detail| &detail.findings));
        let drain_cap = findings.and_then(|findings| findings.drain_cap_seconds).map(Duration::from_secs);
        let node_ends_at = findings.and_then(|findings| findings.node_ends_at);
        let live_drain = live.and_then(|live| live.drain.as_ref());
        let released = detail.as_ref().is_some_and(|detail| !detail.released.is_empty())
            || live.is_some_and(|live| live.lingers.is_some())
            || live_drain.is_some_and(|drain| !drain.released.is_empty());
        Self {
            namespace: pod.metadata.namespace.clone(),
            name: pod.metadata.name.clone(),
            workload: safe(&format!("{}/{name}", kind.to_lowercase())),
            order: None,
            node: pod.spec.node_name.clone(),
            mode,
            state: verdict.map(|(state, ..)| state),
            since: verdict.map(|(_, since, _)| since),
            reason: safe(reason),
            recognised: findings.and_then(|findings| findings.recognised.as_deref()).map(safe),
            lingers: live.and_then(|live| live.lingers.as_deref()).map(safe),
            coverage: live.and_then(|live| live.coverage),
            waits_for: live_drain.and_then(|drain| drain.waits_for.as_deref()).map(safe),
            node_ends_at,
            ready: pod.status.ready_since.is_some(),
            cost: deletion_cost(pod),
            protection: detail.as_ref().and_then(|detail| detail.protection),
            protected_by_hand: protected_by_hand(pod),
            hooked: pod.hook().is_some(),
            released: findings.is_some_and(|findings| findings.is_released(pod)),
            drain_cap,
            drain: Drain::of(pod, released, drain_cap, node_ends_at),
        }
    }

    /// The command that ends a terminating pod. A release is enough wherever its agent is held back only by work.
    pub fn shortcut(&self) -> String {
        let Self { namespace, name, .. } = self;
        match self.lingers.is_none() || (self.state == Some(State::Busy) && !self.released) {
            true => format!("kubectl idlefirst release -n {namespace} {name}"),
            false => format!("kubectl delete pod -n {namespace} {name} --force"),
        }
    }

    /// The agent's protection, while its keys are on the pod.
    pub fn held(&self) -> Option<Protection> {
        self.protection.filter(|protection| protection.status == ProtectionStatus::Held)
    }
}

/// The pods of each workload that has a managed one: those that are leaving, and then the rest as they would go.
pub fn by_workload<'a>(pods: impl IntoIterator<Item = &'a Pod>, verdicts: &Verdicts, now: Moment) -> Vec<PodRow> {
    let mut workloads: BTreeMap<_, Vec<&Pod>> = BTreeMap::new();
    for pod in pods.into_iter().filter(|pod| !pod.is_finished() || pod.is_deleted()) {
        workloads.entry((&pod.metadata.namespace, pod.workload())).or_default().push(pod);
    }
    let row = |pod: &Pod| PodRow::of(pod, verdicts.get(&pod.metadata.uid));
    let mut rows = Vec::new();
    for related in workloads
        .values_mut()
        .filter(|pods| pods.iter().any(|pod| mode_of(pod).is_some() || verdicts.contains_key(&pod.metadata.uid)))
    {
        related.sort_by_key(|pod| (pod.metadata.creation_timestamp, &pod.metadata.name));
        rows.extend(related.iter().filter(|pod| !is_active(pod)).map(|pod| row(pod)));
        for mut replicas in by_controller(related) {
            let chooser = Chooser::of(replicas[0]);
            if let Some(chooser) = chooser {
                scale_down::sort(chooser, &mut replicas, related, now);
            }
            rows.extend(
                replicas.iter().zip(1..).map(|(pod, place)| PodRow { order: chooser.and(Some(place)), ..row(pod) }),
            );
        }
    }
    rows
}

/// The active pods of each controller. The oldest comes first, as a rollout shrinks that first.
fn by_controller<'a>(oldest_first: &[&'a Pod]) -> Vec<Vec<&'a Pod>> {
    let owner = |pod: &'a Pod| pod.controller().map(|owner| &owner.name);
    let mut groups: Vec<Vec<&Pod>> = Vec::new();
    for pod in oldest_first.iter().filter(|pod| is_active(pod)) {
        match groups.iter_mut().find(|group| owner(group[0]) == owner(pod)) {
            Some(group) => group.push(pod),
            None => groups.push(vec![pod]),
        }
    }
    groups
}
