//! What a pod's hook is told, step by step, and what is reported of it.

use super::fake_node::{FakeNode, GAUGE, OWN_GRACE, unhooked};
use idlefirst_core::policy::Source;
use idlefirst_core::protocol::wire::{Deletion, Outcome};
use idlefirst_core::work::Activity;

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
    node.run(6);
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
