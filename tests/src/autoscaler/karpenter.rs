//! A model of Karpenter 1.14 with one NodePool. Names in backticks are those of kubernetes-sigs/karpenter.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use kube::ResourceExt;
use serde_json::json;

use super::view::{deletion_deadline, grace_seconds, is_daemon, place, spec, tolerates};
use super::{Cloud, Machine, Model, View};
use crate::{DO_NOT_DISRUPT, Pod, PodExt, millis};

const fn scaled(seconds: u64) -> Duration {
    millis(seconds * 1000 / Karpenter::SPEEDUP)
}

/// `evictionQueueMaxDelay`.
const RETRY: Duration = scaled(10);
/// `IsStuckTerminating`.
const STUCK_AFTER: Duration = scaled(60);
/// `StateNode.Nominate`.
const NOMINATION: Duration = scaled(20);

/// The settings are the NodePool's, in the test's own time.
pub struct Karpenter {
    /// `consolidateAfter`; None is `Never`.
    consolidate_after: Option<Duration>,
    when_underutilized: bool,
    termination_grace_period: Option<Duration>,
    budget_percent: usize,

    next_poll: Instant,
    /// A consolidation that is waiting to be checked again.
    proposed: Option<(Instant, Method, Vec<String>)>,
    nodes: BTreeMap<String, NodeState>,
    /// By pod UID.
    next_attempt: BTreeMap<String, Instant>,
}

#[derive(Default)]
struct NodeState {
    active_pods: BTreeSet<String>,
    last_pod_event: Option<Instant>,
    nominated: Option<Instant>,
    /// When its NodeClaim was deleted, which starts the drain.
    deleted: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Empty,
    Drifted,
    Underutilized,
    Expired,
}

impl Default for Karpenter {
    fn default() -> Self {
        Self {
            consolidate_after: Some(Duration::ZERO),
            when_underutilized: true,
            termination_grace_period: None,
            budget_percent: 10,
            next_poll: Instant::now(),
            proposed: None,
            nodes: BTreeMap::new(),
            next_attempt: BTreeMap::new(),
        }
    }
}

impl Karpenter {
    pub const SPEEDUP: u64 = 10;
    pub const TAINT: &str = "karpenter.sh/disrupted";
    /// `pollingPeriod`.
    pub const POLL: Duration = scaled(10);
    /// `commandValidationDelay`.
    pub const VALIDATION: Duration = scaled(15);

    /// None is `Never`.
    pub fn consolidate_after(self, consolidate_after: Option<Duration>) -> Self {
        Self { consolidate_after, ..self }
    }

    /// `consolidationPolicy: WhenEmpty`.
    pub fn when_empty(self) -> Self {
        Self { when_underutilized: false, ..self }
    }

    pub fn termination_grace_period(self, period: Duration) -> Self {
        Self { termination_grace_period: Some(period), ..self }
    }

    /// The share of the nodes that may be disrupted at once, rounded up.
    pub fn budget(self, budget_percent: usize) -> Self {
        Self { budget_percent, ..self }
    }

    /// `podevents.Controller`: a pod was bound, began to terminate or finished. A change of annotations is no event.
    fn note_pod_events(&mut self, cloud: &Cloud, view: &View) {
        for Machine { name, .. } in cloud.alive() {
            let active = view.pods_on(name).filter(|pod| !is_daemon(pod) && !pod.is_terminating());
            let (active, node) = (active.filter_map(Pod::uid).collect(), self.nodes.entry(name.clone()).or_default());
            if node.active_pods != active {
                (node.active_pods, node.last_pod_event) = (active, Some(Instant::now()));
            }
        }
    }

    /// `Provisioner.Schedule`: room for the pending pods, and for those of nodes that are going.
    /// Says whether a node that one of the latter needs is still starting.
    fn provision(&mut self, cloud: &mut Cloud, view: &View) -> bool {
        let leaving: Vec<_> = cloud.alive().filter(|m| m.leaving.is_some()).map(|m| m.name.clone()).collect();
        let displaced: Vec<_> = leaving.iter().flat_map(|node| view.movable_on(node)).collect();
        let nominated = cloud.provide(view, displaced.iter().copied().chain(view.unschedulable()));
        for node in &nominated {
            self.nodes.entry(node.clone()).or_default().nominated = Some(Instant::now());
        }
        cloud.alive().any(|m| m.ready.is_none() && nominated.iter().take(displaced.len()).any(|node| *node == m.name))
    }

    /// `NewCandidate`, and each method's `ShouldDisrupt`.
    fn is_candidate(&self, machine: &Machine, method: Method, view: &View) -> bool {
        let (node, is_within) =
            (&self.nodes[&machine.name], |at: Option<Instant>, d| at.is_some_and(|at| at.elapsed() < d));
        // `ValidatePodsDisruptable`. `IsDisruptable` lets a terminating pod pass, whatever it says.
        let mut active = view.pods_on(&machine.name).filter(|pod| !pod.is_terminating());
        let blocked = active.any(|pod| is_protected(pod) || view.is_out_of_budget(pod));
        let quiet = self.consolidate_after.is_some_and(|after| !is_within(node.last_pod_event, after));
        // `Candidate.IsEmpty`.
        let empty = view.movable_on(&machine.name).all(|pod| weight(pod) <= 0.0);
        !is_within(node.nominated, NOMINATION)
            && match method {
                Method::Empty => !blocked && quiet && empty,
                Method::Underutilized => !blocked && quiet && !empty && self.when_underutilized,
                Method::Drifted => machine.drifted && (!blocked || self.termination_grace_period.is_some()),
                Method::Expired => machine.expired,
            }
    }

    /// `ComputeCommands`: of these nodes, the cheapest to disrupt that can go together, within the budget.
    fn choose(&self, cloud: &Cloud, view: &View, method: Method, mut among: Vec<Machine>) -> Vec<String> {
        // `BuildDisruptionBudgetMapping`: a node that is still draining uses the budget up.
        let leaving = cloud.alive().filter(|machine| machine.leaving.is_some()).count();
        let budget = (cloud.alive().count() * self.budget_percent).div_ceil(100).saturating_sub(leaving);
        let cost = |machine: &Machine| view.movable_on(&machine.name).map(weight).sum::<f64>();
        among.retain(|machine| self.is_candidate(machine, method, view));
        among.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        let mut chosen = Vec::new();
        for Machine { name, .. } in among {
            chosen.push(name);
            let may_replace = method == Method::Drifted && cloud.alive().count() < cloud.pool.max_nodes;
            let pods_have_room = method == Method::Empty || may_replace || can_do_without(cloud, view, &chosen);
            if chosen.len() > budget || !pods_have_room {
                chosen.pop();
            }
        }
        chosen
    }

    /// `disruption.Controller.Reconcile`, with the methods in the order of `NewMethods`.
    fn disrupt(&mut self, cloud: &mut Cloud, view: &View) {
        let now = Instant::now();
        // `Validate`: consolidation is decided twice. Drift is not.
        if let Some((_, method, nodes)) = self.proposed.take_if(|(due, ..)| now >= *due) {
            let proposed = cloud.staying().into_iter().filter(|machine| nodes.contains(&machine.name)).collect();
            let valid = self.choose(cloud, view, method, proposed);
            if method == Method::Empty || valid.len() == nodes.len() {
                valid.iter().for_each(|node| mark(cloud, node, method));
            }
        }
        if self.proposed.is_some() || now < self.next_poll {
            return;
        }
        for method in [Method::Empty, Method::Drifted, Method::Underutilized] {
            match self.choose(cloud, view, method, cloud.staying()) {
                nodes if nodes.is_empty() => {}
                nodes if method == Method::Drifted => return mark(cloud, &nodes[0], method),
                nodes => return self.proposed = Some((now + Self::VALIDATION, method, nodes)),
            }
        }
        self.next_poll = now + Self::POLL;
    }

    /// `Terminator.Drain`. Says whether no pod is left to wait for.
    fn drain(&mut self, cloud: &mut Cloud, view: &View, node: &str, deadline: Option<SystemTime>) -> bool {
        let now = SystemTime::now();
        // `IsWaitingEviction`: a pod that tolerates the taint is neither evicted nor waited for.
        let is_stuck = |pod| deletion_deadline(pod).is_some_and(|end| now > end + STUCK_AFTER);
        let waiting: Vec<_> = view.pods_on(node).filter(|pod| !tolerates(pod, Self::TAINT) && !is_stuck(pod)).collect();
        // `needsForceDelete`.
        let (overdue, graceful): (Vec<&Pod>, Vec<&Pod>) = waiting.iter().partition(|pod| {
            let end = deletion_deadline(pod).unwrap_or(now + Duration::from_secs(grace_seconds(pod)));
            deadline.is_some_and(|deadline| end > deadline)
        });
        // `forceDelete`: a plain DELETE, which no budget, annotation or eviction webhook can refuse.
        let time_left = deadline.and_then(|deadline| deadline.duration_since(now).ok()).unwrap_or_default();
        for pod in overdue.into_iter().filter(|pod| self.is_due(pod)) {
            cloud.delete(pod, time_left.as_secs().max(1) as u32);
        }
        // `Queue.Reconcile`: a protected pod is evicted once its key goes, and a 429 is retried for ever.
        let first_tier = graceful.iter().map(|pod| tier(pod)).min();
        for pod in graceful.into_iter().filter(|pod| Some(tier(pod)) == first_tier) {
            if !pod.is_terminating() && !is_protected(pod) && self.is_due(pod) {
                cloud.evict(pod, "policy/v1", json!({"preconditions": {"uid": pod.uid()}}));
            }
        }
        waiting.is_empty()
    }

    fn is_due(&mut self, pod: &Pod) -> bool {
        let now = Instant::now();
        let next = self.next_attempt.entry(pod.uid().unwrap_or_default()).or_insert(now);
        (now >= *next).then(|| *next = now + RETRY).is_some()
    }
}

impl Model for Karpenter {
    fn step(&mut self, cloud: &mut Cloud, view: &View) {
        self.note_pod_events(cloud, view);
        // `expiration.Controller.Reconcile` heeds neither protection nor the budget.
        for machine in cloud.staying().iter().filter(|machine| machine.expired) {
            mark(cloud, &machine.name, Method::Expired);
        }
        let awaits_replacement = self.provision(cloud, view);
        for machine in cloud.alive().filter(|machine| machine.leaving.is_some()).cloned().collect::<Vec<_>>() {
            // `Queue.waitOrTerminate`: the taint comes first, and the drain once the replacement is ready.
            let deleted = &mut self.nodes.entry(machine.name.clone()).or_default().deleted;
            if deleted.is_some() || machine.expired || !awaits_replacement {
                let deleted = *deleted.get_or_insert_with(SystemTime::now);
                if self.drain(cloud, view, &machine.name, self.termination_grace_period.map(|period| deleted + period))
                {
                    cloud.remove(&machine.name);
                }
            }
        }
        self.disrupt(cloud, view);
    }
}

/// `Queue.markDisrupted`: a taint, and no cordon.
fn mark(cloud: &mut Cloud, node: &str, method: Method) {
    cloud.taint(node, Karpenter::TAINT, Some("NoSchedule"));
    cloud.machine(node).leaving = Some(SystemTime::now());
    cloud.note(node, &format!("tainted ({method:?})"));
}

/// `SimulateScheduling`. With one node size, a replacement is never cheaper.
fn can_do_without(cloud: &Cloud, view: &View, nodes: &[String]) -> bool {
    let mut rooms = cloud.rooms(view);
    let is_starting = |node: &str| cloud.alive().any(|machine| machine.name == node && machine.ready.is_none());
    rooms.retain(|room| !nodes.contains(&room.node) && !is_starting(&room.node));
    let leaving = cloud.alive().filter(|machine| machine.leaving.is_some()).map(|machine| &machine.name);
    for pod in view.unschedulable() {
        place(&mut rooms, pod);
    }
    leaving.chain(nodes).flat_map(|node| view.movable_on(node)).all(|pod| place(&mut rooms, pod).is_some())
}

/// `IsDoNotDisruptActive`, less durations.
fn is_protected(pod: &Pod) -> bool {
    pod.annotation(DO_NOT_DISRUPT) == Some("true")
}

/// `EvictionCost`.
fn weight(pod: &Pod) -> f64 {
    let (cost, priority) = (f64::from(pod.cost().unwrap_or(0)), f64::from(spec(pod).priority.unwrap_or(0)));
    (1.0 + cost / 2f64.powi(27) + priority / 2f64.powi(25)).clamp(-10.0, 10.0)
}

/// `groupPodsByPriority`: each tier is gone before the next is evicted.
fn tier(pod: &Pod) -> (bool, bool) {
    let class = spec(pod).priority_class_name.as_deref();
    (matches!(class, Some("system-cluster-critical" | "system-node-critical")), is_daemon(pod))
}
