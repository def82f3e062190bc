//! `status -A` over a large cluster's pods, beside kubectl's own listing of them.

use std::process::Command;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use idlefirst_inject::{Options, inject};
use idlefirst_tests::report::{Row, percentile, size};
use idlefirst_tests::*;
use kube::api::{Patch, PatchParams};

const REPLICAS: usize = 50;

/// As an agent would have left it. Its node and its ReplicaSet do not exist, so nothing runs it.
fn pod(template: &Value, number: usize, nodes: usize) -> Value {
    let (set, state) = (format!("w{}-abc", number / REPLICAS), ["busy", "idle"][number % 2]);
    let detail = json!({"v": 1, "state": state, "since": "2026-01-02T03:04:05Z", "why": "gauge: 1"});
    let mut pod = template.clone();
    let facts = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{set}-{number}"), "labels": {"pod-template-hash": "abc"},
            "annotations": {STATE: state, DETAIL: detail.to_string(), COST: (number * 7919 % 1000).to_string()},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": set, "controller": true}],
        },
        "spec": {"nodeName": format!("absent{}", number % nodes)},
    });
    json_patch::merge(&mut pod, &facts);
    pod
}

/// Seconds, once the output is seen to hold every pod.
pub fn timed(command: &mut Command, mark: &str, pods: usize) -> f64 {
    let started = Instant::now();
    let output = command.output().expect("the program runs");
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches(mark).count(), pods, "{command:?}");
    seconds
}

/// A cluster of pods and nothing else, on the nodes `absent0` and up.
pub fn cluster_of(pods: usize, nodes: usize) -> Test {
    let no_collectors = "--controllers=-garbage-collector-controller,-pod-garbage-collector-controller";
    let t = Setup::private(1).without_chart().controller_flags(no_collectors).start();
    let template = inject(&t.worker("w").gauge().template(), &Options::new(&image())).unwrap().pod;
    let (api, as_agent) = (t.api::<Pod>(), PatchParams::apply("idlefirst-agent"));
    let create = async |number| {
        let pod = pod(&template, number, nodes);
        api.patch(pod["metadata"]["name"].as_str().unwrap(), &as_agent, &Patch::Apply(&pod)).await.map(drop)
    };
    t.block_on(stream::iter(0..pods).map(create).buffer_unordered(8).try_collect::<()>()).unwrap();
    t
}

pub fn measure() -> Vec<Row> {
    let pods = size(200, 10_000);
    let t = cluster_of(pods, 250);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        theirs.push(timed(t.command("kubectl").args(["get", "pods", "-A", "-o", "json"]), "\"kind\": \"Pod\"", pods));
        ours.push(timed(
            t.command(repository("target/image/kubectl-idlefirst")).args(["status", "-A"]),
            "gauge: 1",
            pods,
        ));
    }
    let (ours, theirs) = (percentile(&ours, 50), percentile(&theirs, 50));
    vec![Row::at_most(&format!("status -A over {pods} pods"), ours, theirs, "s").beside(
        "kubectl get pods -A -o json",
        theirs,
        "s",
    )]
}
