//! When one pod's request goes up and comes down.

use super::{Change, Refusal, target};
use crate::objects::burst_record::{BurstRecord, usual_requests};
use crate::objects::pod::{PendingResize, Pod};
use crate::objects::quantity::Millicores;
use crate::objects::time::Moment;
use crate::policy::Policy;
use crate::work::demand::Sample;
use std::time::Duration;

/// CPU that a container uses to start is not load. If it were, each move to a new node would ask for another.
const START_UP: Duration = Duration::from_secs(30);
/// Two samples, less the timer's jitter.
const LOADED_AFTER: Duration = Duration::from_millis(1900);
/// The HPAs are read right before a raise, this often during a burst, and ever more seldom in a quiet pod.
const SCALERS_EVERY: Duration = Duration::from_secs(30);
const SCALERS_AT_LEAST_EVERY: Duration = Duration::from_secs(600);
/// Above the time that a call may take, or a slow API server would be asked for ever.
const SCALERS_FRESH: Duration = Duration::from_secs(12);
const AFTER_CONFLICT: Duration = Duration::from_millis(100);
const AFTER_OUTAGE: Duration = Duration::from_secs(5);
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// The node will not grow.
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
    /// None in a pod that lost its label during a burst.
    pub policy: Option<&'a Policy>,
    pub allocatable: Option<Millicores>,
    pub rules: Rules,
    /// A pod of its workload on this node has been raised under load.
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
    /// The pod has changed since it was read. Its next version is on the way.
    Stale,
    /// The pod has gone, or the API server is away.
    Passing,
    Refused(Refusal),
}

#[derive(Clone, Debug)]
pub struct Planner {
    since: Moment,
    /// When the container that has been seen ready started.
    ready_life: Option<Moment>,
    loaded_for: Duration,
    /// It is too young to show load, and came just too early to be admitted at the burst request.
    joins: bool,
    hold_until: Moment,
    scalers_read_at: Option<Moment>,
    misled_hpa: Option<String>,
    /// Why the last try failed, and the setting that it failed with.
    refused: Option<(Refusal, Option<Millicores>)>,
    raise_at: Moment,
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

    /// When the youngest of its measured containers did.
    fn started(&self) -> Option<Moment> {
        let (measured, statuses) = (&self.policy?.containers, self.pod.status.container_statuses.iter());
        statuses.filter(|status| measured.contains(&status.name)).filter_map(|status| status.started_at()).max()
    }

    fn setting(&self) -> Option<Millicores> {
        self.policy?.burst_cpu
    }
}

impl Planner {
    /// A pod that is raised already gets a whole quiet time: nobody knows that it was quiet before.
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

    /// Takes each second's demand. None, where it could not be read, counts as quiet.
    pub fn observe(&mut self, inputs: &Inputs, sample: Option<Sample>, now: Moment) {
        if self.refused.take_if(|(_, setting)| *setting != inputs.setting()).is_some() {
            (self.raise_at, self.retry_at, self.failures) = (now, now, 0);
        }
        let is_infeasible = inputs.pod.status.pending_resize == Some(PendingResize::Infeasible);
        if is_infeasible && BurstRecord::in_force(inputs.pod).is_some_and(|record| Some(record.to) == inputs.setting())
        {
            (self.refused, self.raise_at) = (Some((Refusal::Infeasible, inputs.setting())), now + AFTER_INFEASIBLE);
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

    /// The demand, in cores, above which the pod is loaded. None while it starts.
    fn threshold(&mut self, inputs: &Inputs, now: Moment) -> Option<f64> {
        let (pod, measured) = (inputs.pod, &inputs.policy?.containers);
        let (burst, started) = (inputs.setting()?, inputs.started()?);
        // Ready once is enough: a pod under load may well fail its probe.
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

    /// Why `burst-cpu` does nothing for this pod, or its request cannot go back.
    pub fn refusal(&self, inputs: &Inputs) -> Option<Refusal> {
        let by_hpa = || self.misled_hpa.clone().filter(|_| inputs.setting().is_some()).map(Refusal::UtilizationHpa);
        inputs.target().and_then(Result::err).or_else(by_hpa).or_else(|| Some(self.refused.as_ref()?.0.clone()))
    }

    pub fn next(&self, inputs: &Inputs, now: Moment) -> Option<Step> {
        let Inputs { pod, rules, .. } = *inputs;
        if pod.is_deleted() || pod.is_finished() || now < self.retry_at {
            return None;
        }
        let target = inputs.target().and_then(Result::ok);
        let raised = BurstRecord::in_force(pod);
        let allowed = target.clone().filter(|_| !rules.dry_run && self.misled_hpa.is_none() && now >= self.raise_at);
        let rises = self.is_loaded() || (self.joins && raised.is_none());
        let wanted = allowed.filter(|target| match &raised {
            Some(raised) => now < self.hold_until && (&raised.container, raised.to) == (&target.container, target.to),
            None => rises,
        });
        // Going back never waits for the HPAs, which may be unreadable.
        if let Some(change) = Change::to_end(pod).filter(|_| wanted.is_none()) {
            return Some(Step::Write(change));
        }
        let change = wanted.filter(|_| rises).and_then(|mut record| {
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
        target.filter(|_| is_stale).map(|target| Step::ReadScalers(target.container)).or(change.map(Step::Write))
    }

    pub fn note_scalers(&mut self, misled_hpa: Option<String>, now: Moment) {
        (self.scalers_read_at, self.misled_hpa) = (Some(now), misled_hpa);
        self.refused.take_if(|(why, _)| matches!(why, Refusal::ScalersUnreadable(_)));
    }

    pub fn note_written(&mut self, change: &Change) {
        let was_infeasible = matches!(self.refused, Some((Refusal::Infeasible, _)));
        if change.is_resize() && !was_infeasible {
            (self.refused, self.failures) = (None, 0);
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
            // The record that went before it is taken off at once.
            Step::Write(Change::Raise(_)) => self.raise_at = again,
            _ => self.retry_at = again,
        }
    }
}
