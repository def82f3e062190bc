//! Decides when one pod's CPU request goes up, and when it comes down again.

use super::{Change, Refusal, target};
use crate::objects::burst_record::{BurstRecord, usual_requests};
use crate::objects::pod::{PendingResize, Pod};
use crate::objects::quantity::Millicores;
use crate::objects::time::Moment;
use crate::policy::Policy;
use crate::work::demand::Sample;
use std::time::Duration;

/// The CPU that a container uses in this first stretch is not taken for load. If it were, each pod that moved to a new
/// node would burst as it started, and ask for yet another node.
const START_UP: Duration = Duration::from_secs(30);
/// How long demand must stay high before the pod counts as loaded. It is two samples of a second, less an allowance for
/// the timer's jitter.
const LOADED_AFTER: Duration = Duration::from_millis(1900);
/// How often the HPAs are read during a burst. They are also read right before a raise. For a quiet pod the gap grows,
/// up to `SCALERS_AT_LEAST_EVERY`.
const SCALERS_EVERY: Duration = Duration::from_secs(30);
const SCALERS_AT_LEAST_EVERY: Duration = Duration::from_secs(600);
/// A raise needs a reading of the HPAs that is no older than this. It must be longer than a call may take, or a slow
/// API server's answer would always be too old, and be asked for again.
const SCALERS_FRESH: Duration = Duration::from_secs(12);
const AFTER_CONFLICT: Duration = Duration::from_millis(100);
const AFTER_OUTAGE: Duration = Duration::from_secs(5);
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// The wait after the kubelet has found the pod too large for its node. It is long, because the node will not grow.
const AFTER_INFEASIBLE: Duration = Duration::from_secs(24 * 3600);

/// What the chart sets for every pod.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub enabled: bool,
    pub dry_run: bool,
    pub shrink_after: Duration,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub pod: &'a Pod,
    /// The pod's policy. It is None if the pod has lost its label during a burst.
    pub policy: Option<&'a Policy>,
    pub allocatable: Option<Millicores>,
    pub rules: Rules,
    /// Whether a pod of the same workload on this node has been raised under load.
    pub beside_load: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Find out whether an HPA would be misled by a raised request in this container.
    ReadScalers(String),
    Write(Change),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The pod has changed since it was read. The watch is about to bring the new version, so the step is soon tried
    /// again.
    Stale,
    /// The pod has gone, or the API server is away.
    Passing,
    Refused(Refusal),
}

#[derive(Clone, Debug)]
pub struct Planner {
    since: Moment,
    /// The start time of the container that has been seen ready. A container that restarts has another, and must become
    /// ready again.
    ready_life: Option<Moment>,
    loaded_for: Duration,
    /// Whether the pod is raised because a loaded pod of its workload is on the same node. It is too young to show load
    /// of its own, and was created just too early for the webhook to raise it.
    joins: bool,
    /// A raised request stays raised until this time.
    hold_until: Moment,
    scalers_read_at: Option<Moment>,
    misled_hpa: Option<String>,
    /// Why the last try failed, and the value of `burst-cpu` at that time. A new value is tried at once.
    refused: Option<(Refusal, Option<Millicores>)>,
    /// After a refused raise, no other is tried before this time.
    raise_at: Moment,
    /// After any other failure, no step at all is taken before this time.
    retry_at: Moment,
    failures: u32,
}

impl Inputs<'_> {
    fn target(&self) -> Option<Result<BurstRecord, Refusal>> {
        Some(match (target(self.pod, self.policy?)?, self.allocatable) {
            _ if !self.rules.enabled => Err(Refusal::SwitchedOff),
            (Ok(target), Some(room)) if target.to > room => Err(Refusal::AboveNode(room)),
            (target, _) => target,
        })
    }

    /// Gives when the youngest of the pod's measured containers started.
    fn started(&self) -> Option<Moment> {
        let (measured, statuses) = (&self.policy?.containers, self.pod.status.container_statuses.iter());
        statuses.filter(|status| measured.contains(&status.name)).filter_map(|status| status.started_at()).max()
    }

    fn setting(&self) -> Option<Millicores> {
        self.policy?.burst_cpu
    }
}

impl Planner {
    /// If the pod is already raised, as after a restart of the agent, it stays so for the whole of `shrink_after`.
    /// Nothing tells how long it has been quiet before now.
    pub fn new(inputs: &Inputs, now: Moment) -> Self {
        let hold_until = BurstRecord::in_force(inputs.pod).map_or(now, |record| {
            now + inputs.rules.shrink_after + if record.loaded { Duration::ZERO } else { START_UP }
        });
        Self {
            since: now,
            ready_life: None,
            loaded_for: Duration::ZERO,
            joins: false,
            hold_until,
            scalers_read_at: None,
            misled_hpa: None,
            refused: None,
            raise_at: now,
            retry_at: now,
            failures: 0,
        }
    }

    /// Takes the pod's CPU demand, once a second. `sample` is None if that could not be read, and the second then
    /// counts as quiet.
    pub fn observe(&mut self, inputs: &Inputs, sample: Option<Sample>, now: Moment) {
        if self.refused.take_if(|(_, setting)| *setting != inputs.setting()).is_some() {
            self.raise_at = now;
            self.retry_at = now;
            self.failures = 0;
        }
        let is_infeasible = inputs.pod.status.pending_resize == Some(PendingResize::Infeasible);
        if is_infeasible && BurstRecord::in_force(inputs.pod).is_some_and(|record| Some(record.to) == inputs.setting())
        {
            self.refused = Some((Refusal::Infeasible, inputs.setting()));
            self.raise_at = now + AFTER_INFEASIBLE;
        }
        let load = self.threshold(inputs, now).zip(sample).filter(|(threshold, sample)| sample.cores > *threshold);
        self.loaded_for = load.map_or(Duration::ZERO, |(_, sample)| self.loaded_for + sample.span);
        if self.is_loaded() {
            self.hold_until = now + inputs.rules.shrink_after;
        }
        let is_young = inputs.started().is_some_and(|started| now.since(started) < START_UP);
        self.joins = inputs.beside_load && is_young && BurstRecord::in_force(inputs.pod).is_none();
        if self.joins {
            self.hold_until = now + START_UP + inputs.rules.shrink_after;
        }
    }

    /// Gives the demand, in cores, above which the pod is loaded. Gives None while the pod is still starting.
    fn threshold(&mut self, inputs: &Inputs, now: Moment) -> Option<f64> {
        let (pod, measured) = (inputs.pod, &inputs.policy?.containers);
        let (burst, started) = (inputs.setting()?, inputs.started()?);
        // It is enough that the container has been ready once, since a pod under load may well fail its readiness
        // probe.
        let was_loaded_before = started < self.since && BurstRecord::in_force(pod).is_some_and(|record| record.loaded);
        if pod.status.ready_since.is_some() || was_loaded_before {
            self.ready_life = Some(started);
        }
        let is_up = now.since(started) >= START_UP && self.ready_life == Some(started);
        let containers = pod.spec.containers.iter().filter(|container| measured.contains(&container.name));
        let request: f64 = containers.filter_map(|container| usual_requests(pod, container).cpu).map(|cpu| cpu.0).sum();
        is_up.then_some(request.max(burst.cores() / 2.0))
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded_for >= LOADED_AFTER
    }

    /// Gives the reason why `burst-cpu` has no effect on this pod, or why its request cannot be put back.
    pub fn refusal(&self, inputs: &Inputs) -> Option<Refusal> {
        let by_hpa = || inputs.setting().and(self.misled_hpa.clone()).map(Refusal::UtilizationHpa);
        inputs.target().and_then(Result::err).or_else(by_hpa).or_else(|| Some(self.refused.as_ref()?.0.clone()))
    }

    pub fn next(&self, inputs: &Inputs, now: Moment) -> Option<Step> {
        let Inputs { pod, rules, .. } = *inputs;
        if pod.is_deleted() || pod.is_finished() || now < self.retry_at {
            return None;
        }
        let target = inputs.target().and_then(Result::ok);
        let raised = BurstRecord::in_force(pod);
        let allowed =
            if !rules.dry_run && self.misled_hpa.is_none() && now >= self.raise_at { target.clone() } else { None };
        let rises = self.is_loaded() || (self.joins && raised.is_none());
        let wanted = allowed.filter(|target| match &raised {
            Some(raised) => now < self.hold_until && (&raised.container, raised.to) == (&target.container, target.to),
            None => rises,
        });
        // The request is put back without reading the HPAs first. If they could not be read, the pod would otherwise
        // stay raised for good.
        if let Some(change) = Change::to_end(pod)
            && wanted.is_none()
        {
            return Some(Step::Write(change));
        }
        let raise = if rises { wanted } else { None };
        let change = raise.and_then(|mut record| {
            record.loaded = self.is_loaded();
            match BurstRecord::of(pod).as_ref() == Some(&record) {
                true => raised.is_none().then_some(Change::Raise(record)),
                false => Some(Change::Note(record)),
            }
        });
        let is_stale = self.scalers_read_at.is_none_or(|at| {
            now.since(at)
                >= match &change {
                    Some(Change::Note(_)) => SCALERS_FRESH,
                    _ if raised.is_some() || self.is_loaded() => SCALERS_EVERY,
                    _ => at.since(self.since).clamp(SCALERS_EVERY, SCALERS_AT_LEAST_EVERY),
                }
        });
        match target {
            Some(target) if is_stale => Some(Step::ReadScalers(target.container)),
            _ => change.map(Step::Write),
        }
    }

    pub fn note_scalers(&mut self, misled_hpa: Option<String>, now: Moment) {
        self.scalers_read_at = Some(now);
        self.misled_hpa = misled_hpa;
        self.refused.take_if(|(why, _)| matches!(why, Refusal::ScalersUnreadable(_)));
    }

    pub fn note_written(&mut self, change: &Change) {
        let was_infeasible = matches!(self.refused, Some((Refusal::Infeasible, _)));
        if change.is_resize() && !was_infeasible {
            self.refused = None;
            self.failures = 0;
        }
    }

    pub fn note_failed(&mut self, inputs: &Inputs, step: &Step, failure: Failure, now: Moment) {
        let Failure::Refused(refusal) = failure else {
            self.retry_at = now + if failure == Failure::Stale { AFTER_CONFLICT } else { AFTER_OUTAGE };
            return;
        };
        let again = now + (AFTER_REFUSAL * 2u32.pow(self.failures.min(10))).min(LONGEST_PAUSE);
        self.failures += 1;
        let refusal = match (step, refusal) {
            (Step::ReadScalers(_), Refusal::ByApiServer(why)) => Refusal::ScalersUnreadable(why),
            (_, refusal) => refusal,
        };
        self.refused = Some((refusal, inputs.setting()));
        match step {
            // Only the next raise is put off, so that the record which was written for this one can be removed at once.
            Step::Write(Change::Raise(_)) => self.raise_at = again,
            _ => self.retry_at = again,
        }
    }
}
