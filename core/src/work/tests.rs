use super::*;
use crate::policy::{Policy, Source};
use crate::testing::{at, policy, seeded};
use proptest::prelude::*;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(250);

fn gauge() -> Policy {
    policy("job", &[("gauge", ":1/#jobs")])
}

/// One reading a second: a digit is a count, `?` a failure and `.` no answer yet. Gives each state's first letter.
fn play(policy: &Policy, script: &str) -> String {
    let mut tracker = Tracker::new(at(0));
    let step = |(second, sign): (usize, char)| {
        let mut readings = Readings::pending(policy);
        match sign.to_digit(10) {
            Some(count) => readings.set(Source::Gauge, Reading::Count(count.into())),
            None if sign == '?' => readings.set(Source::Gauge, Reading::Failed("refused".into())),
            None => {}
        }
        tracker.observe(readings.activity(policy), policy, at(second as u64));
        &tracker.verdict().state.name()[..1]
    };
    script.chars().enumerate().map(step).collect()
}

/// The changes of state, in seconds, of a pod that uses `cores(second)`.
fn cpu_changes(policy: &Policy, seconds: u64, cores: impl Fn(f64) -> f64) -> Vec<(f64, State)> {
    let (mut tracker, mut window, mut changes) = (Tracker::new(at(0)), CpuWindow::default(), Vec::new());
    for tick in 0..seconds as u32 * 4 {
        let (now, second) = (at(0) + TICK * tick, f64::from(tick) / 4.0);
        let used = TICK.mul_f64(cores(second - 0.25));
        let cpu = Some(window.record(now, used, policy.cpu_window(), policy.cpu.unwrap()));
        tracker.observe(Readings::from_iter(cpu.map(|cpu| (Source::Cpu, cpu))).activity(policy), policy, now);
        if tracker.is_settled() && changes.last().is_none_or(|(_, state)| *state != tracker.verdict().state) {
            changes.push((second, tracker.verdict().state));
        }
    }
    changes
}

#[test]
fn busy_is_at_once_and_idle_needs_an_unbroken_quiet_spell() {
    let policy = policy("job", &[("gauge", ":1/#jobs"), ("idle-after", "3s")]);
    for (script, states) in [
        ("0010000", "iibbbii"),
        ("1001000", "bbbbbbi"),
        ("..0.1", "uuiub"),
        ("0?0", "iui"),
        ("1??000", "buuuui"),
        ("100?000", "bbbuuui"),
    ] {
        assert_eq!(play(&policy, script), states, "{script}");
    }
}

#[test]
fn a_title_that_lags_keeps_the_pod_busy_but_does_not_put_off_its_rest() {
    let idle_from = |setting, title_falls_at| {
        let (policy, mut tracker) = (policy("job", &[setting]), Tracker::new(at(0)));
        (0..60).find(|second| {
            let counts = [(Source::Logs, *second <= 20), (Source::Process, *second < title_falls_at)];
            let readings = Readings::from_iter(counts.map(|(source, works)| (source, Reading::Count(works.into()))));
            tracker.observe(readings.activity(&policy), &policy, at(*second));
            tracker.verdict().state == State::Idle
        })
    };
    assert_eq!(idle_from(("preset", "sidekiq"), 26), Some(30));
    assert_eq!(idle_from(("preset", "sidekiq"), 41), Some(45), "a job that logs nothing");
    assert_eq!(idle_from(("process", "ffmpeg"), 26), Some(35));
}

#[test]
fn a_source_that_never_answers_turns_a_busy_pod_unknown_and_not_idle() {
    assert_eq!(play(&gauge(), &format!("1{}", ".".repeat(17))), format!("{}uu", "b".repeat(16)));
}

#[test]
fn work_on_any_source_outweighs_a_failure_which_outweighs_quiet() {
    let policy = policy("job", &[("gauge", ":1/#jobs"), ("cpu", "100m")]);
    let activity = |gauge, cpu| Readings::from_iter([(Source::Gauge, gauge), (Source::Cpu, cpu)]).activity(&policy);
    let (failed, unknown) = (Reading::Failed("refused".into()), Activity::Unknown { reason: "gauge: refused".into() });
    assert_eq!(activity(failed.clone(), Reading::Count(0.2)), Activity::Working { source: Source::Cpu, amount: 0.2 });
    assert_eq!(activity(failed.clone(), Reading::Count(0.1)), unknown);
    assert_eq!(activity(failed, Reading::Pending), unknown);
    assert_eq!(activity(Reading::Count(0.0), Reading::Pending), Activity::Measuring);
    for not_a_count in [f64::NAN, -1.0] {
        assert!(matches!(activity(Reading::Count(not_a_count), Reading::Count(0.0)), Activity::Unknown { .. }));
    }
}

#[test]
fn a_wrong_policy_or_one_that_measures_nothing_is_unknown() {
    for settings in [[("cpu", "5O")], [("cpu", "off")]] {
        assert_eq!(play(&policy("job", &settings), "00"), "uu", "{settings:?}");
    }
}

#[test]
fn a_full_core_shows_within_a_second_and_the_window_counts_as_quiet_time() {
    let job = |second| if (20.0..30.0).contains(&second) { 1.0 } else { 0.0 };
    assert_eq!(
        cpu_changes(&policy("job", &[]), 99, job),
        [(10.0, State::Idle), (20.75, State::Busy), (39.5, State::Idle)]
    );
    assert_eq!(cpu_changes(&policy("job", &[("idle-after", "30s")]), 99, job)[2], (59.25, State::Idle));
}

#[test]
fn a_probe_that_spins_for_200_ms_every_10_s_is_not_work() {
    let probe = |second: f64| if second % 10.0 == 0.0 { 0.8 } else { 0.0 };
    assert_eq!(cpu_changes(&policy("job", &[]), 99, probe), [(10.0, State::Idle)]);
}

#[test]
fn a_pod_with_no_running_container_is_idle_at_once() {
    let mut tracker = Tracker::new(at(0));
    tracker.observe(Activity::Working { source: Source::Gauge, amount: 1.0 }, &gauge(), at(0));
    tracker.observe(Activity::Stopped, &gauge(), at(1));
    assert_eq!(tracker.verdict().state, State::Idle);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn idle_means_a_zero_now_and_no_work_for_idle_after(script in "[0000000000001?.]{0,60}") {
        for (second, _) in play(&gauge(), &script).match_indices('i') {
            prop_assert_eq!(&script[second..=second], "0");
            prop_assert!(!script[second.saturating_sub(9)..second].contains('1'));
        }
    }
}
