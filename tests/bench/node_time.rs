//! Seeded loads under Karpenter and KEDA themselves, in each set-up: jobs cut, node-seconds, and the wait in the queue.

use std::time::Duration;

use fastrand::Rng;
use idlefirst_tests::autoscaler::{KEDA_CONTROLLER_FLAGS, Pool, has_real_karpenter};
use idlefirst_tests::report::{Row, millis_between, size, table};
use idlefirst_tests::*;

use crate::node_loads::{Load, Played, WORKERS_A_NODE};
use crate::node_use::{NodeUse, PodLives, floor};
use crate::order::wrongly_chosen;
use crate::plot::{Bar, bars};

/// Runs overlap, but two whose nodes start together would starve each other.
const BETWEEN_STARTS: Duration = secs(40);
/// A comparison gets further seeds, up to this many, while its ratio cannot be told from its target.
const MOST_SEEDS: u64 = 5;
const SEEDS_A_ROUND: usize = 2;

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
const CAUSES: [Figure; 8] = [
    FLOOR,
    ("nodes launched", |own| own.launched),
    ("node-seconds with a job", |own| own.node_use.working),
    ("with idle workers", |own| own.node_use.idle),
    ("empty", |own| own.node_use.empty),
    ("seconds for a pod to start", |own| own.pod_start),
    ("to end", |own| own.pod_end),
    ("jobs at once", |own| own.most_at_once),
];

/// On this load, this figure of ours may be at most so many times that of the other set-up.
type Target = (Load, Figure, Way, f64, Way);

const TARGETS: [Target; 11] = [
    (Load::Long, NODE_SECONDS, Way::Idlefirst, 0.75, Way::LongGrace),
    (Load::Long, NODE_SECONDS, Way::Idlefirst, 0.8, Way::Permanent),
    (Load::LongUnlimited, WAIT, Way::Idlefirst, 1.15, Way::LongGrace),
    (Load::LongUnlimited, WAIT, Way::Idlefirst, 1.15, Way::InertSidecar),
    (Load::Stream, NODE_SECONDS, Way::Idlefirst, 1.02, Way::LongGrace),
    (Load::Stream, NODE_SECONDS, Way::Logs, 1.02, Way::LongGrace),
    (Load::Stream, NODE_SECONDS, Way::LogsAndStop, 1.02, Way::LongGrace),
    (Load::Stream, WAIT, Way::Idlefirst, 1.15, Way::LongGrace),
    (Load::Stream, WAIT, Way::Idlefirst, 1.15, Way::InertSidecar),
    (Load::AfterPeak, NODE_SECONDS, Way::Idlefirst, 1.0, Way::LongGrace),
    (Load::AfterPeak, NODE_SECONDS, Way::Idlefirst, 0.7, Way::Permanent),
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
    let t = setup.sparing_cpu().weight(if load == Load::AfterPeak { 2 } else { 4 }).start();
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
        most_at_once: runs.iter().map(|run| running_at(run.started)).max().unwrap_or(0) as f64,
        wrongly_chosen: wrongly_chosen(&changes, runs) as f64,
    };
    println!("  {load:?}, seed {seed}, {way:?}: {outcome:.1?}");
    outcome
}

type Game = (Load, Way, u64);

#[derive(Default)]
struct Outcomes(Vec<(Game, Outcome)>);

impl Outcomes {
    /// They are shuffled, so that no set-up always shares the machine with the same others. The longest go first.
    fn play(&mut self, mut games: Vec<Game>) {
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
            self.0.extend(players.into_iter().map(|(game, player)| (game, player.join().expect("the load is played"))));
        });
    }

    fn get(&self, game: Game, (_, figure): Figure) -> Option<f64> {
        self.0.iter().find(|(own, _)| *own == game).map(|(_, outcome)| figure(outcome))
    }

    fn spread(&self, load: Load, way: Way, figure: Figure) -> Spread {
        Spread::of(&(1..=MOST_SEEDS).filter_map(|seed| self.get((load, way, seed), figure)).collect::<Vec<_>>())
    }

    /// Each seed is compared with itself, since its jobs set most of both figures.
    fn ratio(&self, (load, figure, ours, _, theirs): Target) -> Spread {
        let of_seed = |seed| Some(self.get((load, ours, seed), figure)? / self.get((load, theirs, seed), figure)?);
        Spread::of(&(1..=MOST_SEEDS).filter_map(of_seed).collect::<Vec<_>>())
    }

    /// The games that a further seed takes, for the comparisons that are still open.
    fn undecided(&self, seed: u64) -> Vec<Game> {
        let mut games = Vec::new();
        for target @ (load, _, ours, limit, theirs) in TARGETS {
            for game in [(load, ours, seed), (load, theirs, seed)] {
                if !self.ratio(target).is_clear_of(limit) && !games.contains(&game) {
                    games.push(game);
                }
            }
        }
        games
    }

    fn bar(&self, load: Load, way: Way) -> Bar {
        let (mean, spread) = (|figure| self.spread(load, way, figure).mean, self.spread(load, way, NODE_SECONDS));
        let mut note = format!("{:.0}; {:.0} cut", spread.mean, mean(CUT));
        if load != Load::AfterPeak {
            note += &format!("; wait {:.1} s", mean(WAIT));
        }
        println!("  {load:?}, {}: node-seconds {spread:.0}; {note}", way.title());
        println!("    {}", CAUSES.map(|figure| format!("{} {:.1}", figure.0, mean(figure))).join("; "));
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
        for target @ (load, figure, ours, limit, theirs) in TARGETS {
            let ratio = self.ratio(target);
            let doubt = if ratio.is_clear_of(limit) { "" } else { ", too near the target to tell" };
            let row = Row::at_most(&format!("{load:?}, {ours:?}: {}", figure.0), ratio.mean, limit, "times");
            let row = row.beside(&format!("{theirs:?}"), self.spread(load, theirs, figure).mean, "");
            rows.push(Row { figure: format!("{ratio}{doubt}"), ..row });
        }
        rows
    }
}

pub fn measure() -> Vec<Row> {
    if !has_real_karpenter() {
        println!("  NOT RUN: IDLEFIRST_TEST_KARPENTER is not set");
        return Vec::new();
    }
    let (mut outcomes, least_seeds) = (Outcomes::default(), size(1, 3));
    let of_seed =
        |seed| Load::ALL.into_iter().flat_map(move |load| ways(load).iter().map(move |way| (load, *way, seed)));
    // A set-up that no target names is a control, and is played once.
    let is_played = |&(load, way, seed): &Game| {
        seed == 1 || TARGETS.iter().any(|(own, _, ours, _, theirs)| *own == load && [*ours, *theirs].contains(&way))
    };
    outcomes.play((1..=least_seeds).flat_map(of_seed).filter(is_played).collect());
    outcomes.plot();
    for seeds in Vec::from_iter(least_seeds + 1..=size(1, MOST_SEEDS)).chunks(SEEDS_A_ROUND) {
        println!("So far:\n{}", table(&outcomes.rows()));
        outcomes.play(seeds.iter().flat_map(|seed| outcomes.undecided(*seed)).collect());
        outcomes.plot();
    }
    outcomes.rows()
}
