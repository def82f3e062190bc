//! Prints each figure beside its target and baseline, and fails on a missed target. Arguments choose topics by name.

mod agent_cost;
mod controller_cost;
mod controls;
mod gauge_latency;
mod holds;
mod hook_cost;
mod large_cluster;
mod node_loads;
mod node_time;
mod node_use;
mod order;
mod plot;
mod pod_count;
mod reader_cost;
mod scale_down;
mod scaling;
mod scrape;
mod source_cost;
mod status_speed;

use std::process::ExitCode;

use idlefirst_tests::report::{Row, size, table};

type Topic = (&'static str, fn() -> Vec<Row>);

#[rustfmt::skip]
const TOPICS: &[Topic] = &[
    ("agent-cost", agent_cost::measure),
    ("pod-count", pod_count::measure),
    ("source-cost", source_cost::measure),
    ("reader-cost", reader_cost::measure),
    ("hook-cost", hook_cost::measure),
    ("cpu-demand", scaling::demand),
    ("burst", scaling::burst),
    ("metrics-query", scaling::metrics_query),
    ("holds", holds::measure),
    ("scale-down", scale_down::measure),
    ("churn", scale_down::churn),
    ("stalls", scale_down::stalls),
    ("node-time", node_time::measure),
    ("scrape", scrape::measure),
    ("gauge-latency", gauge_latency::measure),
    ("status-speed", status_speed::measure),
    ("large-cluster", large_cluster::measure),
    ("controls", controls::measure),
    ("webhook", controller_cost::webhook),
    ("controller-memory", controller_cost::cache),
];

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let chosen: Vec<_> = TOPICS.iter().filter(|(name, _)| is_chosen(name)).collect();
    if chosen.is_empty() {
        eprintln!("no such topic; there are: {}", TOPICS.iter().map(|topic| topic.0).collect::<Vec<_>>().join(", "));
        return ExitCode::FAILURE;
    }
    let mut all_hold = true;
    for &(name, measure) in chosen {
        println!("{name}{}", size(" (small form: not a measurement)", ""));
        // A thread names the topic's namespace and logs, and keeps its panic from the others.
        let rows = std::thread::Builder::new().name(name.into()).spawn(measure).expect("a thread starts").join();
        all_hold &= rows.as_ref().is_ok_and(|rows| rows.iter().all(|row| row.holds));
        println!("{}", rows.map_or("FAILED to measure\n".into(), |rows| table(&rows)));
    }
    if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
