//! Which pods the index knows, and what it makes of their readings.

use super::fake_node::{FakeNode, GAUGE, container_id, hooked, running, unhooked};
use idlefirst_core::objects::keys;
use idlefirst_core::work::{Reading, State};
use serde_json::json;
use std::time::Duration;

fn names(node: &FakeNode) -> Vec<&str> {
    node.index.entries().map(|entry| entry.pod.metadata.name.as_str()).collect()
}

#[test]
fn a_pod_is_busy_while_its_cgroup_counts_up_and_idle_after() {
    let mut node = FakeNode::start(&[]);
    node.add(hooked("p", &[]));
    node.run(5);
    assert_eq!(node.status("p").state, State::Idle);
    for tick in 1..=20 {
        node.set_cpu_time("p", Duration::from_millis(tick * 250));
        node.tick();
    }
    assert_eq!((node.status("p").state, node.status("p").reason.as_str()), (State::Busy, "cpu: 1000m"));
    node.run(5);
    assert_eq!(node.status("p").state, State::Idle);
}

#[test]
fn an_idle_pod_is_published_as_busy_in_whichever_tick_its_cpu_use_rises() {
    for ticks_into_the_second in 0..4 {
        let mut node = FakeNode::start(&[]);
        node.add(hooked("p", &[]));
        node.run(30);
        (0..ticks_into_the_second).for_each(|_| node.tick());
        assert_eq!(node.published("p").0, "idle");
        node.set_cpu_time("p", Duration::from_secs(1));
        node.tick();
        assert_eq!(node.published("p").0, "busy", "{ticks_into_the_second} ticks into the second");
    }
}

/// As with a runtime whose layout the agent does not know.
#[test]
fn a_missing_cgroup_makes_only_its_own_pod_unknown_until_it_appears() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.add_without_cgroup(hooked("uncounted", &[]));
    node.run(20);
    assert_eq!((node.published("uncounted").0, node.published("p")), ("unknown", ("busy", true)));
    assert!(node.status("uncounted").reason.contains("cgroup") && node.cost("uncounted") >= 0);
    assert_eq!(node.events("uncounted"), ["WorkUnknown"]);

    // As gVisor makes it.
    node.set_cpu_time("uncounted", Duration::ZERO);
    node.run(30);
    assert!(node.published("uncounted").0 == "unknown" && node.status("uncounted").reason.contains("gVisor"));

    node.set_cpu_time("uncounted", Duration::from_micros(1));
    node.run(15);
    assert_eq!(node.published("uncounted"), ("idle", false));
}

#[test]
fn a_source_that_keeps_failing_is_reported_once_and_counted() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    node.set_reading("p", Reading::failed("no answer"));
    node.run(30);
    assert_eq!((node.status("p").state, node.events("p")), (State::Unknown, vec!["WorkUnknown"]));
    assert_eq!(node.metric(r#"source_errors_total{source="gauge"}"#), 120.0);
}

#[test]
fn a_wrong_setting_is_reported_and_takes_effect_once_fixed() {
    let mut node = FakeNode::start(&[]);
    node.add(hooked("p", &[("cpu", "5O")]));
    node.run(20);
    assert_eq!((node.published("p").0, node.events("p")), ("unknown", vec!["InvalidPolicy"]));
    node.patch("p", json!({"metadata": {"annotations": {"idlefirst.io/cpu": "50m"}}}));
    node.run(10);
    assert_eq!(node.published("p").0, "idle");
}

#[test]
fn a_pod_without_the_label_is_known_but_never_measured_or_written() {
    let (mut node, mut pod) = (FakeNode::start(&[]), unhooked("p", &[GAUGE]));
    pod["metadata"]["labels"] = json!({});
    node.add(pod);
    node.set_count("p", 1.0);
    node.run(5);
    assert!(node.with("p", |entry, context| entry.status(context)).is_none());
    assert_eq!((names(&node), node.writes.len()), (vec!["p"], 0));
}

#[test]
fn a_new_list_drops_the_pods_that_went_while_the_watch_was_down() {
    let mut node = FakeNode::start(&[]);
    node.add(unhooked("stays", &[]));
    node.add(unhooked("went", &[]));
    node.remove_unseen("went");
    node.list();
    assert_eq!(names(&node), ["stays"]);
}

#[test]
fn an_older_copy_from_the_watch_does_not_replace_a_newer_one() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    let older = node.store("p", json!({"metadata": {"labels": {keys::MODE: null}}}));
    let answered = node.store("p", json!({"metadata": {"labels": {keys::MODE: "job"}}}));
    node.with("p", |entry, context| entry.update(answered, context));
    node.index.apply(older, node.now);
    assert_eq!(node.status("p").state, State::Idle);
}

#[test]
fn a_restarted_container_is_measured_in_its_new_cgroup() {
    let mut node = FakeNode::start(&[]);
    node.add(hooked("p", &[]));
    node.set_cpu_time("next", Duration::from_micros(1));
    node.run(5);
    node.patch("p", json!({"status": {"containerStatuses": [running(&container_id("next"))]}}));
    for tick in 1..=20 {
        node.set_cpu_time("next", Duration::from_millis(tick * 250));
        node.tick();
    }
    assert_eq!(node.published("p"), ("busy", true));
}

#[test]
fn the_node_counts_as_held_from_the_first_job_to_the_end_of_the_last() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    let since = node.index.held_since().unwrap();
    node.add(hooked("later", &[GAUGE]));
    node.set_count("later", 1.0);
    node.run(5);
    node.set_count("p", 0.0);
    node.run(5);
    assert_eq!((node.published("p").1, node.index.held_since()), (false, Some(since)));
    node.set_count("later", 0.0);
    node.run(5);
    assert_eq!(node.index.held_since(), None);
    assert!((13.0..15.0).contains(&node.metric("node_held_seconds_total")));
}

#[test]
fn a_gauges_connection_is_kept_only_to_an_idle_pod_that_stays_and_has_no_other_source() {
    let allows = |node: &mut FakeNode| node.with("p", |entry, _| entry.allows_keep_alive());
    assert!(allows(&mut FakeNode::with_worker(&[], 0.0)));
    let changes: [fn(&mut FakeNode); 4] = [
        |node| node.set_count("p", 1.0),
        |node| node.delete("p"),
        |node| drop(node.hook_calls("p", 0)),
        |node| node.patch("p", json!({"metadata": {"annotations": {"idlefirst.io/connections": "8080"}}})),
    ];
    for change in changes {
        let mut node = FakeNode::with_worker(&[], 0.0);
        change(&mut node);
        node.run(2);
        assert!(!allows(&mut node));
    }
}
