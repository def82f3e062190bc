//! What to publish for a pod, and when. Writes follow changes, not time.

#[cfg(test)]
mod tests;

use super::damper::Damper;
use super::jobs::Jobs;
use crate::objects::keys;
use crate::objects::pod::{Phase, Pod, Strings};
use crate::objects::time::Moment;
use crate::policy::{Mode, Policy, Source};
use crate::ranking::cost::{self, Order};
use crate::ranking::node_rank::NodeRank;
use crate::status::detail::{self, Detail, Findings, Protection, ProtectionStatus};
use crate::status::ownership::{Ownership, is_copy, ownership};
use crate::work::{Activity, JobStarts, State, Tracker, WARM_UP};
use std::collections::BTreeMap;
use std::time::Duration;

/// One failed read is not worth two writes.
const UNKNOWN_AFTER: Duration = Duration::from_secs(2);
/// The least time between a change and the next one that is only to the work at risk or the reason.
const REFRESH_EVERY: Duration = Duration::from_secs(60);
/// Idle workers that race for one job each take a hold, and those that lose give it up within this.
const JUST_BEGUN: Duration = Duration::from_millis(250);

/// What the chart and the pod's namespace allow.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_protect_for: Duration,
    pub legacy_do_not_evict: bool,
}

impl Rules {
    fn protection(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        keys::PROTECTION.into_iter().filter(move |(key, _)| self.legacy_do_not_evict || *key != keys::DO_NOT_EVICT)
    }
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub pod: &'a Pod,
    pub policy: &'a Policy,
    pub tracker: &'a Tracker,
    pub in_flight: Option<f64>,
    pub job_starts: Option<JobStarts>,
    pub rank: Option<NodeRank>,
    /// Karpenter is taking the node.
    pub disrupted: bool,
    /// Cluster Autoscaler is taking the node.
    pub node_is_removed: bool,
    /// See `protection::consolidation`.
    pub window_is_open: bool,
    /// Its ReplicaSet is about to choose pods to delete.
    pub scales_down: bool,
    /// A hold has asked to be protected at once.
    pub wants_protection: bool,
    /// See `Detail::released`.
    pub released: &'a BTreeMap<String, Moment>,
    pub findings: &'a Findings,
    pub rules: Rules,
}

/// The detail that is replaced, for whoever reports the difference.
pub struct Change {
    pub before: Option<Detail>,
}

#[derive(Clone, Debug)]
pub struct Publisher {
    detail: Option<Detail>,
    started: Moment,
    /// The sources have answered since the start.
    warm: bool,
    /// When the live state was last the published one.
    agreed_at: Moment,
    changed_at: Moment,
    damper: Damper,
    jobs: Jobs,
}

/// What an earlier agent published. A copy that came with a template says nothing about this pod.
pub fn published(pod: &Pod) -> Option<Detail> {
    (ownership(pod, keys::DETAIL) == Ownership::Ours).then(|| Detail::of(pod)).flatten()
}

impl Publisher {
    pub fn new(detail: Option<Detail>, now: Moment) -> Self {
        let jobs = Jobs::resume(detail.as_ref().is_some_and(|detail| detail.awaits_consolidation));
        Self { detail, started: now, warm: false, agreed_at: now, changed_at: now, damper: Damper::default(), jobs }
    }

    /// Whether it is protected for a job that still runs, and not just for `idle-after`.
    pub fn protects_a_job(&self) -> bool {
        self.jobs.is_running() && self.detail().is_some_and(Detail::is_protected)
    }

    pub fn protected_job_ended_at(&self) -> Option<Moment> {
        self.jobs.protected_ended_at()
    }

    /// None until the sources have answered: whatever the pod carries stays meanwhile.
    pub fn detail(&self) -> Option<&Detail> {
        if self.warm { self.detail.as_ref() } else { None }
    }

    /// Whether the live state is the published one. If so, the delay of the next change counts from now.
    pub fn confirm(&mut self, live: State, now: Moment) -> bool {
        let agrees = self.detail().is_some_and(|detail| detail.state == live);
        if agrees {
            self.agreed_at = now;
        }
        agrees
    }

    /// Runs for every pod at every tick, so it allocates only when something changes.
    pub fn advance(&mut self, inputs: &Inputs, now: Moment) -> Option<Change> {
        let was_warm = self.warm;
        self.warm = self.warm || self.has_answer(inputs, now);
        if !self.warm {
            return None;
        }
        let state = self.next_state(inputs, now);
        let live = inputs.tracker.verdict();
        let old = self.detail.as_ref();
        let same = old.filter(|old| old.state == state);
        // A terminating pod has been chosen already, so its cost no longer matters.
        let frozen = if inputs.pod.is_deleted() { old } else { None };
        let refresh = frozen.is_none() && live.state == state && now.since(self.changed_at) >= REFRESH_EVERY;

        // A job's age changes step too seldom to need holding back.
        let ages = frozen.is_none() && live.state == state && inputs.policy.mode == Mode::Job;
        let work_step = match same {
            Some(old) if !refresh && !ages => old.work_step,
            _ => work_step(inputs, state, now),
        };
        let by_node = inputs.policy.pack && Order::of(inputs.policy).is_some();
        let node = match frozen {
            Some(old) => old.node,
            None if by_node => inputs.rank,
            None => None,
        };
        let due = protection(inputs, state, old, now);
        let was_protected = old.is_some_and(|old| old.protection.is_some());
        let protected_since = old.and_then(|old| Some(old.protection?.since));
        self.jobs.observe(inputs.tracker, inputs.job_starts, protected_since, now);
        let awaits = awaits_consolidation(inputs, &self.jobs, now);
        let protected_jobs_are_over = self.jobs.follow_protection(was_protected, !awaits);
        let can_wait = if has_protected_work(inputs, old) {
            protected_jobs_are_over
        } else {
            awaits || (is_young(inputs, now) && can_rely_on_drain(inputs, now))
        };
        let deferred = due.is_some_and(|due| due.status != ProtectionStatus::Spent) && state == State::Busy && can_wait;
        let (awaits_consolidation, keeps_grace) = (deferred && awaits, deferred && inputs.node_is_removed);
        let protection = if deferred { None } else { due };
        let ranked_as = if state == State::Busy { ranked_as(inputs, old, now) } else { None };
        let kept = same.filter(|old| match &live.why {
            Activity::Unknown { reason } => *reason == old.why || (!refresh && inputs.policy.doubt().is_none()),
            Activity::Quiet => old.why != Activity::STOPPED_TEXT,
            // A new source is a new reason. The CPU of a start-up gives way at once, and others do not flap.
            Activity::Working { source, .. }
                if live.state == state && old.source().is_some_and(|old| old != source.name()) =>
            {
                !refresh && old.source() != Some(Source::Cpu.name())
            }
            _ => true,
        });
        if kept.is_some_and(|old| {
            (old.work_step, old.node, old.protection, old.deferred, old.ranked_as)
                == (work_step, node, protection, deferred, ranked_as)
                && (old.awaits_consolidation, old.keeps_grace) == (awaits_consolidation, keeps_grace)
                && old.findings == *inputs.findings
                && old.released == *inputs.released
                && left(inputs).eq(old.left.iter().map(String::as_str))
        }) {
            return (!was_warm).then(|| Change { before: self.detail.clone() });
        }
        let detail = Detail {
            version: detail::VERSION,
            state,
            since: same.map_or(live.since.whole_seconds(), |old| old.since),
            why: kept.map_or_else(|| live.why.to_string(), |old| old.why.clone()),
            seen_busy: inputs.tracker.seen_busy(),
            work_step,
            node,
            protection,
            deferred,
            awaits_consolidation,
            keeps_grace,
            ranked_as,
            left: left(inputs).map(str::to_owned).collect(),
            findings: inputs.findings.clone(),
            released: inputs.released.clone(),
        };
        self.changed_at = now;
        Some(Change { before: self.detail.replace(detail) })
    }

    fn has_answer(&self, Inputs { pod, policy, tracker, .. }: &Inputs, now: Moment) -> bool {
        let overdue = now.since(self.started) >= WARM_UP;
        match tracker.verdict().why {
            _ if !tracker.is_settled() => false,
            Activity::Stopped if pod.is_finished() || pod.is_deleted() => self.detail.is_some(),
            Activity::Stopped if pod.status.phase == Phase::Pending => overdue,
            // An app that is still starting refuses its gauge's port.
            Activity::Unknown { .. } => overdue || policy.doubt().is_some(),
            _ => true,
        }
    }

    /// Busy goes out at once. Anything else has to last first.
    fn next_state(&mut self, Inputs { pod, policy, tracker, .. }: &Inputs, now: Moment) -> State {
        let live = tracker.verdict();
        self.damper.note_live(live.state, live.since, now);
        let delay = self.damper.delay(self.detail.as_ref().is_some_and(Detail::is_protected));
        let published = self.detail.as_ref().map(|detail| detail.state);
        if let Some(published) = published.filter(|published| *published != live.state) {
            let wait = match live.state {
                _ if !tracker.is_settled() => Duration::MAX,
                _ if pod.is_finished() || policy.doubt().is_some() => Duration::ZERO,
                State::Busy => Duration::ZERO,
                State::Unknown => delay.max(UNKNOWN_AFTER),
                State::Idle => delay,
            };
            if now.since(self.agreed_at) < wait {
                return published;
            }
            if live.state > published {
                self.damper.note_rise(now);
            }
        }
        self.agreed_at = now;
        live.state
    }
}

fn work_step(inputs: &Inputs, state: State, now: Moment) -> u8 {
    match (Order::of(inputs.policy), state, inputs.policy.mode) {
        (Some(Order::WorkFirst), State::Busy, Mode::Job) => cost::age_step(now.since(inputs.tracker.verdict().since)),
        (Some(Order::WorkFirst), State::Busy, Mode::Service) => cost::count_step(inputs.in_flight.unwrap_or(0.0)),
        _ => 0,
    }
}

/// With no work at a scale-down, a busy pod costs as an idle one until it has some again. Work that has just begun may be
/// no job at all, so meanwhile it ranks between the two.
fn ranked_as(
    Inputs { pod, tracker, scales_down, in_flight, .. }: &Inputs,
    old: Option<&Detail>,
    now: Moment,
) -> Option<State> {
    let is_chosen_now = *scales_down && !pod.is_deleted();
    // A young pod's count shows the end of its job before its CPU has been read for a whole window.
    let has_just_finished = tracker.is_unfinished() && tracker.is_measuring() && *in_flight == Some(0.0);
    if tracker.is_quiet() || has_just_finished {
        let was_lowered = old.is_some_and(|old| old.ranked_as.is_some());
        return (is_chosen_now || was_lowered).then_some(State::Idle);
    }
    (is_chosen_now && tracker.quiet_at().is_some_and(|at| now.since(at) < JUST_BEGUN)).then_some(State::Unknown)
}

/// Busy begins it, and only the end of the work ends it. So spent protection does not come back by itself.
fn protection(inputs: &Inputs, state: State, before: Option<&Detail>, now: Moment) -> Option<Protection> {
    let (old, was_deferred) =
        (before.and_then(|before| before.protection), before.is_some_and(|before| before.deferred));
    let Inputs { pod, policy, rules, .. } = inputs;
    let longest = policy.protect_for.min(rules.max_protect_for);
    let since = match state {
        _ if !policy.protects() || longest.is_zero() => return None,
        State::Idle => return None,
        State::Unknown if !inputs.tracker.is_unfinished() => return None,
        State::Unknown if !was_deferred => old?.since,
        State::Unknown | State::Busy => old.map_or(now.whole_seconds(), |old| old.since),
    };
    let until = (since + longest).whole_seconds();
    let must_leave = inputs.findings.must_leave_from(pod).is_some_and(|from| now >= from);
    let status = if now >= until {
        ProtectionStatus::Spent
    } else if must_leave || (inputs.disrupted && hands_over(pod, policy)) {
        ProtectionStatus::HandedOver
    } else {
        ProtectionStatus::Held
    };
    Some(Protection { status, since, until })
}

/// Whether the work is younger than `protect-after`. Its age counts from the last reading of zero, so short jobs that
/// follow one another stay young.
fn is_young(Inputs { policy, tracker, .. }: &Inputs, now: Moment) -> bool {
    let began = tracker.verdict().since.max(tracker.quiet_at().unwrap_or_default());
    tracker.is_quiet() || now.since(began) < policy.protect_after
}

/// Whether it has protection, and there has been no reading of zero since that began.
fn has_protected_work(Inputs { tracker, .. }: &Inputs, old: Option<&Detail>) -> bool {
    let is_same_work =
        |protection: Protection| tracker.quiet_at().is_none_or(|at| at < protection.since + Duration::from_secs(1));
    old.and_then(|old| old.protection).is_some_and(is_same_work)
}

/// Whether the drain alone can look after its work, and nobody has asked for protection at once.
fn can_rely_on_drain(Inputs { pod, policy, wants_protection, .. }: &Inputs, now: Moment) -> bool {
    !policy.protect_after.is_zero() && hands_over(pod, policy) && !policy.is_held(now) && !wants_protection
}

/// Whether it begins no new protection, so that the autoscaler can consolidate its node. A pod that drains holds its node
/// as any other, since nothing can move it.
fn awaits_consolidation(inputs: &Inputs, jobs: &Jobs, now: Moment) -> bool {
    if !inputs.window_is_open {
        return false;
    }
    let Some(hook) = inputs.pod.hook() else { return false };
    let cap = inputs.findings.drain_cap_seconds.map_or(Duration::MAX, Duration::from_secs);
    let drain_timeout = hook.drain_timeout.min(inputs.policy.drain_timeout).min(cap);
    !inputs.pod.is_deleted() && can_rely_on_drain(inputs, now) && jobs.fit_in(drain_timeout)
}

/// Whether an eviction would cut nothing, and its drain would end even on an endless queue.
pub fn hands_over(pod: &Pod, policy: &Policy) -> bool {
    pod.hook().is_some() && policy.can_stop_intake() && !policy.batch && policy.doubt().is_none()
}

/// The keys that the agent would manage on this pod, but someone else has set.
fn left<'a>(inputs: &Inputs<'a>) -> impl Iterator<Item = &'static str> + 'a {
    let Inputs { pod, policy, rules, .. } = *inputs;
    let cost = Order::of(policy).map(|_| keys::DELETION_COST);
    let protection = rules.protection().map(|(key, _)| key).filter(move |_| policy.protects());
    let managed = [keys::STATE, keys::DETAIL].into_iter().chain(cost).chain(protection);
    managed.filter(move |key| matches!(ownership(pod, key), Ownership::Theirs(_)) && !is_copy(pod, key))
}

/// The annotations that stand for `detail`.
pub fn annotations(detail: &Detail, policy: &Policy, rules: Rules) -> Strings {
    let order = if detail.findings.ranked_by_karpenter { None } else { Order::of(policy) };
    let cost = order.map(|order| order.cost(detail.ranked_state(), detail.work_step, detail.node));
    let protection = detail.is_protected().then(|| rules.protection()).into_iter().flatten();
    [(keys::STATE, detail.state.name().to_owned())]
        .into_iter()
        .chain(serde_json::to_string(detail).map(|json| (keys::DETAIL, json)))
        .chain(cost.map(|cost| (keys::DELETION_COST, cost.to_string())))
        .chain(protection.map(|(key, value)| (key, value.to_owned())))
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}
