use super::Verdict::{Clean, Cut, Unverified};
use super::*;
use crate::testing::{at, seeded};
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    Sees(Source, u8),
    Fails,
    Deleted(&'static str),
    Released(Outcome),
    HoldKilled,
    Exits(Option<i32>),
}
use Step::{Deleted, Exits, Fails, HoldKilled, Released, Sees};

type Steps<'a> = &'a [(u64, Step)];

const JOB: Step = Sees(Source::Gauge, 1);
const NONE: Step = Sees(Source::Gauge, 0);

/// Each step has its second. The last reading stands in between, as in the agent.
fn verdict(steps: &[(u64, Step)]) -> Verdict {
    let (mut termination, mut activity, mut code) = (Termination::default(), Activity::Measuring, None);
    termination.note_holds_killed(0, at(0));
    for second in 0..100 {
        let now = at(second);
        for (_, step) in steps.iter().filter(|(own, _)| *own == second) {
            match *step {
                Sees(_, 0) => activity = Activity::Quiet,
                Sees(source, amount) => activity = Activity::Working { source, amount: amount.into() },
                Fails => activity = Activity::Unknown { reason: String::new() },
                Deleted(by) => {
                    let when = |name| (by == name).then_some(now);
                    let term = when("no hook").map(|at| (at, Cause::NoHook));
                    termination.begin(Signals { own_pre_stop: when("preStop"), stop: when("TERM"), term }, now);
                }
                Released(outcome) => termination.note_release(outcome, now),
                HoldKilled => termination.note_holds_killed(1, now),
                Exits(exit_code) => {
                    termination.note_departure(Some("app"), now);
                    (activity, code) = (Activity::Stopped, exit_code);
                }
            }
            termination.observe(&activity, true, now);
        }
        termination.observe(&activity, true, now);
    }
    termination.verdict(false, |_| code, at(100))
}

#[test]
fn each_way_of_ending_has_its_result() {
    let (wait, idle, killed) = (Deleted("wait"), Released(Outcome::Idle), Exits(Some(143)));
    let (cpu, hold, open) = (Sees(Source::Cpu, 1), Sees(Source::Holds, 1), Sees(Source::Connections, 1));
    let cases: &[(&str, Steps, Verdict)] = &[
        ("no work", &[(0, NONE), (10, wait), (10, idle), (11, killed)], Clean),
        ("no work and no hook", &[(0, NONE), (10, Deleted("no hook")), (10, Fails), (20, killed)], Clean),
        ("waited for", &[(0, JOB), (10, wait), (20, NONE), (20, idle), (20, killed)], Clean),
        ("CPU to shut down", &[(0, NONE), (10, wait), (10, idle), (12, cpu), (15, killed)], Clean),
        ("lost by the kubelet", &[(0, JOB), (10, wait), (20, Exits(None)), (20, idle)], Unverified(Doubt::LeftUnseen)),
        ("a task", &[(0, Sees(Source::Job, 1)), (10, Exits(Some(1)))], Clean),
        ("a crash long before", &[(0, JOB), (5, Exits(Some(1))), (10, wait)], Clean),
        ("finished after the stop", &[(0, JOB), (10, Deleted("TERM")), (20, NONE), (22, Exits(Some(0)))], Clean),
        ("a hold given back", &[(0, hold), (10, Deleted("TERM")), (11, NONE), (11, Exits(Some(0)))], Clean),
        ("no hook", &[(0, JOB), (10, Deleted("no hook")), (10, Fails), (10, killed)], Cut(Cause::NoHook)),
        (
            "a glimpse of zero",
            &[(0, JOB), (10, Deleted("no hook")), (10, NONE), (10, Exits(Some(0)))],
            Cut(Cause::NoHook),
        ),
        (
            "a bound",
            &[(0, JOB), (10, wait), (20, Released(Outcome::TimedOut)), (20, killed)],
            Cut(Cause::Bound(Outcome::TimedOut)),
        ),
        ("its own preStop", &[(0, JOB), (10, Deleted("preStop")), (11, killed)], Cut(Cause::OwnPreStop)),
        (
            "its own timeout",
            &[(0, JOB), (10, Deleted("TERM")), (40, Exits(Some(1)))],
            Cut(Cause::AfterStop { exit_code: 1 }),
        ),
        ("out of memory", &[(0, JOB), (10, wait), (30, Exits(Some(137)))], Cut(Cause::Died { exit_code: Some(137) })),
        ("a killed hold", &[(0, hold), (10, wait), (20, HoldKilled), (20, NONE), (20, idle)], Cut(Cause::HoldKilled)),
        (
            "a job after the release",
            &[(0, NONE), (10, wait), (10, idle), (12, JOB), (13, killed)],
            Cut(Cause::Died { exit_code: Some(143) }),
        ),
        ("left on our signal", &[(0, JOB), (10, Deleted("TERM")), (40, Exits(Some(0)))], Unverified(Doubt::LeftUnseen)),
        ("took its time", &[(0, JOB), (10, Deleted("no hook")), (20, Exits(Some(0)))], Unverified(Doubt::LeftUnseen)),
        (
            "cancelled",
            &[(0, JOB), (10, Deleted("TERM")), (11, NONE), (15, Exits(Some(0)))],
            Unverified(Doubt::EndedAtSignal),
        ),
        ("unknown", &[(0, Fails), (10, Deleted("TERM")), (40, Exits(Some(137)))], Unverified(Doubt::Unknown)),
        (
            "keep-alive",
            &[(0, open), (10, wait), (70, Released(Outcome::TimedOut)), (70, killed)],
            Unverified(Doubt::Connections),
        ),
    ];
    for (name, steps, expected) in cases {
        assert_eq!(verdict(steps), *expected, "{name}");
    }
}

#[test]
fn work_that_outlives_a_container_was_not_that_containers() {
    let after_exit = |amount| {
        let start = [(0, Sees(Source::Process, 2)), (10, Deleted("wait")), (11, Exits(Some(1)))];
        verdict(
            &[&start[..], &[(11, Sees(Source::Process, amount)), (30, NONE), (30, Released(Outcome::Idle))]].concat(),
        )
    };
    assert_eq!([after_exit(2), after_exit(1)], [Clean, Cut(Cause::Died { exit_code: Some(1) })]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_worker_that_is_killed_in_mid_job_is_never_clean(
        by in prop::sample::select(vec!["wait", "no hook", "preStop", "TERM"]),
        source in prop::sample::select(Source::MEASURED.to_vec()),
        last in prop::sample::select(vec![JOB, Fails, Released(Outcome::Deadline), Released(Outcome::Exited)]),
        (before, after) in (0..20u64, 0..20u64),
        code in prop::option::of(128..160),
    ) {
        let steps = [(0, Sees(source, 1)), (10, Deleted(by)), (10 + before, last), (10 + before + after, Exits(code))];
        prop_assert_ne!(verdict(&steps), Clean);
    }
}

#[test]
fn a_worker_that_dies_while_its_source_fails_is_not_clean() {
    let mut termination = Termination::default();
    termination.begin(Signals::default(), at(0));
    termination.observe(&Activity::Working { source: Source::Gauge, amount: 1.0 }, false, at(0));
    (1..6).for_each(|second| termination.observe(&Activity::Unknown { reason: String::new() }, false, at(second)));
    termination.note_departure(Some("app"), at(6));
    termination.observe(&Activity::Quiet, false, at(6));
    termination.note_release(Outcome::Idle, at(7));
    assert_eq!(termination.verdict(false, |_| Some(137), at(9)), Verdict::Unverified(Doubt::Unknown));
}

#[test]
fn a_worker_that_leaves_on_the_agents_term_is_clean_only_if_its_work_was_seen_to_end() {
    for (is_seen_to_end, expected) in
        [(true, Verdict::Clean), (false, Verdict::Cut(Cause::Died { exit_code: Some(1) }))]
    {
        let (mut termination, at) = (Termination::default(), |ms| Moment::default() + Duration::from_millis(ms));
        termination.begin(Signals::default(), at(0));
        termination.observe(&Activity::Working { source: Source::Gauge, amount: 1.0 }, false, at(9000));
        if is_seen_to_end {
            termination.observe(&Activity::Quiet, false, at(10_000));
        }
        termination.note_agents_term(at(10_100));
        termination.note_departure(Some("app"), at(10_300));
        assert_eq!(termination.verdict(false, |_| Some(1), at(12_000)), expected);
    }
}
