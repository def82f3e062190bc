//! A first meeting, on one cluster: nothing installed, a dry run, and then parts that are down.

use idlefirst_tests::*;

use super::{assert_has, assert_refused, finding, follow, printed, status_rows};

const NODE_POOL_KIND: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
";

#[test]
fn a_dry_run_reports_and_counts_but_changes_no_pod() {
    let t = Setup::private(1).without_chart().audit().start();
    let worker = |name| t.worker(name).gauge().set("stop", "signal:TSTP").uninjected();
    let early = worker("early").pod();
    assert_refused(&t, "status", "idlefirst is not installed");
    assert_refused(&t, "why early", "idlefirst is not installed");
    finding(&t, "", "not-installed", "Cluster");

    t.install(&["dryRun=true", "controller.replicas=1"]);
    let history = t.history();
    let late = worker("late").pod();
    t.start_job(&late, Job::sleep());
    eventually("status shows the verdicts", || {
        let states: Vec<_> = status_rows(&t, "").iter().map(|row| row["state"].clone()).collect();
        if states == ["idle", "busy"] { Ok(()) } else { Err(states) }
    });
    assert_has(&printed(&t, "why late"), &["This is a dry run", "Readings: gauge 1", "SIGTERM at once"]);
    assert_has(&printed(&t, "doctor -A"), &["No findings: 2 managed workloads"]);

    assert_eq!(t.evict(&late, None).status, 201);
    t.wait_gone(&late);
    t.delete(&early);
    t.wait_gone(&early);
    assert_eq!(t.workers_cut(), ["late"]);
    t.wait_event(&late, "DeletedWhileBusy");
    let metrics = t.agent_get("node1", "/metrics").body;
    assert_has(&metrics, &["idlefirst_busy_deletions_total 1 ", "idlefirst_jobs_cut_total{cause=\"no_hook\"} 1 "]);
    for Change { pod, .. } in history.all() {
        assert!(pod.annotations().keys().all(|key| key.starts_with("idlefirst.io/")), "{:?}", pod.annotations());
        assert!(pod.spec.unwrap().init_containers.is_none());
    }
    let writes = t.api_writes("serviceaccount:idlefirst:");
    assert!(writes.iter().any(|write| write["objectRef"]["resource"] == "events"), "the audit log sees idlefirst");
    assert!(
        !writes
            .iter()
            .any(|write| write["objectRef"]["resource"] == "pods" && write["objectRef"]["namespace"] == *t.namespace)
    );

    worker("stranded").pod();
    t.apply(NODE_POOL_KIND);
    let pool = json!({"template": {"spec": {"terminationGracePeriod": "1h"}}});
    eventually("NodePools are served", || {
        t.try_apply(
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "brief"}, "spec": pool}),
        )
    });
    t.kubectl(&["set", "image", "-n", SYSTEM_NAMESPACE, "daemonset,deployment", "--all", "*=absent:1"]);
    t.kubectl(&["delete", "replicasets", "-n", SYSTEM_NAMESPACE, "--all"]);
    let no_agent = finding(&t, "", "no-agent", "node1");
    assert_has(&no_agent, &["1 managed pod"]);
    assert_has(&finding(&t, "", "node-deadline", "stranded"), &["NodePool brief"]);
    for message in [no_agent, finding(&t, "", "controller-down", "idlefirst-controller")] {
        eventually("its command shows the cause", || follow(&t, &message, "See why: ").contains("absent:1"));
    }
}
