//! What is written to pods, and how often.

use super::fake_node::{FakeNode, GAUGE, hooked, unhooked};
use crate::index::Entry;
use idlefirst_core::objects::keys;
use idlefirst_core::protocol::wire::Report;
use idlefirst_core::status::pacing::WriteResult;
use idlefirst_core::work::State;
use serde_json::json;

#[test]
fn a_job_is_protected_and_costs_more_from_its_start_to_its_end() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    let idle_cost = node.cost("p");
    assert_eq!(node.published("p"), ("idle", false));
    node.set_count("p", 1.0);
    node.tick();
    assert!(node.published("p") == ("busy", true) && node.cost("p") > idle_cost);
    node.set_count("p", 0.0);
    node.run(3);
    assert_eq!((node.published("p"), node.writes.len()), (("idle", false), 3));
    node.run(3600);
    assert_eq!(node.writes.len(), 3, "a pod at rest is not written");
}

#[test]
fn nothing_is_written_before_both_lists_are_in() {
    let mut node = FakeNode::unlisted(&[]);
    node.add(hooked("p", &[GAUGE]));
    node.set_count("p", 1.0);
    node.run(5);
    assert!(node.writes.is_empty());
    node.list();
    node.tick();
    assert_eq!((node.published("p"), node.writes.len()), (("busy", true), 1));
}

#[test]
fn a_new_agent_rewrites_nothing_and_repeats_no_event() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.add(unhooked("idle", &[GAUGE]));
    node.set_count("idle", 0.0);
    node.run(5);
    let writes = node.writes.len();
    node.restart_agent();
    node.run(20);
    assert_eq!((node.published("p"), node.writes.len()), (("busy", true), writes));
    assert_eq!(node.events("idle"), ["HookMissing"]);
}

#[test]
fn a_dry_run_measures_and_takes_back_what_an_earlier_agent_wrote() {
    let mut earlier = FakeNode::with_worker(&[], 1.0);
    let mut node = FakeNode::start(&["--dry-run=true"]);
    node.add(earlier.remove_unseen("p"));
    node.set_count("p", 1.0);
    node.run(10);
    assert_eq!((node.status("p").state, node.published("p"), node.writes.len()), (State::Busy, ("-", false), 1));
}

#[test]
fn removing_the_label_takes_every_key_back() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.patch("p", json!({"metadata": {"labels": {keys::MODE: null}}}));
    assert!(keys::PUBLISHED.iter().all(|key| node.annotation("p", key).is_none()));
}

#[test]
fn a_key_that_someone_else_set_is_left_and_reported_once() {
    let (mut node, mut pod) = (FakeNode::start(&[]), hooked("p", &[GAUGE]));
    pod["metadata"]["annotations"][keys::DELETION_COST] = json!("7");
    node.add(pod);
    for count in [1.0, 0.0] {
        node.set_count("p", count);
        node.run(5);
        assert_eq!((node.published("p").1, node.cost("p")), (count > 0.0, 7));
    }
    assert_eq!(node.events("p"), ["KeySetByOthers"]);
}

#[test]
fn writes_back_off_while_the_api_server_is_away_and_catch_up_after() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    node.write_failure = Some(WriteResult::Unavailable);
    node.set_count("p", 1.0);
    node.run(60);
    let tries = node.metric(r#"api_writes_total{result="unavailable"}"#);
    assert!((3.0..20.0).contains(&tries), "{tries}");
    assert!(node.status("p").problems[0].contains("last write"));
    node.write_failure = None;
    node.run(40);
    assert_eq!((node.status("p").problems, node.published("p")), (vec![], ("busy", true)));
}

#[test]
fn a_busy_pod_is_written_ahead_of_a_full_nodes_idle_ones() {
    let mut node = FakeNode::unlisted(&[]);
    for number in 0..100 {
        node.add(hooked(&format!("p{number:03}"), &[GAUGE]));
        node.set_count(&format!("p{number:03}"), f64::from(number == 99));
    }
    node.list();
    node.tick();
    assert!(node.writes[0] == "p099" && node.writes.len() <= 60, "{:?}", node.writes);
    node.run(6);
    assert_eq!(node.writes.len(), 100);
}

#[test]
fn a_flapping_pod_settles_at_two_writes_a_minute_and_is_not_left_idle_while_busy() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    let mut flap_for = |minutes: u64| {
        let before = node.writes.len();
        for _ in 0..minutes * 12 {
            node.set_count("p", 1.0);
            node.run(1);
            assert_eq!(node.published("p"), ("busy", true));
            node.set_count("p", 0.0);
            node.run(4);
            assert_eq!(node.status("p").state, State::Idle);
        }
        node.writes.len() - before
    };
    flap_for(1);
    assert!(flap_for(5) <= 10);
    node.run(125);
    assert_eq!(node.published("p"), ("idle", false));
}

#[test]
fn pods_that_come_and_go_rewrite_their_neighbours_once_a_minute_at_most() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    let mut writes_during_visits = |cpu: &str, minutes: u64| {
        let before = node.writes.len();
        for number in 0..minutes * 15 {
            let name = format!("{cpu}-{number}");
            let mut visitor = unhooked(&name, &[]);
            visitor["metadata"]["labels"] = json!({});
            visitor["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
            node.add(visitor);
            node.run(2);
            node.remove(&name);
            node.run(2);
        }
        node.writes.len() - before
    };
    assert_eq!(writes_during_visits("200m", 3), 0, "a small pod takes the node only just past a step");
    assert!((1..=5).contains(&writes_during_visits("800m", 4)));
}

#[test]
fn a_cordon_lowers_the_cost_at_once_and_karpenters_taint_hands_over_a_pod_that_can_be_stopped() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.add(hooked("stoppable", &[GAUGE, ("stop", "signal:TSTP"), ("protect-after", "0s")]));
    node.set_count("stoppable", 1.0);
    node.run(2);
    let cost = node.cost("p");
    node.patch_node(json!({"spec": {"unschedulable": true}}));
    assert!(node.cost("p") < cost && node.published("stoppable").1);
    node.patch_node(json!({"spec": {"taints": [{"key": keys::KARPENTER_TAINT}]}}));
    assert_eq!((node.published("p"), node.published("stoppable")), (("busy", true), ("busy", false)));
    assert_eq!(node.events("stoppable"), ["ProtectionHandedOver"]);
}

#[test]
fn protection_runs_out_and_stays_off_until_the_pod_has_been_idle() {
    let mut node = FakeNode::with_worker(&["--max-protect-for=1m"], 1.0);
    node.run(55);
    assert_eq!(node.published("p"), ("busy", true));
    node.run(300);
    assert_eq!((node.published("p"), node.events("p")), (("busy", false), vec!["ProtectionExpired"]));
    node.set_count("p", 0.0);
    node.run(5);
    node.set_count("p", 1.0);
    node.tick();
    assert_eq!(node.published("p"), ("busy", true));
}

#[test]
fn a_pause_lifts_protection_and_ends_drains_until_it_is_over() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    for (is_paused, protected, cap) in [(Some(true), false, 0), (None, false, 0), (Some(false), true, 86_400)] {
        node.index.set_paused(is_paused);
        node.run(1);
        assert_eq!(node.published("p"), ("busy", protected));
        assert_eq!(node.hook_calls("p", 0).max_drain_timeout_seconds, Some(cap));
    }
}

#[test]
fn a_release_outlasts_a_restart_and_so_does_its_lapse() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.patch("p", json!({"metadata": {"annotations": {keys::RELEASED: "once"}}}));
    for (count, published) in [(1.0, ("busy", false)), (0.0, ("idle", false)), (1.0, ("busy", true))] {
        node.restart_agent();
        node.set_count("p", count);
        node.run(3);
        assert_eq!(node.published("p"), published);
    }
}

#[test]
fn a_cost_that_karpenter_has_written_is_not_taken_back_when_it_clears_it() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    let owns = |manager, key| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}}});
    let fields = [owns("karpenter", keys::DELETION_COST), owns(keys::FIELD_MANAGER, keys::DETAIL)];
    node.patch("p", json!({"metadata": {"annotations": {keys::DELETION_COST: "-5"}, "managedFields": fields}}));
    node.patch("p", json!({"metadata": {"annotations": {keys::DELETION_COST: null}}}));
    node.run(600);
    assert_eq!(node.annotation("p", keys::DELETION_COST), None);
}

#[test]
fn a_scale_down_waits_for_the_kubelet_to_report_a_pod_that_already_works() {
    let mut node = FakeNode::start(&[]);
    let mut pod = hooked("p", &[("holds", "true")]);
    let mut started = std::mem::replace(&mut pod["status"], json!({"phase": "Pending"}));
    started["conditions"] = json!([{"type": "Ready", "status": "True", "lastTransitionTime": node.now}]);
    node.add(pod);
    for (holds, is_ready) in [(0, true), (1, false)] {
        node.with("p", |entry, context| entry.note_report(&Report { holds, ..Report::default() }, context));
        node.with("p", Entry::note_scale_down);
        assert_eq!(node.with("p", |entry, _| entry.is_ready_for_scale_down()), is_ready);
    }
    node.patch("p", json!({"status": started}));
    assert!(node.with("p", |entry, _| entry.is_ready_for_scale_down()) && node.cost("p") >= 0);
}
