use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use serde_json::{Value, json};

use super::*;
use crate::testing::*;

fn pods() -> Vec<Pod> {
    let worker = |name| running(name, hooked(&template(json!({"gauge": ":80/m#jobs"}))));
    let unlabelled =
        |name| patched(running(name, template(json!({}))), json!({"metadata": {"labels": {keys::MODE: null}}}));
    let elsewhere =
        |pod: Value| patched(pod, json!({"metadata": {"ownerReferences": null}, "spec": {"nodeName": "node2"}}));
    let pods = [
        published(worker("busy"), "busy", 100, 600_000),
        published(worker("idle"), "idle", 400, -9),
        deleted(published(worker("leaving"), "busy", 0, 700_000), 700),
        patched(published(worker("sick"), "busy", 200, 500_000), json!({"status": {"conditions": []}})),
        unlabelled("older"),
        elsewhere(annotated(unlabelled("pinned"), keys::DO_NOT_DISRUPT, "true")),
        patched(worker("done"), json!({"status": {"phase": "Succeeded"}})),
    ];
    pods.iter().map(slim).collect()
}

#[test]
fn pods_are_listed_as_a_scale_down_would_take_them() {
    let rows = by_workload(&pods(), &Verdicts::new(), at(1000));
    assert_eq!(
        pod_table(&rows, Columns::default(), at(1000)),
        "WORKLOAD       ORDER   POD       STATE   FOR      PROTECTED     DRAIN      REASON\n\
         deployment/w   -       leaving   busy    16m40s   23h43m left   5m of 4h   gauge: 2\n\
         deployment/w   1       sick      busy    13m20s   23h46m left   -          not Ready; gauge: 2\n\
         deployment/w   2       idle      idle    10m      -             -          gauge: 0\n\
         deployment/w   3       older     -       -        -             -          not managed\n\
         deployment/w   4       busy      busy    15m      23h45m left   -          gauge: 2\n"
    );
}

#[test]
fn each_node_shows_what_holds_it_longest_first() {
    let cordoned =
        serde_json::from_value(json!({"metadata": {"name": "node3"}, "spec": {"unschedulable": true}})).unwrap();
    assert_eq!(
        node_table(&by_node(&pods(), &[cordoned], &Verdicts::new()), at(1000)),
        "NODE    STATUS         BUSY   IDLE   UNKNOWN   HELD BY        FOR      AT MOST       REASON\n\
         node1   held           3      1      0         jobs/sick      13m20s   23h46m more   gauge: 2\n\
         node1   held           3      1      0         jobs/busy      15m      23h45m more   gauge: 2\n\
         node1   held           3      1      0         jobs/leaving   5m       3h55m more    draining; gauge: 2\n\
         node2   held           0      0      0         jobs/pinned    -        no limit      karpenter.sh/do-not-disrupt was set by someone else\n\
         node3   free,leaving   0      0      0         -              -        -             -\n"
    );
}

#[test]
fn each_replica_set_of_a_rollout_has_its_own_order_and_the_oldest_comes_first() {
    let old = |name, cost| published(running(name, template(json!({}))), "idle", 0, cost);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "w-new", "controller": true});
    let metadata =
        json!({"creationTimestamp": at(50), "labels": {"pod-template-hash": "new"}, "ownerReferences": [owner]});
    let pods = [patched(old("a", -9), json!({"metadata": metadata})), old("b", -1), old("c", -2)].map(|pod| slim(&pod));
    let rows = by_workload(&pods, &Verdicts::new(), at(100));
    let places: Vec<_> = rows.iter().map(|row| (row.name.as_str(), row.order)).collect();
    assert_eq!(places, [("c", Some(1)), ("b", Some(2)), ("a", Some(1))]);
}

#[test]
fn a_second_delete_shortens_the_drain_that_is_shown() {
    let pod = running("a", hooked(&template(json!({}))));
    let shortened = json!({"metadata": {"deletionTimestamp": at(200), "deletionGracePeriodSeconds": 100}});
    let drain = PodRow::of(&slim(&patched(pod, shortened)), None).drain.unwrap();
    assert_eq!((drain.since, drain.until), (at(100), Some(at(170))));
}

#[test]
fn a_pods_text_is_escaped_in_json_too() {
    let pod = published(running("a", template(json!({}))), "idle", 0, -1);
    let detail = json!({"v": 1, "state": "unknown", "since": at(0), "why": "\u{1b}[2J\u{9b}\u{202e}"});
    let row = PodRow::of(&slim(&annotated(pod, keys::DETAIL, &detail.to_string())), None);
    assert_eq!(row.reason, r"\u{1b}[2J\u{9b}\u{202e}");
}
