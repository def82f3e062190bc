//! `report -A` and `status -A` over 5,000 pods on 200 nodes. One server stands in for all the agents, behind the API
//! server's real proxy. The history has 1,000 workloads on each of its days.

use std::time::SystemTime;

use idlefirst_core::history::{Date, slots};
use idlefirst_core::objects::time::Moment;
use idlefirst_tests::report::{Row, percentile, size};
use idlefirst_tests::*;
use kube::Api;
use kube::api::{Patch, PatchParams};

use crate::status_speed::{cluster_of, timed};

const DAYS: u64 = 30;

fn days() -> impl Iterator<Item = Moment> {
    (0..DAYS).map(|ago| (SystemTime::now() - secs(ago * 24 * 3600)).into())
}

fn each_workload(workloads: usize, counts: &Value) -> Value {
    (0..workloads).map(|at| (format!("team-{}/Deployment/queue-worker-{at}", at % 50), counts.clone())).collect()
}

/// Every workload has every count on every day, and each day remembers all that it can.
fn store_history(t: &Test, workloads: usize) {
    let counts = json!({
        "coverage": "counted", "clean": 140, "saved": 60, "cut": 1, "unverified": 2, "deletedWhileBusy": 63,
        "drainMs": 2_470_000, "lostMs": 95_000, "heldMs": 33_120_000, "permanentMs": 259_200_000,
    });
    let ended: Vec<_> = (0..1000).map(|at| format!("{at:012}")).collect();
    let writers: Vec<_> = (0..1000).map(|at| (format!("{at:016}"), 100)).collect();
    for since in days() {
        let day = json!({"v": 1, "since": since, "workloads": each_workload(workloads, &counts), "ended": ended, "writers": writers});
        let metadata = json!({"name": slots::names(Date::of(since))[0]});
        t.apply_object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {slots::DATA_KEY: day.to_string()}}));
    }
}

/// That of an agent which has been at rest for all those days, and so has the most that is unsaved. Each call has another
/// writer, as each node would.
fn answer(workloads: usize) -> impl Fn() -> std::future::Ready<String> + Clone {
    let time = each_workload(workloads, &json!({"coverage": "counted", "permanentMs": 86_400_000}));
    let batch = |since| json!({"writer": "WRITER", "number": 1, "since": since, "workloads": time, "pods": {}});
    let text = json!({"since": "2026-01-02T03:04:05Z", "recent": {"unsaved": days().map(batch).collect::<Value>()}})
        .to_string();
    move || std::future::ready(text.replace("WRITER", &fastrand::u64(..).to_string()))
}

pub fn measure() -> Vec<Row> {
    let (pods, nodes) = size((100, 4), (5000, 200));
    let t = cluster_of(pods, nodes);
    let workloads = size(20, 1000);
    store_history(&t, workloads);
    let answer = answer(pods / nodes);
    let address = t.control_plane_address();
    let listener = t.block_on(tokio::net::TcpListener::bind((address, AGENT_PORT))).unwrap();
    t.spawn(
        axum::serve(listener, axum::Router::new().route("/v1/workloads", axum::routing::get(answer))).into_future(),
    );

    let labels = json!({"app.kubernetes.io/name": "idlefirst", "app.kubernetes.io/component": "agent"});
    let spec =
        |node: &str| json!({"nodeName": node, "hostNetwork": true, "containers": [{"name": "agent", "image": "none"}]});
    let unused = json!({"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": spec("none")}});
    t.apply_object(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "labels": labels}, "spec": unused}));
    let api: Api<Pod> = t.api();
    for node in (0..nodes).map(|at| format!("absent{at}")) {
        t.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node, "labels": labels}, "spec": spec(&node)}));
        let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": "True"}]});
        t.block_on(api.patch_status(&node, &PatchParams::default(), &Patch::Merge(json!({"status": status})))).unwrap();
    }

    let row = |command: &str, beside: &str, mark: &str, marks| {
        let plugin = repository("target/image/kubectl-idlefirst");
        let once = |_| timed(t.command(&plugin).args(command.split(' ')), mark, marks);
        let what = format!("{command}, {beside}{pods} pods on {nodes} nodes (simulated)");
        Row::at_most(&what, percentile(&[0; 3].map(once), 50), 3.0, "s")
    };
    let lost = format!(" {} pods lost work", workloads as u64 * DAYS);
    vec![
        row("report -A --since 30d", &format!("{workloads} workloads, "), &lost, 1),
        row("status -A", "", "gauge: 1", pods),
    ]
}
