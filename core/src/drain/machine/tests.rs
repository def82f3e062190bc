//! Plays the machine on a clock that only the test moves.

use super::*;
use crate::testing::{at, policy, seeded};
use crate::work::{Reading, Readings};
use proptest::prelude::*;

const GAUGE: (&str, &str) = ("gauge", ":9090/jobs");
const LOGS: [(&str, &str); 2] = [("log-start", "began"), ("log-end", "ended")];
const HOLDS: (&str, &str) = ("holds", "true");
const TSTP: (&str, &str) = ("stop", "signal:TSTP");
const TERM: (&str, &str) = ("stop", "signal:TERM");
const OWN_GRACE: u64 = 30;
const TICK: Duration = Duration::from_millis(250);

/// A deleted pod whose gate is closed. It has the default `idle-after` of 10 s, and a drain timeout of 1,000 s.
#[derive(Clone)]
struct Scene {
    policy: Option<Policy>,
    spec: HookSpec,
    progress: Progress,
    has_agent: bool,
    deletion: Deletion,
    shutdown: Option<Shutdown>,
    /// What the counts read, in each second. None is a failure.
    counts: fn(f64) -> Option<f64>,
    cpu: fn(f64) -> f64,
    awaits_stop_until: u64,
    /// The worker fetches a job every so many seconds.
    fetches_every: f64,
    /// An unknown worker waits for a call until this second.
    calls_until: f64,
    /// How many jobs the log has shown, if it is read.
    logged: Option<u64>,
    /// How old each reading is.
    reading_lag: Duration,
    drain: Drain,
    now: Moment,
}

fn scene(settings: &[(&str, &str)]) -> Scene {
    Scene {
        policy: Some(policy("job", settings)),
        spec: HookSpec::from_flags(&[format!("--own-grace={OWN_GRACE}s")]),
        progress: Progress { gate_closed: true, holds: Some(0), ..Progress::default() },
        has_agent: true,
        deletion: Deletion::Deleted { grace_seconds: 9999 },
        shutdown: None,
        counts: |_| Some(0.0),
        cpu: |_| 0.0,
        awaits_stop_until: 0,
        fetches_every: f64::INFINITY,
        calls_until: 0.0,
        logged: None,
        reading_lag: Duration::ZERO,
        drain: Drain::default(),
        now: at(0),
    }
}

fn busy(settings: &[(&str, &str)]) -> Scene {
    scene(settings).counts(|_| Some(1.0))
}

fn busy_for_100_s(second: f64) -> Option<f64> {
    Some(f64::from(second < 100.0))
}

/// Four slots, of which one or two are being refilled in every third second.
fn overlapping(second: f64) -> Option<f64> {
    Some([4.0, 4.0, 3.0, 4.0, 4.0, 2.0][second as usize % 6])
}

impl Scene {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn counts(self, counts: fn(f64) -> Option<f64>) -> Self {
        Self { counts, ..self }
    }

    fn cpu(self, cpu: fn(f64) -> f64) -> Self {
        Self { cpu, ..self }
    }

    fn plan(self, approach: Approach) -> Self {
        self.with(|scene| scene.progress.plan.approach = approach)
    }

    fn intake(self, approach: Approach, intake: Intake) -> Self {
        self.plan(approach).with(|scene| scene.progress.intake = intake)
    }

    fn shutting_down(self, awaits_exit: bool) -> Self {
        Self {
            shutdown: Some(Shutdown {
                began: at(0),
                grace: Duration::from_secs(OWN_GRACE),
                awaits_exit,
                catches_signal: true,
            }),
            ..self
        }
    }

    /// The kubelet has signalled a pod that nobody deleted, and runs the hook again after a restart.
    fn run_again(self) -> Self {
        Self { deletion: Deletion::NotDeleted, ..self }.shutting_down(false).with(|scene| {
            scene.step();
            scene.shutdown = None;
        })
    }

    fn step(&mut self) -> Step {
        let second = self.now.since(at(0)).as_secs_f64();
        let sample = self.policy.as_ref().map(|policy| {
            let read = |source| match source {
                Source::Cpu => Reading::Count((self.cpu)(second)),
                _ => (self.counts)(second).ok_or("no answer").into(),
            };
            let readings: Readings = policy.sources().map(|source| (source, read(source))).collect();
            let sample =
                readings.without(Source::Holds).sample(policy, self.now < at(self.awaits_stop_until), self.now);
            let (fetches, is_unfinished) = ((second / self.fetches_every) as u64, second < self.calls_until);
            let (totals, taken_at) = (self.logged.map(|jobs| (jobs, jobs)), self.now - self.reading_lag);
            let sample = Sample { fetches, is_unfinished, totals, taken_at, ..sample };
            if policy.is_held(self.now) { Sample { activity: Activity::HELD, ..sample } } else { sample }
        });
        let runs = Hook::Runs { spec: &self.spec, progress: &self.progress, has_agent: self.has_agent };
        let facts = Facts {
            policy: self.policy.as_ref(),
            since: at(0),
            deadline: Deadline::of(Duration::from_secs(1000), self.spec.own_grace, self.deletion),
            deletion: self.deletion,
            sample: &sample.unwrap_or_default(),
            hook: self.shutdown.map_or(runs, Hook::Gone),
        };
        let step = self.drain.step(&facts, self.now);
        self.now = self.now + TICK;
        step
    }

    fn step_at(&mut self, second: u64) -> Step {
        while self.now < at(second) {
            self.step();
        }
        self.step()
    }

    /// The first step that is not a wait, and its second.
    fn end(mut self) -> (u64, Step) {
        loop {
            match (self.now.since(at(0)).as_secs(), self.step()) {
                (2000, _) => panic!("it waits for ever"),
                (_, Step::Wait(_)) => {}
                end => return end,
            }
        }
    }
}

fn jobs(amount: f64) -> Wait {
    Wait::Work(Activity::Working { source: Source::Gauge, amount })
}

fn timed_out(held_by: &str) -> Step {
    Step::Begin { outcome: Outcome::TimedOut, held_by: Some(held_by.into()) }
}

/// Each row of the table in the docs, with a pod for which it holds, the second at which it does, and the step.
fn rows() -> Vec<(&'static str, Scene, u64, Step)> {
    use Approach::{AtOnce, LeastWork, StopIntake, StopWorker};
    use Step::Wait as Waits;
    let sleeps = Some(PreStop::Sleep { seconds: 1 });
    let stopped = |settings, approach| scene(settings).intake(approach, Intake::Stopped);
    let failing = || scene(&[GAUGE]).counts(|_| None);
    let unknown = Wait::Work(Activity::Unknown { reason: "gauge: no answer".into() });
    let proxy =
        |scene: &mut Scene| (scene.spec.container, scene.progress.awaited) = ("proxy".into(), Some("app".into()));
    let held = [("busy-until", "2030-01-01T00:00:00Z")];
    vec![
        ("the pod is no longer managed", Scene { policy: None, ..busy(&[GAUGE]) }, 0, begin(Outcome::Followed)),
        (
            "the hook runs again with no deletion, a job from before the first signal ran in the last 3 s, and the deadline has not passed",
            busy(&[GAUGE]).run_again(),
            29,
            Waits(Wait::WorkerExit),
        ),
        (
            "the kubelet is stopping the container with no deletion",
            Scene { deletion: Deletion::NotDeleted, ..busy(&[GAUGE, TSTP]).plan(StopIntake) },
            0,
            begin(Outcome::NotDeleted),
        ),
        ("the deadline has passed", busy(&[GAUGE]), 1000, timed_out("gauge: 1")),
        ("`endpoint-wait` has not passed", scene(&[GAUGE, ("endpoint-wait", "5s")]), 4, Waits(Wait::Endpoints)),
        (
            "the container is not measured, and one that is still has work",
            scene(&[GAUGE]).with(proxy),
            999,
            Waits(Wait::Container("app".into())),
        ),
        (
            "the app's own preStop runs before the wait, and has not run",
            busy(&[GAUGE]).with(|scene| scene.spec.pre_stop = sleeps),
            0,
            Step::PreStop,
        ),
        (
            "new holds are still granted",
            scene(&[HOLDS]).with(|scene| scene.progress.gate_closed = false),
            0,
            Step::CloseGate,
        ),
        (
            "a stop is due, and the count has not been read since the app's own preStop, for a second at most",
            busy(&[GAUGE]).plan(AtOnce).with(|scene| {
                scene.spec.pre_stop = Some(PreStop::Sleep { seconds: 1 });
                scene.progress.pre_stop_done = true;
                scene.reading_lag = TICK;
            }),
            0,
            Waits(Wait::Work(Activity::Measuring)),
        ),
        (
            "the worker's exit could cut work that is not the worker's",
            scene(&held).plan(AtOnce),
            999,
            Waits(Wait::Work(Activity::HELD)),
        ),
        (
            "the pod's own shutdown lets the jobs finish, and an agent answers",
            busy(&[GAUGE]).plan(AtOnce),
            0,
            begin(Outcome::Signalled),
        ),
        (
            "there is a stop action, or a signal for the hook to send",
            Scene { has_agent: false, ..busy(&[GAUGE]).plan(AtOnce) },
            0,
            Step::Stop,
        ),
        (
            "jobs always overlap, and this is the least work",
            scene(&[GAUGE]).plan(LeastWork).counts(overlapping),
            23,
            begin(Outcome::Signalled),
        ),
        ("there is work", busy(&[GAUGE]).plan(LeastWork), 999, Waits(jobs(1.0))),
        (
            "a source fails, the pod was never seen busy, and `idle-after` and 3 s have passed",
            failing(),
            13,
            begin(Outcome::NeverKnown),
        ),
        ("a source fails", failing().with(|scene| scene.progress.seen_busy = true), 999, Waits(unknown)),
        (
            "the app's own preStop has ended within a second of the last job",
            scene(&[GAUGE]).counts(busy_for_100_s).with(|scene| {
                scene.spec.pre_stop = Some(PreStop::Exec { command: vec!["wait-for-jobs".into()] });
                assert_eq!(scene.step_at(100), Step::PreStop);
                scene.progress.pre_stop_done = true;
            }),
            100,
            begin(Outcome::Idle),
        ),
        (
            "CPU is a source, and has not been quiet for `idle-after`, or for a second if the log has counted jobs",
            scene(&[]),
            9,
            Waits(Wait::Quiet),
        ),
        (
            "a job ended less than a second ago, and none has been seen to begin",
            scene(&[GAUGE]).counts(busy_for_100_s),
            100,
            Waits(Wait::Quiet),
        ),
        ("there is no work", scene(&[GAUGE]), 0, begin(Outcome::Idle)),
        (
            "the deadline has passed, and the worker has its own grace to exit",
            stopped(&[TERM], StopWorker),
            1029,
            Waits(Wait::OwnGrace),
        ),
        ("the deadline has passed", stopped(&[TERM], StopWorker), 1030, timed_out("the stopped worker has not exited")),
        ("there is work", busy(&[GAUGE, TSTP]).intake(StopIntake, Intake::Stopped), 999, Waits(jobs(1.0))),
        (
            "every worker that was signalled has exited",
            scene(&[TERM]).cpu(|_| 1.0).intake(StopWorker, Intake::Exited),
            0,
            begin(Outcome::Exited),
        ),
        (
            "the worker is to exit, and nothing counts its jobs",
            stopped(&[TERM], StopWorker),
            999,
            Waits(Wait::WorkerExit),
        ),
        ("there has been no work for `idle-after`", stopped(&[GAUGE, TSTP], StopIntake), 10, begin(Outcome::Idle)),
        ("there is work, and the deadline has not passed", busy(&[GAUGE]).shutting_down(false), 999, Waits(jobs(1.0))),
        (
            "the worker is finishing jobs that nothing counts, and the deadline has not passed",
            scene(&[]).shutting_down(true),
            999,
            Waits(Wait::WorkerExit),
        ),
        (
            "the app's own grace and 3 s have not passed since the signal, or since its last job",
            scene(&[GAUGE]).counts(busy_for_100_s).shutting_down(true),
            132,
            Waits(Wait::OwnGrace),
        ),
        ("they have passed", scene(&[GAUGE]).shutting_down(true), 33, Step::Kill),
    ]
}

#[test]
fn every_row_of_the_table_in_the_docs_holds() {
    let docs = include_str!("../../../../docs/drain.md").lines();
    let table: Vec<_> = docs
        .skip_while(|line| *line != "| State | When | Step |")
        .skip(2)
        .take_while(|line| !line.is_empty())
        .collect();
    let played = rows().into_iter().map(|(when, mut scene, second, expected)| {
        let ends_at = (!matches!(expected, Step::Wait(_))).then(|| scene.clone().end().0);
        assert_eq!((scene.step_at(second), ends_at.unwrap_or(second)), (expected.clone(), second), "{when}");
        let step = format!("{expected:?}");
        format!("| {:?} | {when} | {} |", scene.drain.state, step.split(['(', ' ']).next().unwrap())
    });
    assert_eq!(played.collect::<Vec<_>>(), table);
}

#[test]
fn each_wait_ends_at_its_time() {
    use Approach::{AtOnce, LeastWork, NoWork, StopIntake, StopWorker};
    let (idle, not_deleted) = (|| begin(Outcome::Idle), || begin(Outcome::NotDeleted));
    let stopped = |settings, approach| scene(settings).intake(approach, Intake::Stopped);
    let sidekiq = || stopped(&[("preset", "sidekiq")], StopIntake);
    let logged = |settings: &[(&str, &str)], jobs| Scene { logged: Some(jobs), ..scene(settings) };
    let pausing: fn(f64) -> Option<f64> = |second| Some(f64::from(second % 5.0 < 4.5));
    let one_late_job: fn(f64) -> Option<f64> = |second| Some(f64::from((15.0..100.0).contains(&second)));
    let long_and_short: fn(f64) -> Option<f64> = |second| Some(if second % 4.0 < 1.0 { 2.0 } else { 1.0 });
    let cases = [
        ("a job's end", scene(&[GAUGE]).counts(busy_for_100_s), 100, idle()),
        ("CPU's window counts as quiet", scene(&[]).cpu(|second| f64::from(second < 30.0)), 30, idle()),
        ("a log that has counted jobs", logged(&LOGS, 5), 1, idle()),
        ("a log that has shown no job yet", logged(&LOGS, 0), 10, idle()),
        ("CPU that the log does not explain", logged(&LOGS, 5).cpu(|second| f64::from(second < 30.0)), 30, idle()),
        ("the owner's threshold beside a log", logged(&[LOGS[0], LOGS[1], ("cpu", "200m")], 5), 10, idle()),
        ("a second short pause", scene(&[GAUGE]).counts(pausing), 9, idle()),
        ("quiet after a stop", stopped(&[GAUGE, TSTP], StopIntake).counts(busy_for_100_s), 109, idle()),
        ("a title that lags", sidekiq().with(|scene| scene.awaits_stop_until = 50), 50, idle()),
        ("a stopped worker that hangs", stopped(&[GAUGE, TERM], StopWorker).counts(busy_for_100_s), 109, idle()),
        ("a signal in the kubelet's place", stopped(&[GAUGE], AtOnce), OWN_GRACE, idle()),
        ("a stop that fails", scene(&[GAUGE, TERM]).intake(StopWorker, Intake::Failed), 10, idle()),
        ("an app that never starts", scene(&[GAUGE, TERM]).intake(StopWorker, Intake::Starting), OWN_GRACE, idle()),
        (
            "a stop that hangs",
            scene(&[GAUGE, TSTP]).intake(StopIntake, Intake::Stopping),
            1000,
            timed_out("the stop action has not finished"),
        ),
        (
            "a wrong setting",
            scene(&[HOLDS, ("idle-aftr", "5s")]).with(|scene| scene.progress.seen_busy = true),
            0,
            idle(),
        ),
        (
            "holds that cannot be read",
            scene(&[HOLDS]).with(|scene| scene.progress.holds = None),
            13,
            begin(Outcome::NeverKnown),
        ),
        (
            "a gauge that an earlier hook's TERM closed",
            scene(&[GAUGE])
                .counts(|_| None)
                .with(|scene| (scene.progress.seen_busy, scene.progress.ran_before) = (true, true)),
            0,
            idle(),
        ),
        (
            "a short pause that does not come again",
            scene(&[GAUGE]).plan(LeastWork).counts(|at| if at == 1.0 { Some(0.0) } else { overlapping(at) }),
            17,
            begin(Outcome::Signalled),
        ),
        (
            "a least that does not come again",
            scene(&[GAUGE]).plan(LeastWork).counts(|at| if at == 1.0 { Some(1.0) } else { overlapping(at) }),
            29,
            begin(Outcome::Signalled),
        ),
        ("a worker that dies on TERM", scene(&[GAUGE]).plan(NoWork).counts(overlapping), 1000, timed_out("gauge: 4")),
        (
            "a long job beside short ones",
            scene(&[GAUGE]).plan(LeastWork).counts(long_and_short),
            1000,
            timed_out("gauge: 2"),
        ),
        ("a deletion that nobody has confirmed", Scene { deletion: Deletion::Unknown, ..scene(&[GAUGE]) }, 3, idle()),
        ("a second signal, with no job", scene(&[GAUGE]).run_again(), 0, not_deleted()),
        (
            "a second signal, after a job",
            scene(&[GAUGE]).counts(|at| Some(f64::from(at < 10.0))).run_again(),
            12,
            not_deleted(),
        ),
        ("a second signal, to a worker that takes jobs", scene(&[GAUGE]).counts(pausing).run_again(), 5, not_deleted()),
        ("a second signal, at the deadline", busy(&[GAUGE]).run_again(), 30, not_deleted()),
        ("work past the deadline", busy(&[GAUGE]).shutting_down(true), 1033, Step::Kill),
        (
            "one job that began after the signal",
            scene(&[GAUGE]).counts(one_late_job).shutting_down(true),
            132,
            Step::Kill,
        ),
        ("a deaf worker's next pause", scene(&[GAUGE]).counts(pausing).shutting_down(false), 34, Step::Kill),
        (
            "CPU after the signal",
            scene(&[]).cpu(|second| f64::from(second < 50.0)).shutting_down(false),
            50,
            Step::Kill,
        ),
    ];
    for (name, scene, second, step) in cases {
        assert_eq!(scene.end(), (second, step), "{name}");
    }
}

#[test]
fn a_hint_never_outweighs_a_count_of_zero_after_the_stop() {
    let recognised = |name| Policy::of_running(&crate::testing::pod("job", &[]), crate::policy::Preset::named(name));
    let spinning = || Scene { policy: recognised("rq"), ..scene(&[]).cpu(|_| 1.0) };
    assert_eq!(spinning().intake(Approach::StopWorker, Intake::Stopped).end(), (10, begin(Outcome::Idle)));
    assert_eq!(spinning().shutting_down(true).end(), (33, Step::Kill));
    assert_eq!(spinning().end().0, 1000, "before the stop it lengthens the drain");
}

#[test]
fn one_workers_exit_ends_only_its_own_work() {
    let exited = |scene: Scene| scene.intake(Approach::StopWorker, Intake::Exited).end().0;
    assert_eq!(exited(scene(&[GAUGE, TERM]).counts(busy_for_100_s)), 100);
    assert_eq!(exited(scene(&[TERM]).with(|scene| scene.progress.holds = Some(1))), 1000);
    assert_eq!(exited(scene(&[TERM]).cpu(|_| 1.0).with(|scene| scene.progress.others_are_busy = true)), 1000);
    assert_eq!(exited(scene(&[GAUGE, TERM]).counts(|_| None)), 0, "a gauge goes with its worker");
}

#[test]
fn holds_are_granted_for_two_seconds_after_a_stop() {
    let mut scene = scene(&[HOLDS, TSTP]).plan(Approach::StopIntake).with(|scene| scene.progress.gate_closed = false);
    assert_eq!(scene.step(), Step::Stop);
    scene.progress.intake = Intake::Stopped;
    assert_eq!(scene.end(), (2, Step::CloseGate));
}

#[test]
fn a_worker_that_exits_within_its_own_grace_has_not_timed_out_though_a_source_is_still_measuring() {
    let mut scene = scene(&[TERM]).intake(Approach::AtOnce, Intake::Stopped);
    let mut step = |intake, second| {
        scene.progress.intake = intake;
        let facts = Facts {
            policy: scene.policy.as_ref(),
            since: at(0),
            deadline: Deadline { after: Duration::from_secs(1), outcome: Outcome::TimedOut },
            deletion: scene.deletion,
            sample: &Sample { activity: Activity::Measuring, ..Sample::default() },
            hook: Hook::Runs { spec: &scene.spec, progress: &scene.progress, has_agent: false },
        };
        scene.drain.step(&facts, at(second))
    };
    assert_eq!(step(Intake::Stopped, 1), Step::Wait(Wait::OwnGrace));
    assert_eq!(step(Intake::Exited, 2), begin(Outcome::Exited));
}

#[test]
fn a_gap_in_which_nobody_watched_is_not_quiet() {
    let mut scene = scene(&[GAUGE, TSTP]).intake(Approach::StopIntake, Intake::Stopped);
    scene.step_at(5);
    scene.now = at(50);
    assert_eq!(scene.end().0, 60);
}

#[test]
fn a_sample_from_before_the_wait_ends_nothing() {
    let scene = scene(&[GAUGE]);
    let old = Sample { activity: Activity::Quiet, count: Some(0.0), taken_at: at(9), ..Sample::default() };
    let facts = Facts {
        policy: scene.policy.as_ref(),
        since: at(10),
        deadline: Deadline { after: Duration::MAX, outcome: Outcome::TimedOut },
        deletion: scene.deletion,
        sample: &old,
        hook: Hook::Runs { spec: &scene.spec, progress: &scene.progress, has_agent: true },
    };
    assert_eq!(Drain::default().step(&facts, at(10)), Step::Wait(Wait::Work(Activity::Measuring)));
}

#[test]
fn jobs_that_go_on_beginning_show_a_stop_with_no_effect() {
    for (counts, ignores) in [(overlapping as fn(f64) -> Option<f64>, true), (busy_for_100_s, false)] {
        let mut scene = scene(&[GAUGE, TSTP]).intake(Approach::StopIntake, Intake::Stopped).counts(counts);
        scene.step_at(105);
        assert_eq!(scene.drain.ignores_stop(), ignores);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_a_deadline_or_a_worker_that_finishes_ends_the_wait_for_a_counted_job(
        settings in prop::sample::subsequence(vec![HOLDS, TSTP, ("cpu", "50m"), ("idle-after", "0s")], 0..=4),
        steps in prop::collection::vec((0..40u64, 0..2u32, 0..3usize, 0..6usize, any::<bool>()), 1..20),
        approach in prop::sample::select(vec![Approach::NoWork, Approach::StopIntake, Approach::StopWorker]),
    ) {
        let mut scene = scene(&[&[GAUGE], &settings[..]].concat()).plan(approach);
        for (wait, holds, count, intake, has_left) in steps {
            scene.now = scene.now + Duration::from_secs(wait);
            scene.progress.holds = Some(holds);
            scene.progress.intake =
                [Intake::Open, Intake::Stopping, Intake::Starting, Intake::Failed, Intake::Stopped, Intake::Exited][intake];
            scene.counts = [(|_| Some(1.0)) as fn(f64) -> Option<f64>, |_| Some(0.0), |_| None][count];
            scene.shutdown = scene.clone().shutting_down(false).shutdown.filter(|_| has_left);
            let ends = matches!(scene.step(), Step::Begin { .. } | Step::Kill);
            prop_assert!(!(ends && (count == 0 || (holds > 0 && !has_left))));
        }
    }
}

#[test]
fn a_worker_that_only_computes_is_signalled_when_it_fetches_again_if_it_catches_the_signal() {
    let fetching = |settings| Scene { fetches_every: 4.0, ..scene(settings).cpu(|_| 1.0) };
    assert_eq!(fetching(&[]).plan(Approach::LeastWork).end(), (8, begin(Outcome::Signalled)));
    assert_eq!(fetching(&[]).plan(Approach::NoWork).end().0, 1000);
    // A threshold that the owner has set is a count, which no guess overrules.
    assert_eq!(fetching(&[("cpu", "200m")]).plan(Approach::LeastWork).end().0, 1000);
    // It turns out to be deaf, and its queue runs empty.
    let deaf = fetching(&[]).cpu(|second| f64::from(second < 100.0)).shutting_down(true);
    assert_eq!(deaf.end(), (100, Step::Kill));
}

#[test]
fn a_hook_that_runs_again_waits_for_an_unknown_workers_call_and_not_for_its_exit() {
    let again = || Scene { calls_until: 100.0, ..scene(&[]) }.with(|scene| scene.progress.ran_before = true);
    assert_eq!(again().plan(Approach::LeastWork).end(), (100, begin(Outcome::Idle)));
    let signalled =
        |fetches_every| Scene { fetches_every, ..again() }.intake(Approach::AtOnce, Intake::Stopped).end().0;
    assert_eq!(signalled(4.0), 100, "it was signalled on a guess, and may be deaf");
    assert_eq!(signalled(f64::INFINITY), 1030);
}
