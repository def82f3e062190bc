use super::*;
use crate::objects::keys;
use crate::policy::Shape;
use proptest::prelude::*;

const GAUGE: (&str, &str) = ("gauge", ":9090/jobs");
const HOLDS: (&str, &str) = ("holds", "true");
const TSTP: (&str, &str) = ("stop", "signal:TSTP");
const TERM: (&str, &str) = ("stop", "signal:TERM");

fn at(seconds: u64) -> Moment {
    Moment::from_millis(seconds * 1000)
}

fn working(source: Source) -> Activity {
    Activity::Working { source, amount: 1.0 }
}

fn unknown() -> Activity {
    Activity::Unknown { reason: "no answer".into() }
}

/// A drain whose gate closed at 0 s, with the default `idle-after` of 10 s.
struct Drain {
    policy: Policy,
    completion: Completion,
    holds: Option<usize>,
    intake: Intake,
    seen_busy: bool,
    awaits_stop: bool,
    leads: bool,
    peer_is_down: bool,
    last_work: Option<Moment>,
}

impl Drain {
    fn new(settings: &[(&str, &str)], intake: Intake) -> Self {
        let labels = [(keys::MODE.to_owned(), "job".to_owned())].into();
        let annotations = settings.iter().map(|(k, v)| (format!("{}{k}", keys::SETTING_PREFIX), (*v).into())).collect();
        let policy = Policy::resolve(&labels, &annotations, &Shape::default()).unwrap();
        let completion = Completion::new(at(0), false, at(0));
        Self {
            policy,
            completion,
            holds: Some(0),
            intake,
            seen_busy: false,
            awaits_stop: false,
            leads: true,
            peer_is_down: false,
            last_work: None,
        }
    }

    fn stopped(settings: &[(&str, &str)]) -> Self {
        Self::new(settings, Intake::Stopped { at: at(0), worker_gone: false })
    }

    fn with_sample_of(&mut self, sampled: u64, now: u64, activity: Activity) -> Result<Outcome, WaitReason> {
        let sample = Sample {
            asked_at: at(sampled),
            answered_at: at(sampled),
            activity,
            awaits_stop: self.awaits_stop,
            last_work: self.last_work,
        };
        let facts = Facts {
            holds: self.holds,
            sample: Some(&sample),
            intake: self.intake,
            seen_busy: self.seen_busy,
            leads: self.leads,
            peer_is_down: self.peer_is_down,
        };
        self.completion.observe(&facts, &self.policy, at(now))
    }

    fn see(&mut self, now: u64, activity: Activity) -> Result<Outcome, WaitReason> {
        self.with_sample_of(now, now, activity)
    }
}

#[test]
fn with_no_stop_a_count_of_zero_releases_at_once() {
    let mut drain = Drain::new(&[GAUGE], Intake::Open);
    assert_eq!(drain.see(1, working(Source::Gauge)), Err(WaitReason::Activity(working(Source::Gauge))));
    assert_eq!(drain.see(2, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn cpu_needs_idle_after_and_its_window_counts_as_quiet() {
    let mut drain = Drain::new(&[], Intake::Open);
    assert_eq!(drain.see(9, Activity::Quiet), Err(WaitReason::IdleAfter));
    assert!(drain.see(30, working(Source::Cpu)).is_err());
    assert_eq!(drain.see(31, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn after_a_stop_the_quiet_counts_from_the_stop_and_from_the_last_work() {
    let mut drain = Drain::new(&[GAUGE, TSTP], Intake::Stopping);
    assert_eq!(drain.see(20, Activity::Quiet), Err(WaitReason::Stop));
    drain.intake = Intake::Stopped { at: at(20), worker_gone: false };
    assert_eq!(drain.see(29, Activity::Quiet), Err(WaitReason::IdleAfter));
    assert!(drain.see(30, working(Source::Gauge)).is_err());
    assert_eq!(drain.see(39, Activity::Quiet), Err(WaitReason::IdleAfter));
    assert_eq!(drain.see(40, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn short_jobs_between_quiet_samples_restart_the_quiet() {
    let mut drain = Drain { last_work: Some(at(19)), ..Drain::stopped(&[GAUGE, TSTP]) };
    assert_eq!(drain.see(20, Activity::Quiet), Err(WaitReason::IdleAfter));
    assert_eq!(drain.see(29, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn a_title_from_before_the_stop_is_not_trusted() {
    let mut drain = Drain::stopped(&[("preset", "sidekiq")]);
    drain.awaits_stop = true;
    assert_eq!(drain.see(50, Activity::Quiet), Err(WaitReason::StoppedTitle));
    drain.awaits_stop = false;
    assert_eq!(drain.see(51, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn a_stopped_worker_with_no_work_is_not_waited_for_unless_only_cpu_says_so() {
    let mut drain = Drain::stopped(&[GAUGE, TERM]);
    assert_eq!(drain.see(50, working(Source::Gauge)), Err(WaitReason::WorkerExit));
    assert_eq!(drain.see(59, Activity::Quiet), Err(WaitReason::WorkerExit));
    assert_eq!(drain.see(60, Activity::Quiet), Ok(Outcome::Idle));
    assert_eq!(Drain::stopped(&[TERM]).see(900, Activity::Quiet), Err(WaitReason::WorkerExit));
}

#[test]
fn a_dead_workers_gauge_keeps_no_other_container() {
    let mut drain = Drain { seen_busy: true, ..Drain::new(&[GAUGE], Intake::Open) };
    assert!(drain.see(900, unknown()).is_err());
    drain.peer_is_down = true;
    assert_eq!(drain.see(901, unknown()), Ok(Outcome::Idle));
}

#[test]
fn a_wrong_setting_neither_hides_work_nor_keeps_a_pod_whose_work_is_over() {
    let mut drain = Drain { seen_busy: true, ..Drain::new(&[HOLDS, ("idle-aftr", "5s")], Intake::Open) };
    drain.holds = Some(1);
    assert!(drain.see(900, Activity::Quiet).is_err());
    drain.holds = Some(0);
    assert_eq!(drain.see(901, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn an_exit_stop_waits_for_a_worker_that_has_closed_its_gauge() {
    let mut drain = Drain::stopped(&[GAUGE, TERM]);
    assert_eq!(drain.see(900, unknown()), Err(WaitReason::WorkerExit));
    drain.intake = Intake::Stopped { at: at(0), worker_gone: true };
    assert_eq!(drain.see(901, working(Source::Gauge)), Ok(Outcome::Exited));
}

#[test]
fn a_second_container_finishes_its_own_work_after_the_stopped_worker_has_gone() {
    let gone = Intake::Stopped { at: at(0), worker_gone: true };
    let mut drain = Drain { leads: false, ..Drain::new(&[GAUGE, TERM], gone) };
    assert!(drain.see(1, Activity::Measuring).is_err());
    assert!(drain.see(900, working(Source::Process)).is_err());
    assert_eq!(drain.see(901, Activity::Quiet), Ok(Outcome::Exited));
    assert_eq!(drain.see(902, unknown()), Ok(Outcome::Exited), "a gauge goes with its worker");
}

#[test]
fn a_stop_that_does_not_work_leaves_a_wait_for_idleness() {
    let mut drain = Drain::new(&[GAUGE, TERM], Intake::Retrying);
    assert_eq!(drain.see(9, Activity::Quiet), Err(WaitReason::IdleAfter));
    assert!(drain.see(20, working(Source::Gauge)).is_err());
    assert_eq!(drain.see(21, Activity::Quiet), Ok(Outcome::Idle));
}

#[test]
fn the_last_hold_releases_with_no_sample_unless_something_else_is_measured() {
    for (settings, expected) in
        [(&[HOLDS][..], Ok(Outcome::Idle)), (&[HOLDS, GAUGE], Err(WaitReason::Activity(Activity::Measuring)))]
    {
        let mut drain = Drain { holds: Some(1), ..Drain::new(settings, Intake::Open) };
        assert_eq!(drain.see(5, Activity::Quiet), Err(WaitReason::Activity(working(Source::Holds))));
        drain.holds = Some(0);
        assert_eq!(drain.with_sample_of(4, 5, Activity::Quiet), expected);
    }
}

#[test]
fn a_stale_sample_releases_nothing() {
    assert!(Drain::new(&[GAUGE], Intake::Open).with_sample_of(1, 4, Activity::Quiet).is_err());
}

#[test]
fn unknown_is_bounded_only_if_the_pod_was_never_seen_busy() {
    for (settings, holds, activity, bound) in [
        (&[GAUGE], Some(0), unknown(), 13),
        (&[GAUGE], Some(0), Activity::Measuring, 15),
        (&[HOLDS], None, Activity::Quiet, 13),
    ] {
        let mut drain = Drain { holds, ..Drain::new(settings, Intake::Open) };
        assert!(drain.see(bound - 1, activity.clone()).is_err(), "{settings:?}");
        assert_eq!(drain.see(bound, activity.clone()), Ok(Outcome::NeverKnown), "{settings:?}");
        drain.seen_busy = true;
        assert!(drain.see(9000, activity).is_err(), "{settings:?}");
    }
}

#[test]
fn a_hook_that_runs_again_after_a_release_waits_for_work_but_not_for_a_closed_gauge() {
    let completion = Completion::new(at(0), true, at(5));
    let mut drain = Drain { completion, seen_busy: true, ..Drain::new(&[GAUGE], Intake::Open) };
    assert!(drain.see(5, working(Source::Gauge)).is_err());
    assert_eq!(drain.see(6, unknown()), Ok(Outcome::Idle));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn nothing_releases_a_hold_or_work_that_is_seen(
        settings in prop::sample::subsequence(vec![GAUGE, HOLDS, TSTP, ("cpu", "50m")], 0..=4),
        steps in prop::collection::vec((0..40u64, 0..2usize, 0..4usize, 0..4usize), 1..20),
    ) {
        let (mut drain, mut now) = (Drain::new(&settings, Intake::Open), 0);
        for (wait, holds, activity, intake) in steps {
            now += wait;
            drain.holds = Some(holds);
            let stopped = Intake::Stopped { at: at(now), worker_gone: false };
            drain.intake = [Intake::Open, Intake::Stopping, Intake::Retrying, stopped][intake];
            let busy = holds > 0 || (activity < 2 && needs_samples(&drain.policy));
            let activity = [working(Source::Gauge), working(Source::Cpu), unknown(), Activity::Quiet][activity].clone();
            let standing = drain.see(now, activity);
            prop_assert!(!busy || standing.is_err());
        }
    }
}
