//! One seeded queue of jobs under Karpenter and KEDA themselves, in each set-up: jobs cut, node-seconds, and the wait in the queue.

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use idlefirst_tests::autoscaler::{KEDA_CONTROLLER_FLAGS, Pool, has_real_karpenter};
use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::*;

use crate::node_use::{NodeUse, PodLives};
use crate::order::wrongly_chosen;
use crate::plot::{Bar, bars};

/// Runs overlap, but two whose nodes start together would starve each other.
const BETWEEN_STARTS: Duration = secs(75);
const MOST_REPLICAS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Long,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Stock,
    LongGrace,
    Permanent,
    /// A control. The kubelet is slower to start any pod with a native sidecar, such as that of `holds`.
    InertSidecar,
    Idlefirst,
    /// The values on either side of its default.
    ProtectAtOnce,
    ProtectLate,
}

const WAYS: [(Way, &str); 7] = [
    (Way::Stock, "Stock"),
    (Way::LongGrace, "A long grace period"),
    (Way::Permanent, "That, and do-not-disrupt"),
    (Way::InertSidecar, "A long grace, empty sidecar"),
    (Way::Idlefirst, "idlefirst"),
    (Way::ProtectAtOnce, "idlefirst, protect-after: 0s"),
    (Way::ProtectLate, "idlefirst, protect-after: 1m"),
];
const LOADS: [(Load, &str); 2] = [(Load::Long, "Long jobs of mixed length"), (Load::Stream, "A stream of short jobs")];

/// `protect-after` is judged by the long jobs, since it protects none of the stream's.
fn ways(load: Load) -> impl Iterator<Item = (Way, &'static str)> {
    WAYS.into_iter().filter(move |(way, _)| load == Load::Long || !matches!(way, Way::ProtectAtOnce | Way::ProtectLate))
}

/// Shuffled, so that no set-up always shares the machine with the same others.
fn runs_of(seed: u64) -> Vec<(Load, Way, u64)> {
    let mut runs: Vec<_> =
        LOADS.iter().flat_map(|&(load, _)| ways(load).map(move |(way, _)| (load, way, seed))).collect();
    Rng::with_seed(seed).shuffle(&mut runs);
    runs
}

/// When each job arrives, and how long it takes.
fn arrivals(load: Load, seed: u64) -> Vec<(Duration, Duration)> {
    let (mut random, mut jobs) = (Rng::with_seed(seed), Vec::new());
    for wave in 0..2 {
        let (lengths, within) = match load {
            Load::Long => ([vec![96..=169; 2], vec![5..=30; 14]].concat(), 15_000),
            Load::Stream => (vec![2..=6; 50], 70_000),
        };
        jobs.extend(
            lengths
                .into_iter()
                .map(|length| (secs(wave * 100) + millis(random.u64(..within)), secs(random.u64(length)))),
        );
    }
    jobs.sort();
    jobs
}

#[derive(Debug)]
struct Outcome {
    cut: f64,
    node_seconds: f64,
    node_use: NodeUse,
    launched: f64,
    pod_start: f64,
    pod_end: f64,
    mean_wait: f64,
    /// No set-up has spare nodes or draining pods when it arrives.
    first_wave_wait: f64,
    nodes_at_second_wave: f64,
    /// Of jobs. Pods that drain can take it past `MOST_REPLICAS`.
    most_at_once: f64,
    wrongly_chosen: f64,
}

type Figure = fn(&Outcome) -> f64;

/// What lies behind the node time and the wait.
const CAUSES: [(&str, Figure); 9] = [
    ("nodes launched", |own| own.launched),
    ("node-seconds with a job", |own| own.node_use.working),
    ("with idle workers", |own| own.node_use.idle),
    ("empty", |own| own.node_use.empty),
    ("seconds for a pod to start", |own| own.pod_start),
    ("to end", |own| own.pod_end),
    ("the first wave's wait", |own| own.first_wave_wait),
    ("nodes as the second arrives", |own| own.nodes_at_second_wave),
    ("jobs at once", |own| own.most_at_once),
];

fn play(load: Load, way: Way, seed: u64) -> Outcome {
    let t = Setup::private(1)
        .value("controller.replicas=1")
        .controller_flags(KEDA_CONTROLLER_FLAGS)
        .sparing_cpu()
        .weight(4)
        .start();
    let (karpenter, history) = (t.real_karpenter(json!({})), t.history());
    let worker = t.worker("w").cpu("550m").with_token().in_pool(&Pool::karpenter());
    let patient = worker.clone().stock().arg("--on-term=finish").grace(3600);
    let managed = worker.clone().unset("idle-after").unset("protect-after").holds().uninjected();
    match way {
        Way::Stock => worker.stock(),
        Way::LongGrace => patient,
        Way::InertSidecar => patient.sidecar("inert", &[], json!({"resources": {"requests": {"cpu": "1m"}}})),
        Way::Permanent => patient.patch(json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})),
        Way::Idlefirst => managed,
        Way::ProtectAtOnce => managed.set("protect-after", "0s"),
        Way::ProtectLate => managed.set("protect-after", "1m"),
    }
    .deployment(0);
    let _keda = t.real_keda("w", MOST_REPLICAS);

    let (jobs, start) = (arrivals(load, seed), Instant::now());
    let mut queued_at = Vec::new();
    while queued_at.len() < jobs.len() || !t.records().queue.is_empty() || !karpenter.nodes().is_empty() {
        assert!(start.elapsed() < secs(1200), "{way:?} never came to rest");
        for (_, length) in jobs[queued_at.len()..].iter().take_while(|(at, _)| *at <= start.elapsed()) {
            t.enqueue([Job::sleep().lasting(*length)]);
            queued_at.push(SystemTime::now());
        }
        std::thread::sleep(millis(100));
    }
    let (records, changes, lifetimes) = (t.records(), history.all(), karpenter.lifetimes());
    let (runs, pods) = (&records.runs, PodLives::new(&changes, &records));
    let waits = queued_at.iter().zip(runs).map(|(queued, run)| millis_between(*queued, run.started) / 1000.0);
    let running_at = |at| runs.iter().filter(|run| run.started <= at && run.finished > Some(at)).count();
    let outcome = Outcome {
        cut: (jobs.len() - runs.iter().filter(|run| run.finished.is_some()).count()) as f64,
        node_seconds: lifetimes.iter().map(|(_, life)| millis_between(life.start, life.end) / 1000.0).sum(),
        node_use: pods.node_use(&lifetimes),
        launched: lifetimes.len() as f64,
        pod_start: pods.median_start(),
        pod_end: pods.median_end(),
        mean_wait: waits.clone().sum::<f64>() / runs.len() as f64,
        first_wave_wait: waits.take(jobs.len() / 2).sum::<f64>() / (jobs.len() / 2) as f64,
        nodes_at_second_wave: lifetimes.iter().filter(|(_, life)| life.contains(&queued_at[jobs.len() / 2])).count()
            as f64,
        most_at_once: runs.iter().map(|run| running_at(run.started)).max().unwrap_or(0) as f64,
        wrongly_chosen: wrongly_chosen(&changes, runs) as f64,
    };
    println!("  {load:?}, seed {seed}, {way:?}: {outcome:.1?}");
    outcome
}

pub fn measure() -> Vec<Row> {
    if !has_real_karpenter() {
        println!("  NOT RUN: IDLEFIRST_TEST_KARPENTER is not set");
        return Vec::new();
    }
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let start = |(load, way, seed)| {
            let thread = std::thread::Builder::new().name(format!("seed{seed}-{load:?}-{way:?}").to_lowercase());
            let player = thread.spawn_scoped(scope, move || play(load, way, seed)).unwrap();
            std::thread::sleep(BETWEEN_STARTS);
            (load, way, player)
        };
        let players: Vec<_> = (1..=size(1, 3)).flat_map(runs_of).map(start).collect();
        players
            .into_iter()
            .map(|(load, way, player)| (load, way, player.join().expect("the queue is played")))
            .collect()
    });
    let range = |load, way, figure: Figure| {
        let all: Vec<_> =
            outcomes.iter().filter(|own| (own.0, own.1) == (load, way)).map(|own| figure(&own.2)).collect();
        [percentile(&all, 0), all.iter().sum::<f64>() / all.len() as f64, percentile(&all, 100)]
    };
    let mean = |load, way, figure| range(load, way, figure)[1];
    let bar = |load, (way, name): (Way, &str)| {
        let [cut, wait] = [mean(load, way, |own| own.cut), mean(load, way, |own| own.mean_wait)];
        let range = range(load, way, |own| own.node_seconds);
        let note = format!("{:.0}; {cut:.0} cut; wait {wait:.1} s", range[1]);
        println!("  {load:?}, {name}: node-seconds from {:.0} to {:.0}, mean {note}", range[0], range[2]);
        let causes = CAUSES.map(|(what, figure)| format!("{what} {:.1}", mean(load, way, figure)));
        println!("    {}", causes.join("; "));
        Bar { name: name.into(), range, note, stands_out: way == Way::Idlefirst }
    };
    let groups =
        LOADS.map(|(load, title)| (format!("{title}: node-seconds"), ways(load).map(|way| bar(load, way)).collect()));
    std::fs::write(repository("target/node-time.svg"), bars(&groups)).expect("the plot is written");

    let mut rows = Vec::new();
    for (load, _) in LOADS {
        let row = |what: &str, figure, factor: f64, way, unit| {
            let (ours, theirs) = (mean(load, Way::Idlefirst, figure), mean(load, way, figure));
            Row::at_most(&format!("{load:?}: {what}"), ours, theirs * factor, unit).beside(
                &format!("{way:?}"),
                theirs,
                unit,
            )
        };
        rows.extend([
            row("jobs cut", |own| own.cut, 0.0, Way::Stock, ""),
            row("working pods deleted before idle ones", |own| own.wrongly_chosen, 0.0, Way::LongGrace, ""),
            row("mean wait", |own| own.mean_wait, 1.15, Way::LongGrace, "s"),
            row("node-seconds", |own| own.node_seconds, if load == Load::Long { 0.9 } else { 1.0 }, Way::LongGrace, ""),
        ]);
        rows.extend((load == Load::Long).then(|| row("node-seconds", |own| own.node_seconds, 0.8, Way::Permanent, "")));
    }
    rows
}
