//! One seeded trace of jobs, played three ways under the model of Karpenter: jobs cut, and node-seconds paid for.
//!
//! Time runs at the model's speed, so the trace stands for over an hour and `idle-after` is its default.

use std::time::{Duration, Instant, SystemTime};

use idlefirst_tests::autoscaler::{Autoscaler, Karpenter, Machine, Pool};
use idlefirst_tests::report::{Row, size};
use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::Deployment;

const SEED: u64 = 4;
const BURST_EVERY: Duration = secs(140);
/// The HPA's period. It has no stabilization window here, which would keep idle pods whatever idlefirst does.
const HPA_PERIOD: Duration = millis(15_000 / Karpenter::SPEEDUP);
/// From the moment a node may go until the model has chosen it, at the longest.
const MODEL_DELAY: Duration = Karpenter::POLL.saturating_add(Karpenter::VALIDATION);
/// The three take turns to start their nodes.
const STAGGER: Duration = secs(20);

struct Arrival {
    at: Duration,
    length: Duration,
}

/// Bursts that fill three nodes. Two jobs of each outlast it, and a lull follows with one job in it.
fn trace(bursts: u32) -> Vec<Arrival> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut arrivals = Vec::new();
    for start in (0..bursts).map(|burst| BURST_EVERY * burst) {
        let lengths = [vec![90..=115; 2], vec![35..=60; random.usize(5..=7)]].concat();
        for length in lengths {
            arrivals.push(Arrival { at: start + millis(random.u64(..8000)), length: secs(random.u64(length)) });
        }
        arrivals.push(Arrival { at: start + secs(random.u64(85..95)), length: secs(random.u64(20..30)) });
    }
    arrivals.sort_by_key(|arrival| arrival.at);
    arrivals
}

#[derive(Clone, Copy)]
enum Way {
    Stock,
    Pinned,
    Idlefirst,
}

struct Outcome {
    name: &'static str,
    node_seconds: f64,
    /// Each node from its launch to the end of its last job, plus the model's delay. One that ran no job counts nothing.
    least: f64,
}

pub fn measure() -> Vec<Row> {
    let t = Setup::private(1).weight(usize::MAX).start();
    let (history, arrivals) = (t.history(), trace(size(1, 3)));
    let [stock, pinned, managed] = std::thread::scope(|scope| {
        let (t, history, arrivals) = (&t, &history, &arrivals);
        let start = |way| scope.spawn(move || play(t, history, way, arrivals));
        [Way::Stock, Way::Pinned, Way::Idlefirst].map(start).map(|player| player.join().expect("the trace is played"))
    });
    let cut = t.workers_cut();
    let cut = |outcome: &Outcome| cut.iter().filter(|worker| worker.starts_with(outcome.name)).count() as f64;
    let over = |outcome: &Outcome| (outcome.node_seconds / outcome.least - 1.0) * 100.0;
    let (jobs, seconds) = (arrivals.len(), managed.node_seconds.round());
    vec![
        Row::at_least(&format!("Jobs cut of {jobs}, stock (model)"), cut(&stock), 1.0, ""),
        Row::at_most(&format!("Jobs cut of {jobs}, idlefirst (model)"), cut(&managed), 0.0, "").beside(
            "permanent do-not-disrupt",
            cut(&pinned),
            "",
        ),
        Row {
            baseline: format!(
                "stock: {:.0}; permanent do-not-disrupt: {:.0} (a cut job is not run again)",
                stock.node_seconds, pinned.node_seconds
            ),
            ..Row::at_most("Node-seconds, idlefirst (model)", seconds, (managed.least * 1.1).round(), "")
        },
        Row::at_most("Over the least for its nodes (model)", over(&managed), 10.0, "%").beside(
            "the least",
            managed.least.round(),
            "node-seconds",
        ),
    ]
}

fn play(t: &Test, history: &History, way: Way, arrivals: &[Arrival]) -> Outcome {
    let name = ["stock", "pinned", "managed"][way as usize];
    let pool = Pool { label: (Pool::karpenter().label.0, name), ..Pool::karpenter() };
    let model = t.autoscale(Karpenter::default().budget(100), pool);
    let worker = t.worker(name).gauge().set("stop", "signal:TSTP").cpu("300m").in_pool(&pool);
    match way {
        Way::Stock => worker.stock(),
        Way::Pinned => worker.stock().patch(json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})),
        Way::Idlefirst => worker,
    }
    .deployment(0);

    std::thread::sleep(STAGGER * way as u32);
    let (start, mut to_come) = (Instant::now(), arrivals.iter().peekable());
    let limit = arrivals.iter().map(|arrival| arrival.at + arrival.length).max().unwrap_or_default() * 3;
    let mut replicas = 0;
    while to_come.peek().is_some() || replicas > 0 || !model.nodes().is_empty() {
        assert!(start.elapsed() < limit, "{name} never came to rest");
        while let Some(arrival) = to_come.next_if(|arrival| arrival.at <= start.elapsed()) {
            t.push_job(&format!("{name}-*"), Job::sleep().lasting(arrival.length));
        }
        let wanted = demand(t, name);
        if std::mem::replace(&mut replicas, wanted) != wanted {
            t.patch::<Deployment>(name, json!({"spec": {"replicas": wanted}}));
        }
        std::thread::sleep(HPA_PERIOD);
    }
    account(t, history, name, &model)
}

/// A replica for each job that waits or runs. As an HPA does, it leaves out the work of terminating pods.
fn demand(t: &Test, name: &str) -> usize {
    let (pods, records) = (t.pods(&format!("app={name}")), t.records());
    let waiting = records.queue.iter().filter(|(only, _)| only.as_ref().is_some_and(|only| only.starts_with(name)));
    let is_working = |pod: &&Pod| records.runs.iter().any(|run| run.worker == pod.name_any() && run.is_running());
    waiting.count() + pods.iter().filter(|pod| !pod.is_terminating()).filter(is_working).count()
}

fn account(t: &Test, history: &History, name: &'static str, model: &Autoscaler) -> Outcome {
    let (changes, runs) = (history.all(), t.records().runs);
    let between = |from: SystemTime, to: SystemTime| to.duration_since(from).unwrap_or_default().as_secs_f64();
    let mut outcome = Outcome { name, node_seconds: 0.0, least: 0.0 };
    for Machine { name: node, launched, removed, .. } in model.machines() {
        let ran_here = |run: &&Run| changes.iter().any(|c| c.pod.node() == node && c.pod.name_any() == run.worker);
        let last_job = runs.iter().filter(ran_here).filter_map(|run| run.finished).max();
        let paid = between(launched, removed.expect("every node has gone"));
        let least = last_job.map_or(0.0, |end| between(launched, end + MODEL_DELAY));
        if name == "managed" {
            println!("  {node} stayed for {paid:.1} s, where {least:.1} s would have done");
        }
        outcome.node_seconds += paid;
        outcome.least += least;
    }
    outcome
}
