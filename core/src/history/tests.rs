use super::day::MOST_BYTES;
use super::slots::{self, Place, Stored};
use super::*;
use crate::objects::time::Moment;
use crate::testing::{at, seeded, strings};
use crate::work::Coverage;
use proptest::prelude::*;
use std::collections::{BTreeMap, BTreeSet};

const DAY: u64 = 24 * 3600;

fn worker() -> WorkloadKey {
    WorkloadKey::new("jobs", "Deployment", "worker")
}

fn deleted() -> PodNews {
    PodNews { workload: worker(), deleted_while_busy: true, result: None }
}

fn cut() -> PodNews {
    PodNews { result: Some(Counts { cut: 1, ..Counts::default() }), ..deleted() }
}

fn agent(name: &str) -> Unsaved {
    Unsaved::new(name.into(), at(0))
}

/// The text of each ConfigMap.
#[derive(Default)]
struct Cluster(BTreeMap<String, String>);

impl Cluster {
    fn stored(&self, name: &str) -> Stored {
        self.0.get(name).map(|text| Day::parse(text)).transpose()
    }

    /// Whether the batch is stored now.
    fn write(&mut self, batch: &Batch) -> bool {
        let names = slots::names(Date::of(batch.since));
        match slots::place(batch, names.each_ref().map(|name| self.stored(name))) {
            Place::Write(slot, day) => drop(self.0.insert(names[slot].clone(), day.into_text())),
            Place::Taken => {}
            Place::Nowhere => return false,
        }
        true
    }

    fn save(&mut self, agent: &mut Unsaved, now: Moment) {
        for batch in agent.seal(now) {
            if self.write(&batch) {
                agent.note_stored(&batch);
            }
        }
        agent.note_round(Round::Written, now, 0.5);
    }

    fn sum(&self, agents: &[&Unsaved], from: Moment, ending: &[&str]) -> Counts {
        let mut history = History::new(Date::of(from), self.0.values().filter_map(|text| Day::parse(text).ok()));
        agents.iter().flat_map(|agent| agent.batches()).for_each(|batch| history.add(batch));
        let mut total = Counts::default();
        let ending: BTreeSet<_> = ending.iter().map(ToString::to_string).collect();
        history.sum(&ending).values().for_each(|counts| total.add(counts));
        total
    }
}

#[test]
fn the_first_format_stays_readable_and_is_written_as_it_was_read() {
    let manual = include_str!("../../../docs/report.md");
    let text = manual.split_once("```json\n").unwrap().1.split_once("```").unwrap().0;
    let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let day = Day::parse(text).unwrap();
    assert_eq!(value(&day.clone().into_text()), value(text));
    let counts = &History::new(day.date(), [day]).sum(&BTreeSet::new())[&worker()];
    assert_eq!((counts.coverage, counts.saved, counts.cut, counts.unverified), (Some(Coverage::Counted), 6, 2, 2));
}

#[test]
fn what_cannot_be_read_is_told_apart() {
    let later = r#"{"v":2,"since":"2027-01-01T00:00:00Z","workloads":{},"ended":[],"writers":[]}"#;
    for (text, why) in [
        (later, Unreadable::Later(2)),
        (r#"{"v":7,"rows":"new"}"#, Unreadable::Later(7)),
        (&later.replace(":2,", ":0,"), Unreadable::Damaged),
        (&later.replace(":2,", ":1,").replace("{}", r#"{"a/b/c":{"cut":-1}}"#), Unreadable::Damaged),
        (r#"{"v":1}"#, Unreadable::Damaged),
        (&later[..40], Unreadable::Damaged),
        ("", Unreadable::Damaged),
    ] {
        assert_eq!(slots::read(&strings(&[(slots::DATA_KEY, text)])), Err(why), "{text}");
    }
    assert_eq!(slots::read(&strings(&[("other", "x")])), Err(Unreadable::Damaged));
    assert_eq!(slots::read(&strings(&[])), Ok(None));
}

#[test]
fn what_cannot_be_read_is_left_and_counting_goes_on() {
    let (mut cluster, mut agent, [usual, spare]) = (Cluster::default(), agent("a"), slots::names(Date::of(at(0))));
    cluster.0.insert(usual.clone(), "{".into());
    agent.note_pod("1".into(), cut(), at(0), at(0));
    cluster.save(&mut agent, at(2));
    assert_eq!((cluster.0[&usual].as_str(), cluster.sum(&[], at(0), &[]).cut), ("{", 1));

    cluster.0.insert(spare.clone(), r#"{"v":2}"#.into());
    for id in ["2", "3"] {
        agent.note_pod(id.into(), cut(), at(3), at(3));
        cluster.save(&mut agent, at(5));
    }
    assert_eq!((cluster.0[&spare].as_str(), cluster.sum(&[&agent], at(0), &[]).cut), (r#"{"v":2}"#, 2));

    cluster.0.remove(&usual);
    while agent.is_due(false, at(600)) {
        cluster.save(&mut agent, at(600));
    }
    assert_eq!(cluster.sum(&[], at(0), &[]).cut, 2);
}

#[test]
fn thirty_days_are_kept_in_names_that_come_round_again() {
    let (mut cluster, mut agent) = (Cluster::default(), agent("a"));
    for day in 0..100 {
        agent.note_pod(day.to_string(), cut(), at(day * DAY), at(day * DAY));
        cluster.save(&mut agent, at(day * DAY));
    }
    assert!(cluster.0.len() == 32 && cluster.0.keys().all(|name| slots::is_name(name)));
    let cut_since = |from| cluster.sum(&[], from, &[]).cut;
    assert_eq!([at(99 * DAY) - KEPT, at(92 * DAY), at(99 * DAY)].map(cut_since), [31, 8, 1]);
}

#[test]
fn a_pod_whose_end_nobody_saw_is_unverified() {
    let (mut cluster, mut first, mut second) = (Cluster::default(), agent("a"), agent("b"));
    for id in ["drains", "lost", "ends"] {
        first.note_pod(id.into(), deleted(), at(0), at(0));
    }
    cluster.save(&mut first, at(2));
    second.note_pod("ends".into(), cut(), at(0), at(DAY));
    let sum = cluster.sum(&[&second], at(0), &["drains"]);
    assert_eq!((sum.deleted_while_busy, sum.cut, sum.unverified), (3, 1, 1));
}

#[test]
fn a_day_that_is_too_large_loses_names_of_jobs_first_and_no_count() {
    let (mut day, one) = (Day::new(at(0)), Counts { cut: 1, held_ms: 86_400_000, ..Counts::default() });
    let named = |kind, count| (0..count).map(move |n| WorkloadKey::new("jobs", kind, &format!("{n:060}")));
    day.workloads.extend(named("Deployment", 1000).chain(named("Job", 9000)).map(|key| (key, one.clone())));
    let text = day.clone().into_text();
    let kept = Day::parse(&text).unwrap().workloads;
    assert!(text.len() <= MOST_BYTES && named("Deployment", 1000).all(|key| kept.contains_key(&key)));
    assert_eq!(kept.values().map(|counts| counts.cut).sum::<u64>(), 10_000);

    day.workloads = (0..9000).map(|n| (WorkloadKey::new(&format!("{n:063}"), "Job", "j"), one.clone())).collect();
    let text = day.into_text();
    assert!(text.len() <= MOST_BYTES);
    assert_eq!(Day::parse(&text).unwrap().workloads.values().map(|counts| counts.cut).sum::<u64>(), 9000);
}

#[test]
fn an_agent_that_cannot_write_keeps_a_bounded_amount_and_every_count() {
    let mut agent = agent("a");
    for n in 0..3000 {
        let workload = WorkloadKey::new("jobs", "Pod", &n.to_string());
        agent.note_pod(n.to_string(), PodNews { workload, ..cut() }, at(0), at(0));
    }
    assert_eq!(agent.batches().map(|batch| batch.pods.len() + batch.workloads.len()).sum::<usize>(), 1001);
    assert_eq!(Cluster::default().sum(&[&agent], at(0), &[]).cut, 3000);
    agent.note_time(&worker(), &Counts::default(), at(32 * DAY));
    assert_eq!(agent.batches().count(), 1);
}

/// The rounds of writes in so many seconds, in each of which `happens`.
fn rounds(seconds: u64, is_leaving: bool, happens: impl Fn(&mut Unsaved, u64)) -> usize {
    let mut agent = agent("a");
    let writes = |second: &u64| {
        happens(&mut agent, *second);
        let is_due = agent.is_due(is_leaving, at(*second));
        if is_due {
            agent.seal(at(*second)).iter().for_each(|batch| agent.note_stored(batch));
            agent.note_round(Round::Written, at(*second), 0.5);
        }
        is_due
    };
    (0..seconds).filter(writes).count()
}

#[test]
fn writes_are_bounded_and_rest_causes_none() {
    let time = |held_ms| Counts { held_ms, permanent_ms: 1000, ..Counts::default() };
    let ends = |agent: &mut Unsaved, second: u64| agent.note_pod(second.to_string(), cut(), at(second), at(second));
    assert_eq!(rounds(DAY, false, |agent, second| agent.note_time(&worker(), &time(0), at(second))), 0);
    assert_eq!(rounds(4 * 3600, false, |agent, second| agent.note_time(&worker(), &time(1000), at(second))), 3);
    assert_eq!(rounds(3600, false, ends), 10 + 59);
    assert_eq!(rounds(30, true, ends), 30);
    let among_600 = |agent: &mut Unsaved, second| {
        agent.note_writers(600);
        ends(agent, second);
    };
    assert_eq!(rounds(3600, false, among_600), 10 + 5);
}

#[derive(Clone, Debug)]
enum Step {
    Delete,
    End,
    Save,
    /// The write goes through or not, and its answer is lost.
    SaveUnanswered(bool),
    /// The new agent tells again of each pod that the old one has told of.
    Restart,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        Just(Step::Delete),
        Just(Step::End),
        Just(Step::Save),
        any::<bool>().prop_map(Step::SaveUnanswered),
        Just(Step::Restart),
        (0..DAY / 2).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_end_counts_once_whatever_is_lost_or_repeated(steps in prop::collection::vec((0..3usize, step()), 0..40)) {
        let (mut cluster, mut agents, mut now) = (Cluster::default(), ["a", "b", "c"].map(agent), at(0));
        // Each pod's node, its ID, the time of its deletion, and whether it has ended.
        let mut pods: Vec<(usize, String, Moment, bool)> = Vec::new();
        for (number, (node, step)) in steps.into_iter().enumerate() {
            let agent = &mut agents[node];
            match step {
                Step::Delete => {
                    pods.push((node, number.to_string(), now, false));
                    agent.note_pod(number.to_string(), deleted(), now, now);
                }
                Step::End => {
                    if let Some((_, id, at, has_ended)) = pods.iter_mut().find(|pod| pod.0 == node && !pod.3) {
                        *has_ended = true;
                        agent.note_pod(id.clone(), cut(), *at, now);
                    }
                }
                Step::Save => cluster.save(agent, now),
                Step::SaveUnanswered(true) => agent.seal(now).iter().for_each(|batch| assert!(cluster.write(batch))),
                Step::SaveUnanswered(false) => drop(agent.seal(now)),
                Step::Restart => {
                    *agent = Unsaved::new(number.to_string(), now);
                    for (_, id, at, has_ended) in pods.iter().filter(|pod| pod.0 == node) {
                        agent.note_pod(id.clone(), if *has_ended { cut() } else { deleted() }, *at, now);
                    }
                }
                Step::Wait(seconds) => now = now + std::time::Duration::from_secs(seconds),
            }
            let ending: Vec<_> = pods.iter().filter(|pod| !pod.3).map(|pod| pod.1.as_str()).collect();
            let sum = cluster.sum(&agents.each_ref(), at(0), &ending);
            let (all, ended) = (pods.len() as u64, (pods.len() - ending.len()) as u64);
            prop_assert_eq!((sum.deleted_while_busy, sum.cut, sum.unverified), (all, ended, 0));
        }
    }

    #[test]
    fn time_counts_once_however_often_its_batch_is_sent(answered in prop::collection::vec(any::<bool>(), 1..20)) {
        let (mut cluster, mut agent) = (Cluster::default(), agent("a"));
        for (second, is_answered) in (1..).zip(answered) {
            agent.note_time(&worker(), &Counts { held_ms: 1, ..Counts::default() }, at(second));
            for batch in agent.seal(at(second)) {
                if cluster.write(&batch) && is_answered {
                    agent.note_stored(&batch);
                }
            }
            prop_assert_eq!(cluster.sum(&[&agent], at(0), &[]).held_ms, second);
        }
    }
}
