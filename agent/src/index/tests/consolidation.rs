//! A node that jobs hold in turn.

use super::fake_node::{FakeNode, GAUGE, hooked};
use idlefirst_core::objects::keys;
use serde_json::{Value, json};

/// Two jobs are protected. The one of `a` has ended, and its next is a minute old.
fn held_in_turn(labels: Value) -> FakeNode {
    let mut node = FakeNode::start(&[]);
    node.patch_node(json!({"metadata": {"labels": labels}}));
    for name in ["a", "b"] {
        node.add(hooked(name, &[GAUGE, ("stop", "signal:TSTP")]));
        node.set_count(name, 1.0);
    }
    for (count, seconds) in [(1.0, 60), (0.0, 1), (1.0, 60)] {
        node.set_count("a", count);
        node.run(seconds);
    }
    node
}

fn protected(node: &FakeNode) -> [bool; 2] {
    ["a", "b"].map(|name| node.published(name).1)
}

#[test]
fn karpenter_gets_six_minutes_after_the_last_protected_job_even_across_a_restart() {
    let mut node = held_in_turn(json!({keys::KARPENTER_NODE_POOL: "default"}));
    node.restart_agent();
    node.run(600);
    assert_eq!(protected(&node), [false, true]);
    node.set_count("b", 0.0);
    node.run(355);
    assert_eq!(protected(&node), [false, false]);
    node.run(10);
    assert_eq!(protected(&node), [true, false]);
}

#[test]
fn a_node_that_no_autoscaler_would_take_keeps_its_protection() {
    assert_eq!(protected(&held_in_turn(json!({}))), [true, true]);
}
