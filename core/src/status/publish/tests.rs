mod consolidation;

use super::*;
use crate::objects::injection::HookSpec;
use crate::policy::Source;
use crate::ranking::node_rank::Fate;
use crate::testing::{at, pod, seeded};
use proptest::prelude::*;
use serde_json::json;

const BUSY: Activity = Activity::Working { source: Source::Holds, amount: 1.0 };
const QUIET: Activity = Activity::Quiet;
const RANK: NodeRank = NodeRank { fate: Fate::Staying, autoscaled: true, fullness: 1, age: 1, hash: 7 };

fn failing() -> Activity {
    Activity::Unknown { reason: "gauge: refused".into() }
}

/// One pod under an agent, a second at a time.
struct Play {
    pod: Pod,
    tracker: Tracker,
    publisher: Publisher,
    rules: Rules,
    rank: NodeRank,
    disrupted: bool,
    node_is_removed: bool,
    window_is_open: bool,
    job_starts: Option<JobStarts>,
    scales_down: bool,
    in_flight: f64,
    second: u64,
    published: Strings,
    /// The second of each write.
    writes: Vec<u64>,
}

impl Play {
    fn new(mode: &str, settings: &[(&str, &str)]) -> Self {
        Self {
            pod: pod(mode, &[&[("holds", "true"), ("idle-after", "1s"), ("protect-after", "0s")], settings].concat()),
            tracker: Tracker::new(at(0)),
            publisher: Publisher::new(None, at(0)),
            rules: Rules { max_protect_for: Duration::from_secs(3600), legacy_do_not_evict: false },
            rank: RANK,
            disrupted: false,
            node_is_removed: false,
            window_is_open: false,
            job_starts: None,
            scales_down: false,
            in_flight: 1.0,
            second: 0,
            published: Strings::new(),
            writes: Vec::new(),
        }
    }

    fn hooked(mut self) -> Self {
        self.pod.spec.containers[0].hook = Some(Box::new(HookSpec::from_flags(&[])));
        self
    }

    fn run(&mut self, seconds: u64, activity: Activity) -> &mut Self {
        self.run_under(&Policy::of(&self.pod).unwrap(), seconds, activity)
    }

    fn run_under(&mut self, policy: &Policy, seconds: u64, activity: Activity) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            self.tracker.observe(activity.clone(), policy, at(self.second));
            let inputs = Inputs {
                pod: &self.pod,
                policy,
                tracker: &self.tracker,
                in_flight: Some(self.in_flight),
                job_starts: self.job_starts,
                rank: Some(self.rank),
                disrupted: self.disrupted,
                node_is_removed: self.node_is_removed,
                window_is_open: self.window_is_open,
                scales_down: self.scales_down,
                wants_protection: false,
                released: &BTreeMap::new(),
                findings: &Findings::default(),
                rules: self.rules,
            };
            if self.publisher.advance(&inputs, at(self.second)).is_some() {
                let wanted = annotations(self.publisher.detail().unwrap(), policy, self.rules);
                self.writes.extend((wanted != self.published).then_some(self.second));
                self.published = wanted;
            }
        }
        self
    }

    /// A new agent, which knows only the annotation.
    fn restart(&mut self) -> &mut Self {
        let detail: Detail = serde_json::from_str(&self.published[keys::DETAIL]).unwrap();
        self.tracker = detail.resume(at(self.second));
        self.publisher = Publisher::new(Some(detail), at(self.second));
        self
    }

    fn state(&self) -> &str {
        self.published.get(keys::STATE).map_or("", String::as_str)
    }

    fn protection(&self) -> Vec<&str> {
        let set =
            keys::PROTECTION.into_iter().filter(|(key, value)| self.published.get(*key).is_some_and(|v| v == value));
        set.map(|(key, _)| key).collect()
    }

    fn is_protected(&self) -> bool {
        !self.protection().is_empty()
    }
}

#[test]
fn a_job_is_protected_exactly_while_it_is_busy() {
    let mut play = Play::new("job", &[]);
    assert!(!play.run(5, QUIET).is_protected());
    assert_eq!(play.run(1, BUSY).protection(), [keys::DO_NOT_DISRUPT, keys::SAFE_TO_EVICT]);
    assert!(!play.run(1, QUIET).is_protected());
    assert_eq!(play.run(9000, QUIET).writes, [1, 6, 7]);
}

#[test]
fn the_old_key_is_added_on_request() {
    let mut play = Play::new("job", &[]);
    play.rules.legacy_do_not_evict = true;
    assert!(play.run(1, BUSY).protection().contains(&keys::DO_NOT_EVICT));
}

#[test]
fn a_service_and_a_job_with_no_protection_time_never_hold_their_node() {
    assert!(!Play::new("service", &[]).run(5, BUSY).is_protected());
    assert!(!Play::new("job", &[("protect-for", "0s")]).run(5, BUSY).is_protected());
}

#[test]
fn unknown_keeps_protection_but_never_begins_it() {
    let mut play = Play::new("job", &[]);
    assert!(!play.run(20, failing()).is_protected());
    assert!(play.run(1, BUSY).run(60, failing()).is_protected());
    assert_eq!(play.state(), "unknown");
}

#[test]
fn one_failed_read_causes_no_write() {
    assert_eq!(Play::new("job", &[]).run(5, BUSY).run(1, failing()).run(5, BUSY).writes, [1]);
}

#[test]
fn nothing_is_published_until_the_sources_answer_or_15_seconds_pass() {
    assert_eq!(Play::new("job", &[]).run(5, failing()).run(5, QUIET).writes, [6]);
    assert_eq!(Play::new("job", &[]).run(30, failing()).writes, [15]);
    assert_eq!(Play::new("job", &[]).run(30, Activity::Measuring).writes, [16]);
}

#[test]
fn protection_runs_out_at_the_pods_limit_or_the_charts_and_stays_off_until_idle() {
    for (protect_for, lasts) in [("1m", 60), ("9h", 3600)] {
        let mut play = Play::new("job", &[("protect-for", protect_for)]);
        assert!(play.run(lasts, BUSY).is_protected());
        assert!(!play.run(1, BUSY).is_protected());
        assert!(!play.restart().run(30, failing()).run(500, BUSY).is_protected());
        assert!(play.run(9, QUIET).run(1, BUSY).is_protected());
    }
}

#[test]
fn a_long_job_is_rewritten_only_as_its_age_doubles() {
    assert_eq!(Play::new("job", &[]).run(1000, BUSY).writes, [1, 61, 121, 241, 481, 961]);
}

#[test]
fn only_a_pod_that_can_stop_its_intake_hands_over_and_takes_it_back_if_the_taint_lifts() {
    let mut batch = Play::new("job", &[]).hooked();
    batch.pod.metadata.owner_references =
        serde_json::from_value(json!([{"apiVersion": "batch/v1", "kind": "Job", "controller": true}])).unwrap();
    for (mut play, hands_over) in [
        (Play::new("job", &[]).hooked(), true),
        (Play::new("job", &[("holds", "false"), ("stop", "signal:TERM")]).hooked(), true),
        (Play::new("job", &[("holds", "false")]).hooked(), false),
        (Play::new("job", &[]), false),
        (batch, false),
    ] {
        let before = play.run(5, BUSY).published.clone();
        play.disrupted = true;
        assert_eq!(play.run(1, BUSY).is_protected(), !hands_over);
        play.disrupted = false;
        assert_eq!(play.run(1, BUSY).published, before);
    }
}

#[test]
fn a_terminating_pod_stays_protected_and_is_not_reranked() {
    let mut play = Play::new("job", &[]);
    play.run(1, BUSY).pod.metadata.deletion_timestamp = Some(at(9));
    play.rank.fate = Fate::Leaving;
    assert!(play.run(600, BUSY).is_protected());
    assert_eq!(play.writes, [1]);
}

#[test]
fn a_restart_rewrites_nothing_that_is_right() {
    for activity in [BUSY, QUIET, failing()] {
        let mut play = Play::new("job", &[]);
        let writes = play.run(300, activity.clone()).writes.clone();
        assert_eq!(play.restart().run(10, Activity::Measuring).run(100, activity).writes, writes);
    }
}

#[test]
fn work_that_ended_while_no_agent_ran_is_released() {
    assert!(!Play::new("job", &[]).run(9, BUSY).restart().run(2, QUIET).is_protected());
}

#[test]
fn a_calm_spell_ends_the_damping() {
    let mut play = Play::new("job", &[]);
    for _ in 0..20 {
        play.run(3, BUSY).run(20, QUIET);
    }
    assert_eq!(play.state(), "busy");
    assert_eq!(play.run(130, BUSY).run(1, QUIET).state(), "idle");
}

#[test]
fn a_short_job_every_40_seconds_leaves_the_node_free_for_good() {
    let defaults = [("idle-after", "10s"), ("protect-after", "30s")];
    for (mut play, least) in [(Play::new("job", &defaults), 25), (Play::new("job", &defaults).hooked(), 40)] {
        for _ in 0..100 {
            let free =
                (0..40).filter(|second| !play.run(1, if *second < 2 { BUSY } else { QUIET }).is_protected()).count();
            assert!(free >= least, "{free} s of 40, at {} s", play.second);
        }
    }
}

#[test]
fn a_pod_that_can_drain_is_protected_only_while_one_job_is_older_than_protect_after() {
    let mut play = Play::new("job", &[("idle-after", "10s"), ("protect-after", "1m")]).hooked();
    assert!(!play.run(60, BUSY).is_protected());
    assert!(play.run(1, BUSY).restart().run(5, BUSY).is_protected());
    for _ in 0..100 {
        assert!(!play.run(1, QUIET).run(20, BUSY).is_protected());
    }
    assert!(play.run(5, failing()).is_protected(), "the age of its work can no longer be told");
}

#[test]
fn a_pod_that_has_just_finished_costs_as_an_idle_one_from_a_scale_down_until_its_next_job() {
    let cost = |play: &mut Play| play.published[keys::DELETION_COST].parse::<i32>().unwrap();
    let mut play = Play::new("job", &[("idle-after", "10s")]);
    let (idle, busy) = (cost(play.run(1, QUIET)), cost(play.run(5, BUSY)));
    assert_eq!(cost(play.run(2, QUIET)), busy);
    play.scales_down = true;
    assert_eq!(cost(play.run(1, QUIET)), idle);
    play.scales_down = false;
    assert!(play.run(1, QUIET).is_protected());
    assert_eq!([cost(&mut play), cost(play.run(1, BUSY)), cost(play.run(1, QUIET))], [idle, busy, busy]);
}

#[test]
fn a_young_pod_whose_count_is_zero_costs_as_an_idle_one_before_its_cpu_has_been_measured() {
    let cost = |play: &mut Play| play.published[keys::DELETION_COST].parse::<i32>().unwrap();
    let mut play = Play::new("job", &[("idle-after", "10s")]);
    let (idle, busy) = (cost(play.run(1, QUIET)), cost(play.run(2, BUSY)));
    play.scales_down = true;
    assert_eq!(cost(play.run(1, Activity::Measuring)), busy);
    play.in_flight = 0.0;
    assert_eq!(cost(play.run(1, Activity::Measuring)), idle);
}

#[test]
fn work_that_has_just_begun_at_a_scale_down_goes_after_idle_pods_and_before_working_ones() {
    let cost = |play: &mut Play| play.published[keys::DELETION_COST].parse::<i32>().unwrap();
    let mut play = Play::new("job", &[("idle-after", "10s")]);
    let (idle, busy) = (cost(play.run(1, QUIET)), cost(play.run(1, BUSY)));
    play.run(20, QUIET).scales_down = true;
    let begun = cost(play.run(1, BUSY));
    assert!(idle < begun && begun < busy && play.state() == "busy" && play.is_protected(), "{begun}");
    assert_eq!([cost(play.run(1, QUIET)), cost(play.run(1, BUSY)), cost(play.run(1, BUSY))], [idle, begun, busy]);
}

#[test]
fn a_change_of_rank_does_not_hold_back_a_jobs_age() {
    let mut play = Play::new("job", &[]);
    play.run(58, BUSY).rank.fate = Fate::Leaving;
    assert_eq!(play.run(10, BUSY).writes, [1, 59, 61]);
}

#[test]
fn the_reason_is_corrected_once_the_container_runs() {
    let mut play = Play::new("job", &[]);
    assert!(play.run(20, Activity::Stopped).published[keys::DETAIL].contains("no container"));
    assert!(play.run(1, QUIET).published[keys::DETAIL].contains("no work"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn a_flapping_pod_that_holds_its_node_frees_it_in_each_long_rest_at_six_writes_a_minute(
        spells in prop::collection::vec((1..70u64, 1..70u64), 1..6),
    ) {
        let mut play = Play::new("job", &[("idle-after", "10s")]);
        for (busy, quiet) in spells.iter().cycle() {
            prop_assert!(play.run(*busy, BUSY).is_protected());
            prop_assert!(!play.run(*quiet, QUIET).is_protected() || *quiet <= 10 + 25);
            if play.second > 2400 {
                break;
            }
        }
        prop_assert!(play.writes.len() <= 6 * 40, "{} writes in 40 minutes", play.writes.len());
    }

    #[test]
    fn a_flapping_pod_that_holds_no_node_settles_at_two_writes_a_minute_and_is_never_published_idle_while_busy(
        spells in prop::collection::vec((1..70u64, 1..70u64), 1..6),
        failures: bool,
    ) {
        let mut play = Play::new("job", &[("protect-after", "2m")]).hooked();
        play.rules.max_protect_for = Duration::ZERO;
        for (busy, quiet) in spells.iter().cycle() {
            prop_assert_eq!(play.run(1, BUSY).state(), "busy");
            play.run(busy - 1, BUSY).run(*quiet, if failures { failing() } else { QUIET });
            if play.second > 2400 {
                break;
            }
        }
        let settled = play.writes.iter().filter(|second| (600..2400).contains(*second)).count();
        prop_assert!(settled <= 2 * 30, "{settled} writes in 30 minutes");
        prop_assert_eq!(play.run(121, QUIET).state(), "idle");
    }
}
