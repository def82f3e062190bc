//! `/metrics`. Gauges are read from the index at each scrape, so a pod's series go when it does.

use crate::index::{Index, add_metric as add, running};
use idlefirst_core::objects::burst_record::BurstRecord;
use idlefirst_core::work::State;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use std::sync::atomic::AtomicU64;

type Labels<const N: usize> = [(&'static str, String); N];
type PodGauges = Family<Labels<2>, Gauge<f64, AtomicU64>>;
type WorkloadSeconds = Family<Labels<2>, Counter<f64, AtomicU64>>;

pub fn page(index: &Index) -> Result<String, std::fmt::Error> {
    let mut page = String::new();
    prometheus_text::encode(&mut page, &index.counters.registry)?;
    prometheus_text::encode(&mut page, &gauges(index))?;
    Ok(page)
}

fn gauges(index: &Index) -> Registry {
    let mut registry = Registry::with_prefix("idlefirst");
    let all = &mut registry;
    let pods = add(all, "pods", "Managed pods", Family::<[(&str, &str); 1], Gauge>::default());
    let draining: Gauge = add(all, "draining_pods", "Pods whose hook is waiting", Gauge::default());
    let protected: Gauge = add(all, "protected_pods", "Pods that hold this node", Gauge::default());
    let help = "Since when one pod or another has held this node, or 0";
    let held_since: Gauge = add(all, "node_held_since_timestamp_seconds", help, Gauge::default());
    held_since.set(index.held_since().map_or(0, |since| (since.millis() / 1000).cast_signed()));
    let busy = add(all, "busy", "1 while the pod works, 0 while it is idle, absent if unknown", PodGauges::default());
    let in_flight = add(all, "in_flight", "The pod's work count, absent if it has none", PodGauges::default());
    let demand = add(all, "cpu_demand_cores", "The pod's CPU use plus its wait for a core", PodGauges::default());
    let bursting: Gauge = add(all, "bursting_pods", "Pods whose CPU request is raised", Gauge::default());
    let help = "Managed pods that ended, by what became of their work";
    let terminations = add(all, "terminations", help, Family::<Labels<3>, Counter>::default());
    let help = "Time that a workload's work has held this node";
    let held = add(all, "workload_node_held_seconds", help, WorkloadSeconds::default());
    let help = "Node time that permanent protection of a workload would have held";
    let permanent = add(all, "workload_permanent_protection_seconds", help, WorkloadSeconds::default());
    let lost = add(all, "work_lost_seconds", "How long the cut pods had been working", WorkloadSeconds::default());
    let help = "Pods that were deleted with work in flight, and drained clean";
    let saved = add(all, "saved_pods", help, Family::<Labels<2>, Counter>::default());
    let help = "1 for the weakest coverage among a workload's pods";
    let coverage = add(all, "workload_coverage", help, Family::<Labels<3>, Gauge>::default());
    for (workload, weakest) in running(index.entries()) {
        let [namespace, _, name] = workload.parts().map(String::from);
        let labels = [("namespace", namespace), ("workload", name), ("coverage", weakest.name().into())];
        coverage.get_or_create(&labels).set(1);
    }
    for tally in index.tallies.iter() {
        let (namespace, workload) = (("namespace", tally.namespace.clone()), ("workload", tally.name.clone()));
        for (result, count) in [("clean", tally.clean), ("cut", tally.cut), ("unverified", tally.unverified)] {
            terminations.get_or_create(&[namespace.clone(), workload.clone(), ("result", result.into())]).inc_by(count);
        }
        let labels = [namespace, workload];
        held.get_or_create(&labels).inc_by(tally.node_held_seconds);
        permanent.get_or_create(&labels).inc_by(tally.permanent_protection_seconds);
        lost.get_or_create(&labels).inc_by(tally.work_lost_seconds);
        saved.get_or_create(&labels).inc_by(tally.saved);
    }

    State::ALL.into_iter().for_each(|state| drop(pods.get_or_create(&[("state", state.name())])));
    for entry in index.entries() {
        let Some(state) = entry.state() else { continue };
        pods.get_or_create(&[("state", state.name())]).inc();
        draining.inc_by(entry.is_draining().into());
        protected.inc_by(entry.holds_node_since().is_some().into());
        bursting.inc_by(BurstRecord::in_force(&entry.pod).is_some().into());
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
