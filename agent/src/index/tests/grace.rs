//! When an app that runs past its own grace after a drain is killed.

use super::fake_node::{FakeNode, GAUGE, OWN_GRACE, hooked};
use idlefirst_core::drain::machine::ALLOWANCE;
use idlefirst_core::protocol::wire::Outcome;

const KILL_AFTER: u64 = OWN_GRACE + ALLOWANCE.as_secs();

fn drain(mut node: FakeNode, outcome: Outcome) -> FakeNode {
    node.delete("p");
    node.hook_calls("p", 0);
    node.hook_releases("p", 10, outcome);
    node
}

fn drained(flags: &[&str]) -> FakeNode {
    drain(FakeNode::with_worker(flags, 0.0), Outcome::Idle)
}

fn report(node: &mut FakeNode, done: Result<bool, String>) {
    let action = node.kills.last().unwrap().clone();
    node.with("p", |entry, context| entry.note_enforcement(&action, done, context));
}

#[test]
fn the_grace_counts_from_the_hooks_release() {
    let mut node = drained(&[]);
    node.run(KILL_AFTER - 1);
    assert!(node.kills.is_empty());
    node.run(2);
    assert_eq!(node.kills.len(), 1);
    report(&mut node, Ok(true));
    assert_eq!((node.events("p"), node.metric("grace_kills_total")), (vec!["GraceEnforced"], 1.0));
}

#[test]
fn nothing_is_killed_with_enforcement_off_or_in_a_dry_run() {
    for (flag, events) in [("--enforce-grace=false", &["GraceNotEnforced"][..]), ("--dry-run=true", &[])] {
        let mut node = drained(&[flag]);
        node.run(600);
        assert!(node.kills.is_empty() && node.events("p") == events, "{flag}");
    }
}

#[test]
fn nothing_is_killed_after_the_hook_has_run_again() {
    let mut node = drained(&[]);
    node.run(2);
    node.hook_calls("p", 0);
    node.run(600);
    assert!(node.kills.is_empty());
}

#[test]
fn a_worker_that_finishes_its_jobs_is_killed_only_once_they_are_over_and_its_own_grace_too() {
    let mut node = drain(FakeNode::with_worker(&[], 1.0), Outcome::Signalled);
    node.run(600);
    assert!(node.kills.is_empty() && node.status("p").drain.unwrap().released.is_empty());
    assert_eq!(node.events("p"), ["Draining"]);
    node.set_count("p", 0.0);
    node.run(KILL_AFTER - 1);
    assert!(node.kills.is_empty());
    node.run(2);
    assert_eq!(node.kills.len(), 1);
}

#[test]
fn work_that_outlasts_the_charts_cap_has_its_own_grace_and_is_named() {
    let mut node = drain(FakeNode::with_worker(&["--max-drain-timeout=1m"], 1.0), Outcome::Signalled);
    node.run(60 + KILL_AFTER - 1);
    assert!(node.kills.is_empty());
    node.run(2);
    node.finish("p", 137);
    assert_eq!((node.kills.len(), node.events("p")), (1, vec!["Draining", "DrainTimedOut", "WorkCut"]));
}

#[test]
fn a_container_with_no_cgroup_on_the_node_is_named_once() {
    let mut node = FakeNode::start(&[]);
    node.add_without_cgroup(hooked("p", &[GAUGE]));
    node.set_count("p", 0.0);
    node.run(2);
    let mut node = drain(node, Outcome::Idle);
    node.run(600);
    assert_eq!((node.kills.len(), node.events("p")), (0, vec!["GraceNotEnforced"]));
}

#[test]
fn a_new_agent_learns_of_the_release_from_the_pod() {
    let mut node = drained(&[]);
    node.run(5);
    node.restart_agent();
    node.run(KILL_AFTER - 6);
    assert!(node.kills.is_empty());
    node.run(3);
    assert_eq!(node.kills.len(), 1);
}

#[test]
fn a_kill_that_fails_is_reported_once() {
    let mut node = drained(&[]);
    for _ in 0..3 {
        node.run(KILL_AFTER + 1);
        report(&mut node, Err("not permitted".into()));
    }
    assert_eq!(node.events("p"), ["GraceNotEnforced"]);
}

#[test]
fn the_gate_closes_once_the_signal_is_overdue_and_not_while_the_hook_may_still_come() {
    let closes_gate = |node: &mut FakeNode| node.with("p", |entry, context| entry.report_reply(context)).closes_gate;
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.run(120);
    assert!(!closes_gate(&mut node));
    node.delete("p");
    node.run(60);
    assert!(!closes_gate(&mut node));
    node.run(5);
    assert!(closes_gate(&mut node));
}
