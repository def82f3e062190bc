//! What a pod's hook is told, step by step, and what is reported of it.

use super::fake_node::{FakeNode, GAUGE, OWN_GRACE, hooked, unhooked};
use idlefirst_core::objects::keys;
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::step::{Progress, Step};
use idlefirst_core::protocol::wire::{Deletion, Outcome};
use idlefirst_core::work::Activity;
use serde_json::json;
use std::time::Duration;

const WORKING: Activity = Activity::Working { source: Source::Gauge, amount: 1.0 };

#[test]
fn a_busy_pods_hook_waits_until_the_work_ends() {
    let mut node = FakeNode::with_worker(&["--max-drain-timeout=1h"], 1.0);
    node.delete("p");
    let reply = node.hook_calls("p", 0);
    assert_eq!(reply.deletion, Deletion::Deleted { grace_seconds: 4 * 3600 + OWN_GRACE });
    assert_eq!((reply.activity, reply.seen_busy, reply.max_drain_timeout_seconds), (WORKING, true, Some(3600)));
    node.run(1);
    assert_eq!((node.hook_calls("p", 1000).activity, node.published("p")), (WORKING, ("busy", true)));

    node.set_count("p", 0.0);
    node.run(1);
    node.hook_calls("p", 2000);
    node.tick();
    assert_eq!(node.hook_calls("p", 2250).activity, Activity::Quiet);
    node.hook_releases("p", 2250, Outcome::Idle);
    node.tick();
    assert_eq!(node.status("p").drain.unwrap().released, ["app"]);
    node.finish("p", 143);
    assert_eq!((node.events("p"), node.results()), (vec!["Draining", "Drained"], [1, 0, 0]));
    assert_eq!([node.metric(r#"drains_total{outcome="idle"}"#), node.metric("busy_deletions_total")], [1.0, 1.0]);
}

#[test]
fn a_reading_from_before_the_call_does_not_let_the_hook_go() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    node.now = node.now + std::time::Duration::from_millis(100);
    node.set_count("p", 1.0);
    node.delete("p");
    assert_eq!(node.hook_calls("p", 0).activity, Activity::Measuring);
    node.tick();
    assert_eq!(node.hook_calls("p", 250).activity, WORKING);
}

#[test]
fn an_idle_pod_goes_with_no_event() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    node.delete("p");
    node.hook_calls("p", 0);
    node.hook_releases("p", 10, Outcome::Idle);
    node.finish("p", 143);
    assert_eq!((node.events("p"), node.metric(r#"drains_total{outcome="idle"}"#)), (vec![], 1.0));
    assert_eq!(node.results(), [1, 0, 0]);
}

#[test]
fn a_drain_that_times_out_in_mid_job_counts_as_one_cut_job() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.delete("p");
    node.hook_calls("p", 0);
    node.hook_releases("p", 10, Outcome::TimedOut);
    node.hook_releases("p", 20, Outcome::TimedOut);
    node.finish("p", 143);
    assert_eq!(node.events("p"), ["Draining", "DrainTimedOut", "WorkCut"]);
    assert_eq!(node.metric(r#"jobs_cut_total{cause="timed_out"}"#), 1.0);
}

#[test]
fn a_deletion_that_the_watch_has_yet_to_show_is_read_from_the_api_server() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.store("p", node.deletion("p"));
    assert!(matches!(node.hook_calls("p", 0).deletion, Deletion::Deleted { .. }));
    assert_eq!(node.live_reads, 1);
}

#[test]
fn a_hook_that_runs_for_a_failed_probe_hears_of_no_deletion_and_is_forgotten_after() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    for second in 0..5 {
        assert_eq!(node.hook_calls("p", second * 1000).deletion, Deletion::NotDeleted);
        node.run(1);
    }
    assert!(node.live_reads == 1 && node.status("p").drain.is_some());
    node.hook_releases("p", 5000, Outcome::Idle);
    node.end_processes("p");
    assert!(node.status("p").drain.is_none() && node.events("p").is_empty());
}

#[test]
fn a_force_deleted_pod_is_answered_for_as_long_as_it_has_a_process() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.remove("p");
    node.run(1);
    assert_eq!(node.hook_calls("p", 0).deletion, Deletion::Forced);
    node.hook_releases("p", 10, Outcome::Forced);
    assert_eq!(node.events("p"), ["Draining", "DrainCutShort"]);
    node.end_processes("p");
    node.tick();
    assert_eq!(node.results(), [0, 1, 0]);
    assert_eq!(node.index.entries().count(), 0);
}

#[test]
fn a_worker_that_exits_under_its_hook_ends_the_drain() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.delete("p");
    node.hook_calls("p", 0);
    node.finish("p", 137);
    node.run(6);
    assert_eq!(node.metric(r#"jobs_cut_total{cause="worker_ended"}"#), 1.0);
    assert_eq!(
        (node.events("p"), node.metric(r#"drains_total{outcome="exited"}"#)),
        (vec!["Draining", "WorkCut"], 1.0)
    );
}

#[test]
fn a_new_agent_takes_up_a_drain_without_announcing_it_again() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.delete("p");
    node.hook_calls("p", 0);
    node.run(2);
    node.restart_agent();
    node.run(1);
    assert_eq!(node.hook_calls("p", 3000).activity, WORKING);
    node.set_count("p", 0.0);
    node.hook_releases("p", 3000, Outcome::Idle);
    node.finish("p", 0);
    assert_eq!(node.events("p"), ["Draining", "Drained"]);
}

#[test]
fn a_busy_pod_that_is_deleted_with_no_hook_counts_as_a_cut_job() {
    let mut node = FakeNode::start(&[]);
    node.add(unhooked("p", &[GAUGE]));
    node.set_count("p", 1.0);
    node.run(2);
    node.delete("p");
    node.finish("p", 143);
    node.remove("p");
    assert_eq!(node.events("p"), ["HookMissing", "DeletedWhileBusy", "WorkCut"]);
    assert_eq!(node.metric(r#"jobs_cut_total{cause="no_hook"}"#), 1.0);
}

#[test]
fn a_pod_gets_one_result_across_agents_and_in_a_dry_run_too() {
    for flags in [&[][..], &["--dry-run=true"]] {
        let mut node = FakeNode::with_worker(flags, 1.0);
        node.finish("p", 137);
        node.run(60);
        assert_eq!(node.results(), [0, 1, 0]);
        node.restart_agent();
        node.delete("p");
        node.remove("p");
        node.run(1);
        assert_eq!((node.results(), node.events("p")), ([0; 3], vec!["WorkCut"]), "{flags:?}");
    }
}

#[test]
fn a_pod_that_finished_while_no_agent_ran_is_unverified() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.store("p", serde_json::json!({"status": {"phase": "Failed"}}));
    node.restart_agent();
    assert_eq!((node.results(), node.events("p")), ([0, 0, 1], vec!["DrainUnverified"]));
}

/// Calls each second as a hook that has closed its gate, and gives the second and the outcome of its last step.
fn waits(node: &mut FakeNode) -> (u64, Outcome) {
    let progress = Progress { gate_closed: true, ..Progress::default() };
    let ends = (0..1000).find_map(|second| match node.call("p", second * 1000, Some(progress.clone())).step {
        Some(Step::Begin { outcome, .. }) => Some((second, outcome)),
        _ => {
            node.run(1);
            None
        }
    });
    ends.expect("the wait ends")
}

#[test]
fn a_spot_notice_lifts_protection_and_leaves_the_app_its_own_grace_across_agents() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    assert_eq!(node.published("p"), ("busy", true));
    node.patch_node(json!({"spec": {"taints": [{"key": keys::SPOT_TAINT}]}}));
    let deadline = node.now + Duration::from_secs(115 - OWN_GRACE - 3);
    assert_eq!(node.published("p"), ("busy", false));
    node.run(50);
    node.restart_agent();
    node.run(2);
    assert_eq!(node.with("p", |entry, context| entry.report_reply(context)).deadline, Some(deadline));
    node.delete("p");
    assert_eq!((waits(&mut node).1, node.now), (Outcome::NodeEnd, deadline));
}

#[test]
fn a_nodes_end_lapses_when_the_node_is_back_in_service_and_an_unreadable_one_is_none() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    let ends_at = |node: &mut FakeNode, reason: &str| {
        let event = json!({"metadata": {"creationTimestamp": node.now}, "reason": reason, "message": "soon"});
        node.index.note_node_event(&serde_json::from_value(event).unwrap(), node.now);
        node.status("p").findings.node_ends_at.is_some()
    };
    node.patch_node(json!({"spec": {"unschedulable": true}}));
    assert!(!ends_at(&mut node, "TerminationGracePeriodExpiring") && ends_at(&mut node, "SpotInterrupted"));
    node.patch_node(json!({"spec": {"unschedulable": false}}));
    assert!(!ends_at(&mut node, "SpotInterrupted"));
}

#[test]
fn a_wait_that_nothing_can_shorten_is_named_once_after_two_minutes() {
    let mut node = FakeNode::with_worker(&["--max-drain-timeout=119s"], 1.0);
    node.delete("p");
    assert_eq!((waits(&mut node), node.events("p")), ((119, Outcome::TimedOut), vec!["Draining"]));
    let mut node = FakeNode::with_worker(&["--max-drain-timeout=10m"], 1.0);
    node.delete("p");
    assert_eq!((waits(&mut node), node.events("p")), ((600, Outcome::TimedOut), vec!["Draining", "IntakeNotStopped"]));
}

#[test]
fn a_gauge_that_times_out_is_unknown_though_another_measured_container_has_crashed() {
    let mut pod = unhooked("p", &[GAUGE]);
    pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "shipper", "image": "shipper"}));
    let mut node = FakeNode::start(&[]);
    node.add(pod);
    node.set_reading("p", idlefirst_core::work::Reading::failed("no complete reply in time"));
    node.run(20);
    assert_eq!(node.published("p").0, "unknown");
}

#[test]
fn the_published_reason_follows_the_source_that_shows_the_work() {
    let mut node = FakeNode::start(&[]);
    node.add(hooked("p", &[GAUGE, ("cpu", "50m")]));
    node.set_count("p", 0.0);
    for second in 1..4 {
        node.set_cpu_time("p", Duration::from_secs(second));
        node.run(1);
    }
    let why = |node: &FakeNode| node.annotation("p", keys::DETAIL).unwrap().to_owned();
    assert!(why(&node).contains("cpu: "));
    node.set_count("p", 1.0);
    node.run(1);
    assert!(why(&node).contains("gauge: 1"));
}
