//! `report -A` and `status -A` over 5,000 pods on 200 nodes. One server stands in for all the agents, behind the API
//! server's real proxy.

use idlefirst_tests::report::{Row, percentile, size};
use idlefirst_tests::*;
use kube::Api;
use kube::api::{Patch, PatchParams};

use crate::status_speed::{cluster_of, timed};

pub fn measure() -> Vec<Row> {
    let (pods, nodes) = size((100, 4), (5000, 200));
    let t = cluster_of(pods, nodes);
    let tallies: Vec<_> = (0..pods / nodes)
        .map(|at| json!({"namespace": "jobs", "kind": "Deployment", "name": format!("w{at}"), "cut": 1}))
        .collect();
    let answer = json!({"since": "2026-01-02T03:04:05Z", "workloads": tallies}).to_string();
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

    let row = |command, mark: &str, marks| {
        let once =
            |_| timed(t.command(repository("target/image/kubectl-idlefirst")).args([command, "-A"]), mark, marks);
        Row::at_most(
            &format!("{command} -A, {pods} pods on {nodes} nodes (simulated)"),
            percentile(&[0; 3].map(once), 50),
            3.0,
            "s",
        )
    };
    vec![row("report", &format!(" {pods} pods lost work"), 1), row("status", "gauge: 1", pods)]
}
