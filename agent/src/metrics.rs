//! `/metrics`. Gauges are read from the state at each scrape, so a pod's series go when it does.

use crate::state::State as NodeState;
use idlefirst_core::burst::Record;
use idlefirst_core::publish::WriteResult;
use idlefirst_core::verdict::{Source, State};
use idlefirst_core::wire::Outcome;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

type Counters = Family<[(&'static str, &'static str); 1], Counter>;
type PodGauges = Family<[(&'static str, String); 2], Gauge<f64, AtomicU64>>;

const PREFIX: &str = "idlefirst";
const DRAIN_BUCKETS: [f64; 9] = [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

const WRITE_RESULTS: [(WriteResult, &str); 5] = [
    (WriteResult::Written, "written"),
    (WriteResult::Conflict, "conflict"),
    (WriteResult::Gone, "gone"),
    (WriteResult::Refused, "refused"),
    (WriteResult::Unavailable, "unavailable"),
];
/// Each outcome's label, and whether the drain gave way.
const OUTCOMES: [(Outcome, &str, bool); 7] = [
    (Outcome::Idle, "idle", false),
    (Outcome::Exited, "exited", false),
    (Outcome::TimedOut, "timed_out", true),
    (Outcome::Deadline, "deadline", true),
    (Outcome::Forced, "forced", true),
    (Outcome::NotDeleted, "not_deleted", true),
    (Outcome::NeverKnown, "never_known", true),
];
const NO_HOOK: &str = "no_hook";

pub struct Metrics {
    registry: Registry,
    pub grace_kills: Counter,
    pub node_held_seconds: Counter<f64, AtomicU64>,
    pub watch_errors: Counter,
    writes: Counters,
    source_errors: Counters,
    drains: Counters,
    drain_seconds: Histogram,
    jobs_cut: Counters,
    busy_deletions: Counter,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Every series starts at zero, or `increase` would miss its first step.
fn zeroed(label: &'static str, values: impl IntoIterator<Item = &'static str>) -> Counters {
    let counters = Counters::default();
    values.into_iter().for_each(|value| drop(counters.get_or_create(&[(label, value)])));
    counters
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let all = &mut registry;
        let sources =
            [Source::Cpu, Source::Gauge, Source::Connections, Source::Process, Source::Holds].map(Source::name);
        let causes = OUTCOMES.into_iter().filter(|(.., gave_way)| *gave_way).map(|(_, name, _)| name).chain([NO_HOOK]);
        Self {
            grace_kills: add(all, "grace_kills", "Pods killed for outstaying their own grace", Counter::default()),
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

    pub fn note_source_error(&self, source: Source) {
        self.source_errors.get_or_create(&[("source", source.name())]).inc();
    }

    pub fn note_drain(&self, outcome: Outcome, took: Duration, busy: bool) {
        let Some((_, name, gave_way)) = OUTCOMES.into_iter().find(|(own, ..)| *own == outcome) else { return };
        self.drains.get_or_create(&[("outcome", name)]).inc();
        self.drain_seconds.observe(took.as_secs_f64());
        if gave_way && busy {
            self.jobs_cut.get_or_create(&[("cause", name)]).inc();
        }
    }

    pub fn note_busy_deletion(&self, hooked: bool) {
        self.busy_deletions.inc();
        if !hooked {
            self.jobs_cut.get_or_create(&[("cause", NO_HOOK)]).inc();
        }
    }

    pub fn encode(&self, state: &NodeState) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &self.registry)?;
        prometheus_text::encode(&mut page, &gauges(state))?;
        Ok(page)
    }
}

fn gauges(node: &NodeState) -> Registry {
    let mut registry = Registry::with_prefix(PREFIX);
    let all = &mut registry;
    let pods = add(all, "pods", "Managed pods", Family::<[(&str, &str); 1], Gauge>::default());
    let draining: Gauge = add(all, "draining_pods", "Pods whose hook is waiting", Gauge::default());
    let protected: Gauge = add(all, "protected_pods", "Pods that hold this node", Gauge::default());
    let help = "Since when one pod or another has held this node, or 0";
    let held_since: Gauge = add(all, "node_held_since_timestamp_seconds", help, Gauge::default());
    held_since.set(node.held_since.map_or(0, |since| (since.millis() / 1000).cast_signed()));
    let busy = add(all, "busy", "1 while the pod works, 0 while it is idle, absent if unknown", PodGauges::default());
    let in_flight = add(all, "in_flight", "The pod's work count, absent if it has none", PodGauges::default());
    let demand = add(all, "cpu_demand_cores", "The pod's CPU use plus its wait for a core", PodGauges::default());
    let bursting: Gauge = add(all, "bursting_pods", "Pods whose CPU request is raised", Gauge::default());

    State::ALL.into_iter().for_each(|state| drop(pods.get_or_create(&[("state", state.name())])));
    for entry in node.pods.values().filter(|entry| !entry.gone) {
        let Some(managed) = &entry.managed else { continue };
        let state = managed.judge.verdict().state;
        pods.get_or_create(&[("state", state.name())]).inc();
        draining.inc_by(entry.is_draining().into());
        protected.inc_by(entry.holds_node().into());
        bursting.inc_by(Record::in_force(&entry.pod).is_some().into());
        if let Some(load) = entry.load() {
            let labels =
                [("namespace", entry.pod.metadata.namespace.clone()), ("pod", entry.pod.metadata.name.clone())];
            busy.get_or_create(&labels).set(f64::from(u8::from(load.busy)));
            if let Some(count) = load.in_flight {
                in_flight.get_or_create(&labels).set(count);
            }
            if let Some(cores) = load.cpu_demand_cores {
                demand.get_or_create(&labels).set(cores);
            }
        }
    }
    registry
}
