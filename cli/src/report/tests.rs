use serde_json::{Value, json};

use super::*;
use crate::testing::at;

const DAY: u64 = 24 * 3600;

fn day(number: u64, workloads: Value) -> (String, Strings) {
    let since = at(number * DAY);
    let text = json!({"v": 1, "since": since, "workloads": workloads, "ended": [], "writers": [["a", 1]]});
    let [name, _] = slots::names(Date::of(since));
    (name, [(slots::DATA_KEY.into(), text.to_string())].into())
}

fn report(answers: Value, stored: Option<Vec<(String, Strings)>>, from: u64, namespace: Option<&str>) -> Report {
    Report::of(Inputs {
        answers: &serde_json::from_value(answers).unwrap(),
        nodes: ["a", "b"].map(String::from).into(),
        stored: stored.map(BTreeMap::from_iter),
        from: Date::of(at(from * DAY)),
        namespace,
    })
}

#[test]
fn the_manual_shows_what_is_printed() {
    let before = json!({"jobs/Deployment/worker": {"cut": 6, "cutInDryRun": 6, "lostMs": 2_470_000}});
    let after = json!({
        "jobs/Deployment/worker": {
            "coverage": "counted", "clean": 14, "saved": 9, "drainMs": 3_130_000, "heldMs": 33_120_000, "permanentMs": 259_200_000,
        },
        "jobs/Deployment/mailer": {"coverage": "cpu-only", "unverified": 4, "heldMs": 720_000, "permanentMs": 86_400_000},
        "web/Deployment/api": {"cut": 1},
    });
    let text = report(json!({}), Some(vec![day(0, before), day(1, after)]), 0, Some("jobs")).text();
    assert!(include_str!("../../../docs/report.md").contains(&text), "{text}");
}

#[test]
fn the_days_asked_for_and_what_is_unsaved_count_once() {
    let cuts = |cut| json!({"jobs/Deployment/w": {"cut": cut, "coverage": "cpu-only"}});
    let batch = |number, cut| json!({"writer": "a", "number": number, "since": at(2 * DAY), "workloads": cuts(cut), "pods": {}});
    let answers = json!({"a": {
        "since": at(0),
        "workloads": [{"namespace": "jobs", "kind": "Deployment", "name": "w", "cut": 5000}],
        "recent": {"unsaved": [batch(1, 100), batch(2, 1000)], "running": {"jobs/Deployment/w": "counted"}},
    }});
    let stored = vec![day(0, cuts(1)), day(1, cuts(10)), day(2, cuts(100))];
    let whole = report(answers.clone(), Some(stored), 1, None);
    assert_eq!((whole.workloads[0].cut, whole.workloads[0].coverage), (1110, Some(Coverage::Counted)));
    assert_eq!((whole.since, whole.nodes_not_answering), (Some(Date::of(at(DAY)).start()), ["b".into()].into()));

    let without_history = report(answers, None, 1, None);
    assert_eq!((without_history.workloads[0].cut, without_history.since), (5000, Some(at(0))));
}

#[test]
fn an_agent_that_keeps_no_history_adds_its_counts_to_it() {
    let tally = json!({"namespace": "jobs", "kind": "Deployment", "name": "w", "cut": 2});
    let answers = json!({"a": {"since": at(DAY), "dryRun": true, "workloads": [tally]}});
    let report = report(answers, Some(vec![day(0, json!({"jobs/Deployment/w": {"cut": 1}}))]), 0, None);
    assert_eq!((report.workloads[0].cut, report.workloads[0].cut_in_dry_run, report.since), (3, 2, Some(at(0))));
}

#[test]
fn nothing_seen_never_reads_as_nothing_lost() {
    let text = |workloads| report(json!({}), Some(vec![day(0, workloads)]), 0, None).text();
    let blind = text(json!({
        "a/Deployment/x": {"coverage": "hinted", "unverified": 1},
        "b/Deployment/y": {"coverage": "cpu-only", "unverified": 11},
    }));
    for part in
        ["no pod was seen to lose", "12 pods ended unverified", "deployment/y in b, deployment/x in a", "doctor -A"]
    {
        assert!(blind.contains(part), "{blind}");
    }
    assert!(text(json!({"a/Job/x": {"coverage": "counted"}})).ends_with("no managed pod has been seen to end.\n"));
    assert!(text(json!({})).contains("no managed pod has been seen here"));
}

#[test]
fn a_history_that_was_tampered_with_is_named_or_stays_text() {
    let huge =
        json!({"cut": u64::MAX, "lostMs": u64::MAX, "coverage": "hinted", "awaited": ["1"], "unverified": u64::MAX});
    let strange = json!({"\u{1b}[2J/\u{9b}/x\n": huge, "no parts": huge});
    let stored = vec![day(0, strange.clone()), day(1, strange), day(2, json!("text"))];
    let report = report(json!({}), Some(stored), 0, None);
    assert_eq!(report.history_not_read, [(day(2, Value::Null).0, "is damaged".into())].into());
    let shown = report.text() + &json!(report).to_string();
    assert!(shown.contains(OTHERS) && !shown.contains(['\u{1b}', '\u{9b}']), "{shown}");
}
