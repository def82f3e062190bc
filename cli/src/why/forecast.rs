//! In plain sentences: what a scale-down, a deletion and an autoscaler would do to the pod now.

use std::time::Duration;

use idlefirst_core::drain::deadline::drain_timeout;
use idlefirst_core::drain::machine::ALLOWANCE;
use idlefirst_core::drain::node_end;
use idlefirst_core::objects::injection::DEFAULT_GRACE;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{DrainUntil, Mode, Policy, PreStopOrder, Signal, Stop};
use idlefirst_core::protection::guard::Guarded;
use idlefirst_core::protection::sweep::agents_detail;
use idlefirst_core::ranking::cost::Order;
use idlefirst_core::ranking::node_rank::{Fate, NodeRank};
use idlefirst_core::ranking::scale_down::Chooser;
use idlefirst_core::status::detail::ProtectionStatus;
use idlefirst_core::status::ownership::{Ownership, ownership};
use idlefirst_core::status::publish::hands_over;
use idlefirst_core::work::State;

use crate::output::span;
use crate::status::{Drain, PodRow};

pub struct Forecast<'a> {
    pub pod: &'a Pod,
    pub policy: &'a Policy,
    pub row: &'a PodRow,
    /// How many pods share its order.
    pub replicas: usize,
    pub cap: Option<Duration>,
    pub now: Moment,
}

impl Forecast<'_> {
    pub fn scale_down(&self) -> Vec<String> {
        let Self { pod, row, .. } = self;
        if pod.is_deleted() {
            return Vec::new();
        }
        let Some(chooser) = Chooser::of(pod) else { return Vec::new() };
        let mut lines = Vec::new();
        lines.extend(row.order.map(|order| format!("It is number {order} of {} to go.", self.replicas)));
        match chooser {
            Chooser::Job => lines.push("A Job ignores the deletion cost.".into()),
            Chooser::StatefulSet => {
                lines.push("A StatefulSet ignores the deletion cost: its highest ordinal goes first.".into())
            }
            Chooser::ReplicaSet => {
                lines.extend(
                    (!row.ready)
                        .then(|| "It is not Ready, so it goes before every Ready pod, whatever its cost.".into()),
                );
                lines.extend(self.cost());
            }
        }
        lines
    }

    fn cost(&self) -> Vec<String> {
        let Self { pod, policy, row, .. } = self;
        let (Some(cost), order) = (row.cost, Order::of(policy)) else {
            return vec![match Order::of(policy) {
                None if !policy.rank => "It has no deletion cost, since rank is off.".into(),
                None => "It has no deletion cost, since pack is off: Kubernetes' own spreading decides.".into(),
                Some(_) => "It has no deletion cost yet, which counts as 0.".into(),
            }];
        };
        let ours = ownership(pod, keys::DELETION_COST) == Ownership::Ours;
        let detail = if ours { agents_detail(pod) } else { None };
        let Some((order, detail)) = order.zip(detail) else {
            return vec![format!("Its deletion cost is {cost}, which someone else has set. The lowest goes first.")];
        };
        let node = order.cost(State::Idle, 0, detail.node) - order.cost(State::Idle, 0, None);
        let state = order.cost(detail.ranked_state(), 0, None);
        let work = order.cost(detail.ranked_state(), detail.work_step, None) - state;
        let at_risk = match policy.mode {
            _ if detail.work_step == 0 || detail.ranked_as.is_some() => None,
            Mode::Job => {
                Some(format!("busy for {} or more", span(Duration::from_secs(30 << detail.work_step.min(30)))))
            }
            Mode::Service => Some(format!("{} or more in flight", 1u64 << detail.work_step.min(30))),
        };
        let mut parts = vec![format!("  {state:+} for being {}", detail.ranked_state().name())];
        parts.extend(at_risk.map(|at_risk| format!("  {work:+} for the work at risk: {at_risk}")));
        parts.extend(detail.node.map(|rank| format!("  {node:+} for its node: {}", rank_text(rank))));
        [vec![format!("Its deletion cost is {cost}, and the lowest goes first:")], parts].concat()
    }

    pub fn deletion(&self) -> Vec<String> {
        let Self { pod, policy, row, .. } = self;
        if pod.is_finished() {
            return vec!["It has finished, so there is nothing to wait for.".into()];
        }
        if let Some(drain) = row.drain {
            return self.progress(drain);
        }
        let Some(hook) = pod.hook() else { return self.without_hook() };
        let timeout = span(drain_timeout(Some(policy), Some(hook.drain_timeout), self.cap));
        let mut steps = Vec::new();
        if !policy.endpoint_wait.is_zero() {
            steps.push(format!(
                "The hook waits {} for endpoints and load balancers to let go.",
                span(policy.endpoint_wait)
            ));
        }
        let own_pre_stop = |order| {
            hook.pre_stop
                .as_ref()
                .filter(|own| policy.pre_stop_order(own) == order)
                .map(|_| "The app's own preStop runs.".to_owned())
        };
        steps.extend(own_pre_stop(PreStopOrder::Before));
        let finishes = policy.stop_is_presets && policy.stop == Some(Stop::Signal(Signal::TERM)) && !policy.holds;
        if finishes {
            steps.push("The worker finishes its jobs on SIGTERM, so it gets that at once.".into());
            steps.push(
                "If its entrypoint would cut the jobs, the hook signals the worker itself, or waits for them first."
                    .into(),
            );
            steps.push(format!(
                "It has its own grace period of {}, and longer while it has work: {timeout} more at most.",
                span(hook.own_grace)
            ));
            return steps;
        }
        steps.extend(policy.holds.then(|| "New holds are refused.".to_owned()));
        steps.extend(
            policy.stop.as_ref().map(|stop| format!("The worker is told to take no more work, by {}.", stop.summary())),
        );
        let idle = format!("the pod has been idle for {}", span(policy.idle_after));
        let never_busy = agents_detail(pod).is_some_and(|detail| !detail.seen_busy);
        steps.push(match row.state {
            _ if policy.drain_until == DrainUntil::Exit => {
                format!("The hook waits until the worker has exited, {timeout} at most.")
            }
            _ if policy.busy_until_exit => format!("The hook waits until the Job's work ends, {timeout} at most."),
            Some(State::Unknown) if never_busy => format!(
                "Its state is unknown and it was never seen busy, so the hook waits {} at most, unless work shows.",
                span(policy.idle_after + ALLOWANCE)
            ),
            Some(State::Idle) if policy.stop.is_none() && policy.cpu.is_none() => {
                "It has no work, so the hook exits at once.".into()
            }
            _ if policy.stop.is_none() && policy.cpu.is_none() => {
                format!("The hook waits until no work is left, {timeout} at most.")
            }
            _ => format!("The hook waits until {idle}, {timeout} at most."),
        });
        steps.extend(own_pre_stop(PreStopOrder::After));
        steps.push(format!(
            "Whatever still runs then gets SIGTERM, and its own grace period of {}, or longer while it has work.",
            span(hook.own_grace)
        ));
        if policy.mode == Mode::Job && !policy.can_stop_intake() && !policy.busy_until_exit {
            steps.push("Nothing keeps new jobs away: one that starts just as the hook exits is cut.".into());
        }
        steps
    }

    fn without_hook(&self) -> Vec<String> {
        let grace = self.pod.spec.termination_grace_period_seconds.map_or(DEFAULT_GRACE, Duration::from_secs);
        let cause =
            if self.policy.wants_hook { "It has no drain hook" } else { "Deleting a Job's pod means cancelling it" };
        let mut lines = vec![format!("{cause}, so it gets SIGTERM at once, and SIGKILL after {}.", span(grace))];
        lines.extend((self.row.state == Some(State::Busy)).then(|| "Work that does not end by then is cut.".into()));
        lines
    }

    fn progress(&self, drain: Drain) -> Vec<String> {
        let ago = span(self.now.since(drain.since));
        let awaited = match self.policy.drain_until {
            DrainUntil::Exit => "the worker to exit",
            DrainUntil::Idle if self.row.state == Some(State::Busy) => "the work to end",
            DrainUntil::Idle => "the pod to be seen idle",
        };
        let reason = self.row.waits_for.as_ref().unwrap_or(&self.row.reason);
        let progress = match drain.until {
            _ if self.row.lingers.is_some() => self.row.lingers.clone().unwrap_or_default(),
            _ if self.now > drain.deadline => {
                "Its grace period is over: look for a finalizer, or a node that is down.".into()
            }
            None => format!("It has no drain hook, and is killed at {}.", drain.deadline),
            Some(until) if drain.released || self.now >= until => {
                "The drain has ended, and the app has yet to exit.".into()
            }
            Some(until) => format!(
                "The drain is waiting for {awaited} ({reason}), and stops waiting in {}, at {until}.",
                span(until.since(self.now))
            ),
        };
        let waits = drain.until.is_some_and(|until| !drain.released && self.now < until);
        let shortcut =
            (waits || self.row.lingers.is_some()).then(|| format!("To cut it short: {}", self.row.shortcut()));
        [format!("It was deleted {ago} ago."), progress].into_iter().chain(shortcut).collect()
    }

    pub fn node(&self) -> Vec<String> {
        let Self { pod, policy, row, .. } = self;
        let line = match (row.protected_by_hand, row.protection) {
            _ if row.drain.is_some() && row.hooked => "It holds its node while it drains.".into(),
            (Some(key), _) => format!("Someone else has set {key}, so it holds its node even while idle."),
            (_, Some(protection)) => match protection.status {
                ProtectionStatus::Held => {
                    format!("It holds its node until it is idle, or until {} (protect-for).", protection.until)
                }
                ProtectionStatus::HandedOver => {
                    "Karpenter is taking its node, so it has given up its protection, and relies on its drain.".into()
                }
                ProtectionStatus::Spent => {
                    format!("Its protection ran out at {}. None comes until it has been idle.", protection.until)
                }
            },
            _ if row.released => "It has been released, so it does not hold its node until it has been idle.".into(),
            _ if agents_detail(pod).is_some_and(|detail| detail.awaits_consolidation) => {
                "Jobs have held its node in turn, so it relies on its drain until the autoscaler has had time to \
                 consolidate the node. To protect every job, set protect-after to 0s."
                    .into()
            }
            _ if policy.protects() && hands_over(pod, policy) && !policy.protect_after.is_zero() => {
                format!(
                    "It does not hold its node now. It does once a job is {} old (protect-after).",
                    span(policy.protect_after)
                )
            }
            _ if policy.protects() => "It does not hold its node now. It does while it is busy.".into(),
            _ if policy.mode == Mode::Service => "A service never holds its node.".into(),
            _ if policy.bound_to_node => "A DaemonSet's pod never holds its node.".into(),
            _ => "It never holds its node, since protect-for is 0s.".into(),
        };
        let mut lines = vec![line];
        lines.extend(row.node_ends_at.map(|end| match pod.hook() {
            Some(hook) => format!(
                "Its node ends at {end}, so a drain stops waiting by {}.",
                node_end::shutdown_by(end, hook.own_grace)
            ),
            None => format!("Its node ends at {end}."),
        }));
        if row.held().is_some() && hands_over(pod, policy) {
            lines.push("If Karpenter takes the node anyway, the pod gives up its protection and drains.".into());
        }
        if let Some(guarded) = Guarded::of(pod)
            && !pod.is_deleted()
        {
            lines.push(match guarded.refusal(&row.namespace, &row.name, None, self.now) {
                Some(_) => "The controller, where it runs, refuses to evict it until the work ends.".into(),
                None => "An eviction goes ahead and drains it, unless it gives less grace than the drain needs.".into(),
            });
        }
        lines
    }
}

fn rank_text(rank: NodeRank) -> String {
    let fate = match rank.fate {
        Fate::Leaving => "leaving",
        Fate::Candidate => "a candidate for removal",
        Fate::Staying => "staying",
    };
    let scaled = if rank.autoscaled { "autoscaled" } else { "not autoscaled" };
    let percent = u32::from(rank.fullness) * 25;
    format!("{fate}, {scaled}, about {percent}-{}% requested, age step {}", percent + 25, rank.age)
}
