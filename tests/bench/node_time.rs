//! Seeded loads under Karpenter and KEDA themselves, in each set-up: jobs cut, node-seconds, and the wait in the queue.

use std::time::Duration;

use fastrand::Rng;
use idlefirst_tests::autoscaler::{KEDA_CONTROLLER_FLAGS, Pool, has_real_karpenter};
use idlefirst_tests::report::{Row, millis_between, size};
use idlefirst_tests::*;

use crate::node_loads::{Load, Played, WORKERS_A_NODE};
use crate::node_use::{NodeUse, PodLives, WaitFor, floor};
use crate::order::wrongly_chosen;
use crate::plot::{Bar, bars};

/// Runs overlap, but two whose nodes start together would starve each other.
const BETWEEN_STARTS: Duration = secs(40);
/// Three cannot tell most of the set-ups apart, and each further one takes a quarter of an hour.
const SEEDS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Stock,
    LongGrace,
    Permanent,
    /// A control. The kubelet is slower to start any pod with a native sidecar, such as that of `holds`.
    InertSidecar,
    Idlefirst,
    /// The label and the two log patterns, which need no sidecar.
    Logs,
    /// The same with `stop: signal:TERM`. That tells idlefirst what a long grace period takes for granted.
    LogsAndStop,
}

impl Way {
    fn title(self) -> &'static str {
        match self {
            Self::Stock => "Stock",
            Self::LongGrace => "A long grace period",
            Self::Permanent => "That, and do-not-disrupt",
            Self::InertSidecar => "A long grace, empty sidecar",
            Self::Idlefirst => "idlefirst",
            Self::Logs => "idlefirst, by the logs",
            Self::LogsAndStop => "idlefirst, logs and stop",
        }
    }

    fn is_ours(self) -> bool {
        matches!(self, Self::Idlefirst | Self::Logs | Self::LogsAndStop)
    }
}

fn ways(load: Load) -> &'static [Way] {
    use Way::*;
    match load {
        Load::Long => &[Stock, LongGrace, Permanent, Idlefirst],
        Load::LongUnlimited => &[LongGrace, InertSidecar, Idlefirst],
        Load::Stream => &[Stock, LongGrace, Permanent, InertSidecar, Idlefirst, Logs, LogsAndStop],
        Load::AfterPeak => &[Stock, LongGrace, Permanent, Idlefirst],
    }
}

#[derive(Debug)]
struct Outcome {
    cut: f64,
    node_seconds: f64,
    /// The node-seconds that the running jobs alone need.
    floor: f64,
    node_use: NodeUse,
    launched: f64,
    pod_start: f64,
    pod_end: f64,
    mean_wait: f64,
    wait_for: WaitFor,
    found_a_pod: f64,
    /// Of jobs. Pods that drain can take it past the replica limit.
    most_at_once: f64,
    wrongly_chosen: f64,
}

type Figure = (&'static str, fn(&Outcome) -> f64);

const CUT: Figure = ("jobs cut", |own| own.cut);
const WRONGLY_CHOSEN: Figure = ("working pods deleted before idle ones", |own| own.wrongly_chosen);
const NODE_SECONDS: Figure = ("node-seconds", |own| own.node_seconds);
const FLOOR: Figure = ("the floor", |own| own.floor);
const WAIT: Figure = ("mean wait", |own| own.mean_wait);

/// What lies behind the node time and the wait.
const CAUSES: [Figure; 13] = [
    FLOOR,
    ("nodes launched", |own| own.launched),
    ("node-seconds with a job", |own| own.node_use.working),
    ("with idle workers", |own| own.node_use.idle),
    ("empty", |own| own.node_use.empty),
    ("seconds for a pod to start", |own| own.pod_start),
    ("to end", |own| own.pod_end),
    ("jobs at once", |own| own.most_at_once),
    ("seconds of a job's wait for the scale-up", |own| own.wait_for.scale_up),
    ("for a node", |own| own.wait_for.node),
    ("for the pod's start", |own| own.wait_for.start),
    ("for a worker that was up", |own| own.wait_for.worker),
    ("percent of the jobs that found a pod", |own| own.found_a_pod * 100.0),
];

/// On this load, this figure of ours should be at most `aim` times that of the other set-up.
#[derive(Clone, Copy)]
struct Target {
    load: Load,
    figure: Figure,
    ours: Way,
    theirs: Way,
    aim: f64,
    /// The benchmark fails above this. It is the aim, unless `docs/performance.md` shows that the kubelet or the
    /// autoscalers allow no better. Then it is the measured figure, with room for what chance adds to five seeds.
    guard: f64,
}

const fn target(load: Load, figure: Figure, ours: Way, theirs: Way, aim: f64, guard: f64) -> Target {
    Target { load, figure, ours, theirs, aim, guard }
}

const TARGETS: [Target; 11] = [
    target(Load::Long, NODE_SECONDS, Way::Idlefirst, Way::LongGrace, 0.75, 0.75),
    target(Load::Long, NODE_SECONDS, Way::Idlefirst, Way::Permanent, 0.8, 0.95),
    target(Load::LongUnlimited, WAIT, Way::Idlefirst, Way::LongGrace, 1.15, 1.6),
    target(Load::LongUnlimited, WAIT, Way::Idlefirst, Way::InertSidecar, 1.15, 1.4),
    target(Load::Stream, NODE_SECONDS, Way::Idlefirst, Way::LongGrace, 1.02, 1.2),
    target(Load::Stream, NODE_SECONDS, Way::Logs, Way::LongGrace, 1.02, 1.35),
    target(Load::Stream, NODE_SECONDS, Way::LogsAndStop, Way::LongGrace, 1.02, 1.2),
    target(Load::Stream, WAIT, Way::Idlefirst, Way::LongGrace, 1.15, 1.5),
    target(Load::Stream, WAIT, Way::Idlefirst, Way::InertSidecar, 1.15, 1.15),
    target(Load::AfterPeak, NODE_SECONDS, Way::Idlefirst, Way::LongGrace, 1.0, 1.2),
    target(Load::AfterPeak, NODE_SECONDS, Way::Idlefirst, Way::Permanent, 0.7, 0.9),
];

fn deploy(t: &Test, way: Way) {
    let worker = t.worker("w").cpu("550m").with_token().in_pool(&Pool::karpenter());
    let patient = worker.clone().stock().arg("--on-term=finish").grace(3600);
    let managed = worker.clone().unset("idle-after").unset("protect-after").uninjected();
    match way {
        Way::Stock => worker.stock(),
        Way::LongGrace => patient,
        Way::InertSidecar => patient.sidecar("inert", &[], json!({"resources": {"requests": {"cpu": "1m"}}})),
        Way::Permanent => patient.patch(json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})),
        Way::Idlefirst => managed.holds(),
        Way::Logs => managed.logs().arg("--on-term=finish"),
        Way::LogsAndStop => managed.logs().arg("--on-term=finish").set("stop", "signal:TERM"),
    }
    .deployment(0);
}

fn play(load: Load, way: Way, seed: u64) -> Outcome {
    let setup = Setup::private(1).value("controller.replicas=1").controller_flags(KEDA_CONTROLLER_FLAGS);
    // Few pods start after the peak, and no wait is measured there, so more of those runs can share the machine.
    let t = setup.sparing_cpu().weight(if load == Load::AfterPeak { 2 } else { 5 }).start();
    let (karpenter, history) = (t.real_karpenter(json!({})), t.history());
    deploy(&t, way);
    let Played { queued_at, span } = load.play(&t, &karpenter, seed);
    let cut = t.jobs_cut() as f64;

    let (records, changes, mut lifetimes) = (t.records(), history.all(), karpenter.lifetimes());
    lifetimes.iter_mut().for_each(|(_, life)| *life = life.start.max(span.start)..life.end.min(span.end));
    let (runs, pods) = (&records.runs, PodLives::new(&changes, &records));
    let waits = queued_at.iter().zip(runs).map(|(queued, run)| millis_between(*queued, run.started) / 1000.0);
    let running_at = |at| runs.iter().filter(|run| run.started <= at && run.finished > Some(at)).count();
    let outcome = Outcome {
        cut,
        node_seconds: lifetimes.iter().map(|(_, life)| millis_between(life.start, life.end) / 1000.0).sum(),
        floor: floor(runs, &span, WORKERS_A_NODE),
        node_use: pods.node_use(&lifetimes),
        launched: lifetimes.len() as f64,
        pod_start: pods.median_start(),
        pod_end: pods.median_end(),
        mean_wait: waits.sum::<f64>() / queued_at.len().max(1) as f64,
        wait_for: pods.wait_for(&queued_at),
        found_a_pod: pods.found_a_pod(&queued_at),
        most_at_once: runs.iter().map(|run| running_at(run.started)).max().unwrap_or(0) as f64,
        wrongly_chosen: wrongly_chosen(&changes, runs) as f64,
    };
    println!("  {load:?}, seed {seed}, {way:?}: {outcome:.2?}");
    outcome
}

type Game = (Load, Way, u64);

struct Outcomes(Vec<(Game, Outcome)>);

impl Outcomes {
    /// They are shuffled, so that no set-up always shares the machine with the same others. The longest go first.
    fn play(mut games: Vec<Game>) -> Self {
        Rng::with_seed(games.len() as u64).shuffle(&mut games);
        games.sort_by_key(|(load, ..)| *load != Load::AfterPeak);
        std::thread::scope(|scope| {
            let start = |(load, way, seed): Game| {
                let thread = std::thread::Builder::new().name(format!("seed{seed}-{load:?}-{way:?}").to_lowercase());
                let player = thread.spawn_scoped(scope, move || play(load, way, seed)).unwrap();
                std::thread::sleep(BETWEEN_STARTS);
                ((load, way, seed), player)
            };
            let players: Vec<_> = games.into_iter().map(start).collect();
            Self(players.into_iter().map(|(game, player)| (game, player.join().expect("the load is played"))).collect())
        })
    }

    fn get(&self, game: Game, (_, figure): Figure) -> Option<f64> {
        self.0.iter().find(|(own, _)| *own == game).map(|(_, outcome)| figure(outcome))
    }

    fn spread(&self, load: Load, way: Way, figure: Figure) -> Spread {
        Spread::of(&(1..=SEEDS).filter_map(|seed| self.get((load, way, seed), figure)).collect::<Vec<_>>())
    }

    /// Each seed is compared with itself, since its jobs set most of both figures.
    fn ratio(&self, Target { load, figure, ours, theirs, .. }: Target) -> Spread {
        let of_seed = |seed| Some(self.get((load, ours, seed), figure)? / self.get((load, theirs, seed), figure)?);
        Spread::of(&(1..=SEEDS).filter_map(of_seed).collect::<Vec<_>>())
    }

    fn bar(&self, load: Load, way: Way) -> Bar {
        let (mean, spread) = (|figure| self.spread(load, way, figure).mean, self.spread(load, way, NODE_SECONDS));
        let mut note = format!("{:.0}; {:.0} cut", spread.mean, mean(CUT));
        if load != Load::AfterPeak {
            note += &format!("; wait {:.1} s", mean(WAIT));
        }
        println!("  {load:?}, {}: node-seconds {spread:.0}; {note}", way.title());
        println!("    {}", CAUSES.map(|figure| format!("{} {:.2}", figure.0, mean(figure))).join("; "));
        Bar { name: way.title().into(), spread, floor: mean(FLOOR), note, stands_out: way.is_ours() }
    }

    fn plot(&self) {
        let group = |load: Load| {
            (format!("{}: node-seconds", load.title()), ways(load).iter().map(|way| self.bar(load, *way)).collect())
        };
        std::fs::write(repository("target/node-time.svg"), bars(&Load::ALL.map(group))).expect("the plot is written");
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for load in Load::ALL {
            let stock = ways(load)[0];
            for &ours in ways(load).iter().filter(|way| way.is_ours()) {
                for (figure, theirs) in [(CUT, stock), (WRONGLY_CHOSEN, Way::LongGrace)] {
                    let [own, other] = [ours, theirs].map(|way| self.spread(load, way, figure).mean);
                    let row = Row::at_most(&format!("{load:?}, {ours:?}: {}", figure.0), own, 0.0, "");
                    rows.push(row.beside(&format!("{theirs:?}"), other, ""));
                }
            }
        }
        for target @ Target { load, figure, ours, theirs, aim, guard } in TARGETS {
            let ratio = self.ratio(target);
            let doubt = if ratio.is_clear_of(aim) { "" } else { ", too near the aim to tell" };
            let row = Row::at_most(&format!("{load:?}, {ours:?}: {}", figure.0), ratio.mean, guard, "times");
            let row = row.beside(&format!("{theirs:?}"), self.spread(load, theirs, figure).mean, "");
            let kind = if guard > aim { format!(", as a guard; the aim is {aim}") } else { String::new() };
            let target = format!("{}{kind}", row.target);
            rows.push(Row { figure: format!("{ratio}{doubt}"), target, ..row });
        }
        rows
    }
}

pub fn measure() -> Vec<Row> {
    if !has_real_karpenter() {
        return vec![Row::not_run("IDLEFIRST_TEST_KARPENTER is not set")];
    }
    let of_seed =
        |seed| Load::ALL.into_iter().flat_map(move |load| ways(load).iter().map(move |way| (load, *way, seed)));
    // A set-up that no target names is a control, and is played once.
    let is_played = |&(load, way, seed): &Game| {
        seed == 1 || TARGETS.iter().any(|target| target.load == load && [target.ours, target.theirs].contains(&way))
    };
    let outcomes = Outcomes::play((1..=size(1, SEEDS)).flat_map(of_seed).filter(is_played).collect());
    outcomes.plot();
    outcomes.rows()
}
