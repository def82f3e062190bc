use super::Verdict::{Clean, Cut, Unverified};
use super::*;
use crate::testing::{at, policy, seeded};
use proptest::prelude::*;
use std::cell::Cell;

#[derive(Clone, Copy, Debug)]
enum Step {
    Sees(Source, u8),
    Fails,
    /// The average of the CPU use is still high, but the last second was quiet.
    CpuPauses,
    Deleted,
    Signal(Cause),
    /// A known worker is asked to finish. It cuts its jobs after a minute.
    AskedToFinish,
    /// The agent tells the hook to stop a worker that nobody knows.
    StopGiven,
    Idle,
    WorkerExits,
    OtherExits,
    HoldKilled,
    KillIsDue(Doubt),
    Doubts(Doubt),
    /// The hook says that it has exited with no work left.
    Releases,
    /// The log shows so many jobs open, and so many begun in all.
    Log(u8, u64),
    Exits(Option<i32>),
}
use Step::{
    AskedToFinish, Deleted, Exits, Fails, HoldKilled, Idle, KillIsDue, OtherExits, Sees, Signal, StopGiven, WorkerExits,
};

type Steps<'a> = &'a [(u64, Step)];

const JOB: Step = Sees(Source::Gauge, 1);
const NONE: Step = Sees(Source::Gauge, 0);
const KILLED: Step = Exits(Some(143));
const NO_HOOK: Step = Signal(Cause::NoHook);
const STOP: Step = Signal(Cause::Stop);
const TIMED_OUT: Cause = Cause::Bound(Outcome::TimedOut);

/// Each step has its second. The last reading stands in between, as in the agent. The pod is deleted at 10 s.
fn verdict_of(coverage: Coverage, steps: Steps) -> Verdict {
    let (mut evidence, mut activity, mut code) = (Evidence::default(), Activity::Measuring, None);
    let policy = policy("job", &[]);
    evidence.note_holds_killed(0, at(0));
    let is_paused = Cell::new(false);
    for second in 0..100 {
        let now = at(second);
        let observe = |evidence: &mut Evidence, activity: &Activity| {
            let has_no_job = matches!(activity, Activity::Quiet | Activity::Working { source: Source::Cpu, .. });
            let counts_zero = has_no_job && coverage == Coverage::Counted;
            evidence.observe(Sight { activity, counts_zero, cpu_is_busy_now: !is_paused.get() }, &policy, now);
        };
        for (_, step) in [(10, Deleted)].iter().chain(steps).filter(|(own, _)| *own == second) {
            match *step {
                Sees(_, 0) => activity = Activity::Quiet,
                Sees(source, amount) => {
                    is_paused.set(false);
                    activity = Activity::Working { source, amount: amount.into() };
                }
                Step::CpuPauses => is_paused.set(true),
                Fails => activity = Activity::Unknown { reason: String::new() },
                Deleted => evidence.begin(now),
                Signal(cause) => evidence.note_signal(cause, now),
                AskedToFinish => {
                    evidence.note_stop(Plan { finishes_jobs: true, finishes_within: Some(60), ..Plan::default() }, now)
                }
                StopGiven => evidence.note_stop_given(Plan::default(), now),
                OtherExits => evidence.note_departure(Some("shipper"), now),
                Idle => evidence.note_idle(coverage, now),
                WorkerExits => evidence.note_departure(None, now),
                KillIsDue(doubt) => evidence.note_kill(doubt),
                Step::Doubts(doubt) => evidence.note_doubt(doubt),
                Step::Log(open, begun) => {
                    let result = Measurement { totals: Some((begun, 0)), ..Reading::Count(open.into()).into() };
                    evidence.note_reading(Source::Logs, &result, now, now);
                }
                Step::Releases => evidence.note_idle_release(coverage, now),
                HoldKilled => evidence.note_holds_killed(1, now),
                Exits(exit_code) => {
                    evidence.note_departure(Some("app"), now);
                    (activity, code) = (Activity::Stopped, exit_code);
                }
            }
            observe(&mut evidence, &activity);
        }
        observe(&mut evidence, &activity);
    }
    evidence.verdict(&policy, coverage, |_| code, at(steps.last().unwrap().0)).0
}

fn verdict(steps: Steps) -> Verdict {
    verdict_of(Coverage::Counted, steps)
}

#[test]
fn each_way_of_ending_has_its_result() {
    let (cpu, hold, open) = (Sees(Source::Cpu, 1), Sees(Source::Holds, 1), Sees(Source::Connections, 1));
    let (left, unseen) = (Exits(Some(0)), Unverified(Doubt::LeftUnseen));
    let cases: &[(&str, Steps, Verdict)] = &[
        ("no work", &[(0, NONE), (10, Idle), (11, KILLED)], Clean),
        ("no work and no hook", &[(0, NONE), (10, NO_HOOK), (10, Fails), (20, KILLED)], Clean),
        ("waited for", &[(0, JOB), (20, NONE), (20, Idle), (20, KILLED)], Clean),
        ("CPU to shut down", &[(0, NONE), (10, Idle), (12, cpu), (15, KILLED)], Clean),
        ("lost by the kubelet", &[(0, JOB), (20, Exits(None)), (20, Idle)], unseen),
        ("a task", &[(0, Sees(Source::Job, 1)), (10, Exits(Some(1)))], Clean),
        ("a crash long before", &[(0, JOB), (5, Exits(Some(1)))], Clean),
        ("finished after the stop", &[(0, JOB), (10, STOP), (20, NONE), (22, left)], Clean),
        ("a hold given back", &[(0, hold), (10, STOP), (11, NONE), (11, left)], Clean),
        ("a known worker that finishes", &[(0, JOB), (10, AskedToFinish), (40, left)], Clean),
        ("the same with no count", &[(0, Fails), (10, AskedToFinish), (11, left)], Clean),
        ("past its own limit", &[(0, JOB), (10, AskedToFinish), (71, left)], unseen),
        ("after a second TERM", &[(0, JOB), (10, AskedToFinish), (20, Signal(TIMED_OUT)), (21, left)], Cut(TIMED_OUT)),
        ("no hook", &[(0, JOB), (10, NO_HOOK), (10, Fails), (10, KILLED)], Cut(Cause::NoHook)),
        ("a glimpse of zero", &[(0, JOB), (10, NO_HOOK), (10, NONE), (10, left)], Cut(Cause::NoHook)),
        (
            "a zero just before a bound",
            &[(0, JOB), (20, NONE), (20, Signal(TIMED_OUT)), (20, KILLED)],
            Unverified(Doubt::BetweenJobs),
        ),
        ("a bound", &[(0, JOB), (20, Signal(TIMED_OUT)), (20, KILLED)], Cut(TIMED_OUT)),
        ("its own preStop", &[(0, JOB), (10, Signal(Cause::OwnPreStop)), (11, KILLED)], Cut(Cause::OwnPreStop)),
        ("its own timeout", &[(0, JOB), (10, AskedToFinish), (40, Exits(Some(1)))], Cut(Cause::Stop)),
        ("died of the stop", &[(0, JOB), (10, STOP), (10, KILLED)], Cut(Cause::Stop)),
        ("out of memory", &[(0, JOB), (30, Exits(Some(137)))], Cut(Cause::Died)),
        ("a killed hold", &[(0, hold), (20, HoldKilled), (20, NONE), (20, Idle)], Cut(Cause::HoldKilled)),
        ("a job after the release", &[(0, NONE), (10, Idle), (12, JOB), (13, KILLED)], Cut(Cause::Died)),
        ("left by itself in mid-job", &[(0, JOB), (40, left)], unseen),
        ("left on our signal", &[(0, JOB), (10, STOP), (40, left)], unseen),
        ("took its time", &[(0, JOB), (10, NO_HOOK), (20, left)], unseen),
        ("cancelled", &[(0, JOB), (10, STOP), (11, NONE), (15, left)], Unverified(Doubt::EndedAtSignal)),
        ("over before the stop", &[(0, JOB), (11, NONE), (11, StopGiven), (15, left)], Clean),
        ("over just after it", &[(0, JOB), (11, StopGiven), (12, NONE), (15, left)], Unverified(Doubt::EndedAtSignal)),
        ("the same with slow news", &[(0, JOB), (11, NONE), (12, STOP), (15, left)], Unverified(Doubt::EndedAtSignal)),
        ("a known worker cancels nothing", &[(0, JOB), (10, AskedToFinish), (11, NONE), (15, KILLED)], Clean),
        ("work that outlives another container", &[(0, JOB), (10, OtherExits), (20, NONE), (30, KILLED)], Clean),
        ("by a moment", &[(0, JOB), (10, OtherExits), (12, NONE), (30, KILLED)], Unverified(Doubt::OtherContainer)),
        ("work that goes with it", &[(0, JOB), (10, OtherExits), (10, NONE), (30, KILLED)], Cut(Cause::Died)),
        ("unknown", &[(0, Fails), (10, STOP), (40, Exits(Some(137)))], Unverified(Doubt::Unknown)),
        (
            "died while its source failed",
            &[(0, JOB), (11, Fails), (16, Exits(Some(137))), (16, NONE), (17, Idle)],
            Unverified(Doubt::Unknown),
        ),
        (
            "killed between two jobs, with the count still at zero",
            &[(0, NONE), (10, Idle), (40, KillIsDue(Doubt::BetweenJobs)), (41, Exits(Some(137)))],
            Unverified(Doubt::BetweenJobs),
        ),
        (
            "killed at the first zero",
            &[
                (0, JOB),
                (10, Signal(TIMED_OUT)),
                (40, NONE),
                (40, KillIsDue(Doubt::BetweenJobs)),
                (40, Exits(Some(137))),
            ],
            Unverified(Doubt::BetweenJobs),
        ),
        (
            "a signal that comes late in a pause",
            &[(0, JOB), (20, NONE), (20, Idle), (20, Step::Doubts(Doubt::BetweenJobs)), (21, KILLED)],
            Unverified(Doubt::BetweenJobs),
        ),
        (
            "a pause that lasts",
            &[(0, JOB), (20, NONE), (20, Idle), (20, Step::Doubts(Doubt::BetweenJobs)), (23, KILLED)],
            Clean,
        ),
        ("a hook's own zero", &[(0, JOB), (20, Step::Releases), (20, KILLED)], Clean),
        (
            "a job before the hook's slow exit",
            &[(0, NONE), (10, Idle), (11, JOB), (12, Step::Releases), (12, KILLED)],
            Cut(Cause::Died),
        ),
        ("keep-alive", &[(0, open), (70, Signal(TIMED_OUT)), (70, KILLED)], Unverified(Doubt::Connections)),
    ];
    for (name, steps, expected) in cases {
        assert_eq!(verdict(steps), *expected, "{name}");
    }
}

#[test]
fn a_log_that_is_read_after_the_workers_end_settles_a_pause_between_jobs() {
    let pause = [(0, Sees(Source::Logs, 1)), (0, Step::Log(1, 5)), (20, NONE), (20, Step::Log(0, 5)), (20, Idle)];
    let end = [(20, Step::Doubts(Doubt::BetweenJobs)), (20, KILLED)];
    let cases = [
        ("no job had begun", Step::Log(0, 5), Clean),
        ("one had begun, and may have been cancelled", Step::Log(0, 6), Unverified(Doubt::BetweenJobs)),
        ("one had begun, and never ended", Step::Log(1, 6), Cut(Cause::Died)),
    ];
    for (name, last, expected) in cases {
        assert_eq!(verdict(&[&pause[..], &end, &[(21, last)]].concat()), expected, "{name}");
    }
    let unseen = [(0, NONE), (10, Idle), (11, KILLED), (12, Step::Log(1, 1))];
    assert_eq!(verdict(&unseen), Cut(Cause::Died), "an idle worker took a job just before its signal");
}

#[test]
fn a_gauges_zero_settles_that_pause_only_if_the_worker_was_gone_a_moment_later() {
    type Reads = &'static [(u64, Option<f64>)];
    let cases: [(Reads, Verdict); 4] = [
        (&[(20, Some(0.0)), (40, None), (290, None)], Clean),
        (&[(20, Some(0.0)), (270, None)], Unverified(Doubt::BetweenJobs)),
        (&[(20, Some(0.0)), (40, None), (60, Some(0.0)), (310, None)], Unverified(Doubt::BetweenJobs)),
        (&[(20, Some(1.0)), (40, Some(0.0)), (60, None)], Cut(Cause::Died)),
    ];
    for (reads, expected) in cases {
        let mut evidence = Evidence::default();
        evidence.begin(at(10));
        evidence.note_idle(Coverage::Counted, at(20));
        evidence.note_doubt(Doubt::BetweenJobs);
        for (millis, count) in reads {
            let (now, reading) = (at(20) + Duration::from_millis(*millis), Reading::from(count.ok_or("refused")));
            evidence.note_reading(Source::Gauge, &reading.into(), now, now);
        }
        evidence.note_departure(Some("app"), at(21));
        assert_eq!(
            evidence.verdict(&policy("job", &[]), Coverage::Counted, |_| Some(143), at(22)).0,
            expected,
            "{reads:?}"
        );
    }
}

#[test]
fn a_hint_can_show_a_cut_but_never_that_there_was_none() {
    let (cpu, uncounted) = (Sees(Source::Cpu, 1), Unverified(Doubt::Uncounted));
    let cases: &[(Steps, Verdict)] = &[
        (&[(0, NONE), (20, Idle), (20, KILLED)], uncounted),
        (&[(0, NONE), (10, NO_HOOK), (10, KILLED)], uncounted),
        (&[(0, cpu), (20, NONE), (30, Idle), (30, KILLED)], uncounted),
        (&[(0, cpu), (10, NO_HOOK), (10, KILLED)], Cut(Cause::NoHook)),
        (&[(0, NONE), (10, AskedToFinish), (30, Exits(Some(0)))], Clean),
    ];
    for (steps, expected) in cases {
        assert_eq!(verdict_of(Coverage::CpuOnly, steps), *expected, "{steps:?}");
    }
}

#[test]
fn cpu_that_a_shutdown_takes_after_a_pause_is_no_cut_job() {
    let (cpu, pauses, bound) = (Sees(Source::Cpu, 1), Step::CpuPauses, Signal(TIMED_OUT));
    let paused = Unverified(Doubt::CpuPaused);
    let cases: &[(&str, Steps, Verdict)] = &[
        ("a bound", &[(0, cpu), (19, pauses), (20, bound), (21, cpu), (21, KILLED)], paused),
        (
            "another container",
            &[(0, cpu), (19, pauses), (20, bound), (20, cpu), (20, OtherExits), (28, KILLED)],
            paused,
        ),
        ("no hook", &[(0, cpu), (9, pauses), (10, NO_HOOK), (11, cpu), (15, KILLED)], paused),
        ("a stop that ends it", &[(0, cpu), (9, pauses), (10, STOP), (11, cpu), (11, KILLED)], paused),
        ("a pause before the signal", &[(0, cpu), (15, pauses), (17, cpu), (20, bound), (20, KILLED)], Cut(TIMED_OUT)),
        (
            "a pause in a job that it was asked to finish",
            &[(0, cpu), (10, STOP), (15, pauses), (17, cpu), (20, bound), (20, KILLED)],
            Cut(TIMED_OUT),
        ),
    ];
    for (name, steps, expected) in cases {
        assert_eq!(verdict_of(Coverage::CpuOnly, steps), *expected, "{name}");
    }
}

#[test]
fn work_that_outlives_a_container_was_not_that_containers() {
    let after_exit = |amount| {
        verdict(&[
            (0, Sees(Source::Process, 2)),
            (11, Exits(Some(1))),
            (11, Sees(Source::Process, amount)),
            (30, NONE),
            (30, Idle),
        ])
    };
    assert_eq!([after_exit(2), after_exit(1)], [Clean, Cut(Cause::Died)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_worker_that_is_killed_in_mid_job_is_never_clean(
        first in prop::sample::select(vec![Deleted, NO_HOOK, Signal(Cause::OwnPreStop), STOP, AskedToFinish]),
        source in prop::sample::select(Source::ALL[..8].to_vec()),
        last in prop::sample::select(vec![JOB, Fails, Signal(TIMED_OUT), WorkerExits]),
        (before, after) in (0..20u64, 0..20u64),
        code in prop::option::of(128..160),
    ) {
        prop_assert_ne!(verdict(&[(0, Sees(source, 1)), (10, first), (10 + before, last), (10 + before + after, Exits(code))]), Clean);
    }

    #[test]
    fn a_pod_that_nothing_counts_is_never_clean_by_its_readings(
        steps in prop::collection::vec(
            prop::sample::select(vec![NONE, Sees(Source::Cpu, 1), Sees(Source::Calls, 1), Fails, Idle, STOP, NO_HOOK, WorkerExits]),
            1..12,
        ),
        code in prop::option::of(0..160),
    ) {
        let steps: Vec<_> = (0..).step_by(3).zip(steps).chain([(50, Exits(code))]).collect();
        prop_assert_ne!(verdict_of(Coverage::Hinted, &steps), Clean);
    }
}
