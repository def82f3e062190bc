//! When an app that runs past its own grace after a drain is killed.

use super::fake_node::{FakeNode, OWN_GRACE};
use idlefirst_core::drain::grace_kill::Attempt;
use idlefirst_core::protocol::wire::Outcome;

/// The app's own grace, and the time that is allowed for its TERM to come.
const KILL_AFTER: u64 = OWN_GRACE + 5;

fn drained(flags: &[&str]) -> FakeNode {
    let mut node = FakeNode::with_worker(flags, 0.0);
    node.delete("p");
    node.hook_calls("p", 0);
    node.hook_releases("p", 10, Outcome::Idle);
    node
}

fn report(node: &mut FakeNode, attempt: &Attempt) {
    let overdue = node.kills.last().unwrap().overdue;
    node.with("p", |entry, context| entry.note_kill(overdue, attempt, context));
}

#[test]
fn the_grace_counts_from_the_hooks_release() {
    let mut node = drained(&[]);
    node.run(KILL_AFTER - 1);
    assert!(node.kills.is_empty());
    node.run(30);
    assert_eq!(node.kills.len(), 1, "one try at a time");
    report(&mut node, &Attempt::Killed);
    assert_eq!((node.events("p"), node.metric("grace_kills_total")), (vec!["GraceEnforced"], 1.0));
}

#[test]
fn nothing_is_killed_with_enforcement_off_or_in_a_dry_run() {
    for flag in ["--enforce-grace=false", "--dry-run=true"] {
        let mut node = drained(&[flag]);
        node.run(600);
        assert!(node.kills.is_empty(), "{flag}");
    }
}

#[test]
fn nothing_is_killed_before_a_release_or_after_the_hook_has_run_again() {
    let mut waiting = FakeNode::with_worker(&[], 0.0);
    waiting.delete("p");
    let mut again = drained(&[]);
    again.run(2);
    again.hook_calls("p", 2000);
    for mut node in [waiting, again] {
        node.run(600);
        assert!(node.kills.is_empty());
    }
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
fn a_kill_that_fails_is_reported_and_not_tried_in_a_loop() {
    let mut node = drained(&[]);
    node.run(KILL_AFTER + 1);
    report(&mut node, &Attempt::Failed("not permitted".into()));
    node.run(600);
    assert_eq!((node.kills.len(), node.events("p")), (1, vec!["GraceNotEnforced"]));
}
