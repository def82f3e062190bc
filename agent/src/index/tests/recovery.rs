//! Pods that the usual path has missed, and parts of the agent or the cluster that come back changed.

use super::fake_node::{FakeNode, GAUGE, unhooked};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::namespace::Defaults;
use serde_json::json;

fn in_labelled_namespace(flags: &[&str]) -> FakeNode {
    let (mut node, mut pod) = (FakeNode::start(&[flags, &["--namespace-defaults=true"]].concat()), unhooked("p", &[]));
    pod["metadata"]["labels"] = json!({});
    node.add(pod);
    let annotations = [("idlefirst.io/gauge".into(), GAUGE.1.into())].into();
    node.index.set_namespace("jobs", Some(Defaults { mode: Some("job".into()), annotations }), node.now);
    node.set_count("p", 1.0);
    node.run(3);
    node
}

#[test]
fn a_pod_that_the_webhook_missed_takes_its_namespaces_label_and_settings() {
    let node = in_labelled_namespace(&[]);
    assert_eq!((node.published("p"), node.events("p")), (("busy", true), vec!["HookMissing"]));
    assert_eq!(
        (&*node.pod("p").metadata.labels[keys::MODE], node.annotation("p", "idlefirst.io/gauge")),
        ("job", Some(GAUGE.1))
    );
    assert!(in_labelled_namespace(&["--exclude-namespace=jobs"]).writes.is_empty());
}

#[test]
fn a_dry_run_watches_such_a_pod_for_as_long_as_the_namespace_has_the_label() {
    let mut node = in_labelled_namespace(&["--dry-run=true"]);
    assert_eq!((node.status("p").reason.as_str(), node.writes.len()), ("gauge: 1", 0));
    node.index.set_namespace("jobs", None, node.now);
    assert!(node.with("p", |entry, context| entry.status(context)).is_none());
}

#[test]
fn keys_that_were_copied_from_a_busy_pod_follow_the_copy() {
    let (mut node, mut copy) = (FakeNode::with_worker(&[], 1.0), unhooked("copy", &[GAUGE]));
    for key in keys::PUBLISHED {
        if let Some(value) = node.annotation("p", key) {
            copy["metadata"]["annotations"][key] = value.into();
        }
    }
    node.add(copy);
    node.set_count("copy", 0.0);
    node.run(2);
    assert_eq!((node.published("copy"), node.events("copy")), (("idle", false), vec!["HookMissing"]));
}

#[test]
fn versions_that_go_down_after_a_restore_of_etcd_are_followed() {
    let mut node = FakeNode::with_worker(&[], 1.0);
    node.run(20);
    node.rewind_versions();
    node.patch("p", json!({"metadata": {"labels": {keys::MODE: "off"}}}));
    assert!(node.with("p", |entry, context| entry.status(context)).is_none());
}

#[test]
fn a_probe_that_has_died_makes_its_pod_unknown_and_is_started_again() {
    let mut node = FakeNode::with_worker(&[], 0.0);
    node.stop_reading("p");
    node.run(20);
    assert_eq!(node.published("p"), ("unknown", false));
    node.set_count("p", 1.0);
    node.run(1);
    assert_eq!(node.published("p"), ("busy", true));
}

#[test]
fn a_wrong_key_hides_no_work_and_holds_no_node_after_it() {
    let mut node = FakeNode::start(&[]);
    node.add(super::fake_node::hooked("p", &[GAUGE, ("idle-aftr", "5s")]));
    node.set_count("p", 1.0);
    node.run(2);
    assert_eq!((node.published("p"), node.events("p")), (("busy", true), vec!["InvalidPolicy"]));
    node.set_count("p", 0.0);
    node.run(3);
    assert_eq!((node.published("p"), node.events("p")), (("unknown", false), vec!["InvalidPolicy"]));
}
