//! What reaches the history, through restarts of the agent.

use super::fake_node::{FakeNode, GAUGE, hooked, unhooked};
use idlefirst_core::history::{Batch, Counts, Date, History, Round, WorkloadKey};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::wire::Outcome;
use idlefirst_core::status::pacing::WriteResult;
use serde_json::json;

/// As a write does.
fn save(node: &mut FakeNode) -> Vec<Batch> {
    let unsaved = &mut node.index.tallies.unsaved;
    let batches = unsaved.seal(node.now);
    batches.iter().for_each(|batch| unsaved.note_stored(batch));
    unsaved.note_round(Round::Written, node.now, 0.5);
    batches
}

/// Of the pod `p`, as `report` would have it.
fn counts(node: &mut FakeNode, saved: &[Batch]) -> Counts {
    let (recent, mut history) = (node.index.workloads().recent.unwrap(), History::new(Date::of(Moment::default()), []));
    saved.iter().chain(&recent.unsaved).for_each(|batch| history.add(batch));
    history.sum(&recent.ending).remove(&WorkloadKey::new("jobs", "Pod", "p")).unwrap()
}

fn finish_drain(node: &mut FakeNode) {
    node.hook_calls("p", 0);
    node.set_count("p", 0.0);
    node.run(1);
    node.hook_releases("p", 1000, Outcome::Idle);
    node.finish("p", 143);
}

#[test]
fn a_drain_that_spans_two_agents_saves_one_pod() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.delete("p");
    node.hook_calls("p", 0);
    let saved = save(&mut node);
    node.restart_agent();
    node.run(1);
    assert_eq!(counts(&mut node, &saved).unverified, 0, "it has not ended");
    finish_drain(&mut node);
    let counts = counts(&mut node, &saved);
    assert_eq!((counts.deleted_while_busy, counts.clean, counts.saved, counts.unverified), (1, 1, 1, 0));
    assert!(counts.drain_ms >= 1000);
}

#[test]
fn a_pod_whose_job_ended_before_its_deletion_was_not_saved() {
    let mut node = FakeNode::start(&[]);
    node.add(hooked("p", &[GAUGE, ("idle-after", "1m")]));
    for count in [1.0, 0.0] {
        node.set_count("p", count);
        node.run(3);
    }
    node.delete("p");
    finish_drain(&mut node);
    let counts = counts(&mut node, &[]);
    assert_eq!((counts.deleted_while_busy, counts.clean, counts.saved), (1, 1, 0));
}

#[test]
fn a_cut_pod_has_lost_the_work_since_its_last_pause() {
    let mut node = FakeNode::start(&["--dry-run=true"]);
    node.add(unhooked("p", &[GAUGE, ("idle-after", "1m")]));
    for (count, seconds) in [(1.0, 30), (0.0, 1), (1.0, 20)] {
        node.set_count("p", count);
        node.run(seconds);
    }
    node.delete("p");
    node.finish("p", 143);
    let counts = counts(&mut node, &[]);
    assert_eq!((counts.cut, counts.cut_in_dry_run, counts.lost_ms / 1000), (1, 1, 20));
}

#[test]
fn an_end_that_the_next_agent_finds_again_counts_once() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.delete("p");
    node.write_failure = Some(WriteResult::Unavailable);
    finish_drain(&mut node);
    let saved = save(&mut node);
    node.restart_agent();
    assert_eq!(node.results().iter().sum::<u64>(), 1, "the pod still reads as busy, so it is judged again");
    let counts = counts(&mut node, &saved);
    assert_eq!((counts.clean, counts.cut, counts.unverified), (1, 0, 0));
}

#[test]
fn a_pod_that_ends_while_no_agent_runs_is_unverified() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.delete("p");
    let saved = save(&mut node);
    node.remove_unseen("p");
    node.restart_agent();
    assert_eq!(counts(&mut node, &saved).unverified, 1);
}

#[test]
fn time_at_rest_is_counted_but_written_only_when_the_node_leaves() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.run(17);
    node.set_count("p", 0.0);
    node.run(100);
    let counts = counts(&mut node, &[]);
    assert!((19..23).contains(&(counts.held_ms / 1000)), "{counts:?}");
    assert!((115..126).contains(&(counts.permanent_ms / 1000)), "{counts:?}");
    assert!(!node.index.is_history_due(node.now));
    node.patch_node(json!({"spec": {"unschedulable": true}}));
    assert!(node.index.is_history_due(node.now));
}
