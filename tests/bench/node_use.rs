//! What a run's node time and its jobs' waits went on, by the ledger and the history of its pods.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use idlefirst_tests::report::{millis_between, percentile};
use idlefirst_tests::*;

const STEP: Duration = millis(100);

/// In node-seconds.
#[derive(Debug, Default)]
pub struct NodeUse {
    /// A job ran on the node.
    pub working: f64,
    /// It had workers, but none ran a job.
    pub idle: f64,
    /// It had no worker: it was starting, or waiting to be removed.
    pub empty: f64,
}

/// What the mean job waited for, in seconds. The parts add up to the mean wait.
#[derive(Debug, Default)]
pub struct WaitFor {
    /// The pod that ran it had not been created.
    pub scale_up: f64,
    /// That pod had no node.
    pub node: f64,
    /// That pod was starting.
    pub start: f64,
    /// Its worker was up, and had another job or had yet to poll.
    pub worker: f64,
}

struct PodLife {
    node: String,
    created: SystemTime,
    bound: SystemTime,
    deleted: Option<SystemTime>,
    gone: Option<SystemTime>,
}

pub struct PodLives<'a> {
    pods: BTreeMap<String, PodLife>,
    records: &'a Records,
}

impl<'a> PodLives<'a> {
    pub fn new(changes: &[Change], records: &'a Records) -> Self {
        let (mut pods, mut first_seen) = (BTreeMap::new(), BTreeMap::new());
        for Change { at, pod, gone } in changes {
            let created = *first_seen.entry(pod.name_any()).or_insert(*at);
            let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) else { continue };
            let life =
                pods.entry(pod.name_any()).or_insert(PodLife { node, created, bound: *at, deleted: None, gone: None });
            life.deleted = life.deleted.or(pod.is_terminating().then_some(*at));
            life.gone = gone.then_some(*at);
        }
        Self { pods, records }
    }

    pub fn node_use(&self, lifetimes: &[(String, Range<SystemTime>)]) -> NodeUse {
        let mut used = NodeUse::default();
        for (node, lifetime) in lifetimes {
            let moments = std::iter::successors(Some(lifetime.start), |at| Some(*at + STEP));
            for at in moments.take_while(|at| *at < lifetime.end) {
                let is_there =
                    |life: &PodLife| life.node == *node && life.bound <= at && life.gone.is_none_or(|gone| gone > at);
                let works_there = |run: &Run| {
                    run.started <= at
                        && run.finished.is_none_or(|end| end > at)
                        && self.pods.get(&run.worker).is_some_and(is_there)
                };
                let share = match self.pods.values().any(is_there) {
                    true if self.records.runs.iter().any(works_there) => &mut used.working,
                    true => &mut used.idle,
                    false => &mut used.empty,
                };
                *share += STEP.as_secs_f64();
            }
        }
        used
    }

    /// Workers take the jobs in the order in which they were queued.
    pub fn wait_for(&self, queued_at: &[SystemTime]) -> WaitFor {
        let mut mean = WaitFor::default();
        for (&queued, run) in queued_at.iter().zip(&self.records.runs) {
            let up = self.records.notes.iter().find(|note| note.worker == run.worker && note.text == "up");
            let (life, up) = self.pods.get(&run.worker).zip(up).expect("a job's worker has started");
            let parts = [&mut mean.scale_up, &mut mean.node, &mut mean.start, &mut mean.worker];
            let mut from = queued;
            for (part, until) in parts.into_iter().zip([life.created, life.bound, up.at, run.started]) {
                *part += millis_between(from, until) / 1000.0 / queued_at.len() as f64;
                from = from.max(until);
            }
        }
        mean
    }

    /// The share of the jobs that ran on a pod which was there before they were queued.
    pub fn found_a_pod(&self, queued_at: &[SystemTime]) -> f64 {
        let jobs = queued_at.iter().zip(&self.records.runs);
        let found = jobs.filter(|(queued, run)| self.pods.get(&run.worker).is_some_and(|life| life.created < **queued));
        found.count() as f64 / queued_at.len().max(1) as f64
    }

    /// From a pod's binding until its worker is up.
    pub fn median_start(&self) -> f64 {
        let ups = self.records.notes.iter().filter(|note| note.text == "up");
        median(ups.filter_map(|note| Some((self.pods.get(&note.worker)?.bound, note.at))))
    }

    /// From a pod's deletion, or the end of its last job, until it is gone.
    pub fn median_end(&self) -> f64 {
        median(self.pods.iter().filter_map(|(name, life)| {
            let ends = self.records.runs.iter().filter(|run| run.worker == *name).filter_map(|run| run.finished);
            Some((ends.fold(life.deleted?, SystemTime::max), life.gone?))
        }))
    }
}

/// The node-seconds that the running jobs alone need, if they were always packed and nodes came and went in no time.
/// A job that was cut has no end on record, and is left out.
pub fn floor(runs: &[Run], span: &Range<SystemTime>, jobs_a_node: usize) -> f64 {
    let moments = std::iter::successors(Some(span.start), |at| Some(*at + STEP)).take_while(|at| *at < span.end);
    let running_at = |at| runs.iter().filter(|run| run.started <= at && run.finished > Some(at)).count();
    moments.map(|at| running_at(at).div_ceil(jobs_a_node)).sum::<usize>() as f64 * STEP.as_secs_f64()
}

fn median(spans: impl Iterator<Item = (SystemTime, SystemTime)>) -> f64 {
    percentile(&spans.map(|(from, to)| millis_between(from, to) / 1000.0).collect::<Vec<_>>(), 50)
}
