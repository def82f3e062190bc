//! What the index has counted since the agent started.

use idlefirst_core::drain::result::Cause;
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::wire::Outcome;
use idlefirst_core::status::pacing::WriteResult;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::{Metric, Registry};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

const DRAIN_BUCKETS: [f64; 9] = [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

const WRITE_RESULTS: [(WriteResult, &str); 5] = [
    (WriteResult::Written, "written"),
    (WriteResult::Conflict, "conflict"),
    (WriteResult::Gone, "gone"),
    (WriteResult::Refused, "refused"),
    (WriteResult::Unavailable, "unavailable"),
];
/// Each outcome's label, and whether the hook stopped waiting with the drain unfinished.
const OUTCOMES: [(Outcome, &str, bool); 9] = [
    (Outcome::Idle, "idle", false),
    (Outcome::Exited, "exited", false),
    (Outcome::TimedOut, "timed_out", true),
    (Outcome::Deadline, "deadline", true),
    (Outcome::Forced, "forced", true),
    (Outcome::NotDeleted, "not_deleted", true),
    (Outcome::NeverKnown, "never_known", true),
    (Outcome::Released, "released", true),
    (Outcome::NodeEnd, "node_end", true),
];
const NO_HOOK: &str = "no_hook";
const WORKER_ENDED: &str = "worker_ended";

pub struct Counters {
    pub registry: Registry,
    pub grace_kills: Counter,
    pub node_held_seconds: Counter<f64, AtomicU64>,
    pub watch_errors: Counter,
    writes: Labelled,
    source_errors: Labelled,
    drains: Labelled,
    drain_seconds: Histogram,
    jobs_cut: Labelled,
    busy_deletions: Counter,
}

pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Every series starts at zero, or `increase` would miss its first step.
fn zeroed(label: &'static str, values: impl IntoIterator<Item = &'static str>) -> Labelled {
    let counters = Labelled::default();
    values.into_iter().for_each(|value| drop(counters.get_or_create(&[(label, value)])));
    counters
}

impl Counters {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("idlefirst");
        let all = &mut registry;
        let is_read =
            |source: &&Source| !matches!(source, Source::Unfinished | Source::BusyUntil | Source::Job | Source::Other);
        let sources: Vec<_> = Source::ALL.iter().filter(is_read).map(|source| source.name()).collect();
        let causes = OUTCOMES
            .into_iter()
            .filter(|(.., unfinished)| *unfinished)
            .map(|(_, name, _)| name)
            .chain([NO_HOOK, WORKER_ENDED]);
        Self {
            grace_kills: add(all, "grace_kills", "Pods killed for running past their own grace", Counter::default()),
            node_held_seconds: add(all, "node_held_seconds", "Time that work has held this node", Counter::default()),
            watch_errors: add(all, "watch_errors", "Failed lists and watches", Counter::default()),
            writes: add(all, "api_writes", "Writes to pods", zeroed("result", WRITE_RESULTS.map(|(_, name)| name))),
            source_errors: add(all, "source_errors", "Failed reads of a source", zeroed("source", sources)),
            drains: add(all, "drains", "Drains that ended", zeroed("outcome", OUTCOMES.map(|(_, name, _)| name))),
            drain_seconds: add(all, "drain_duration_seconds", "How long drains took", Histogram::new(DRAIN_BUCKETS)),
            jobs_cut: add(all, "jobs_cut", "Pods that were stopped while busy", zeroed("cause", causes)),
            busy_deletions: add(all, "busy_deletions", "Pods that were deleted while busy", Counter::default()),
            registry,
        }
    }

    pub fn note_write(&self, result: WriteResult) {
        for (_, name) in WRITE_RESULTS.into_iter().filter(|(own, _)| *own == result) {
            self.writes.get_or_create(&[("result", name)]).inc();
        }
    }

    pub fn note_failed_read(&self, source: Option<Source>) {
        if let Some(source) = source {
            self.source_errors.get_or_create(&[("source", source.name())]).inc();
        }
    }

    pub fn note_drain(&self, outcome: Outcome, took: Duration, has_job: bool) {
        let Some((_, name, unfinished)) = OUTCOMES.into_iter().find(|(own, ..)| *own == outcome) else { return };
        self.drains.get_or_create(&[("outcome", name)]).inc();
        self.drain_seconds.observe(took.as_secs_f64());
        if unfinished && has_job {
            self.jobs_cut.get_or_create(&[("cause", name)]).inc();
        }
    }

    pub fn note_busy_deletion(&self, loses_job: bool) {
        self.busy_deletions.inc();
        self.jobs_cut.get_or_create(&[("cause", NO_HOOK)]).inc_by(loses_job.into());
    }

    /// The other causes were counted when they came.
    pub fn note_cut(&self, cause: Cause) {
        if !matches!(cause, Cause::NoHook | Cause::Bound(_)) {
            self.jobs_cut.get_or_create(&[("cause", WORKER_ENDED)]).inc();
        }
    }
}
