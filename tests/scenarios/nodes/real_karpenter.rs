//! Karpenter itself. These run only where its program is given: see docs/testing.md.

use idlefirst_tests::autoscaler::Pool;
use idlefirst_tests::*;

fn start() -> Test {
    Setup::private(1).value("controller.replicas=1").weight(6).start()
}

fn worker<'t>(t: &'t Test, name: &str, stock: bool) -> Workload<'t> {
    let worker = t.worker(name).gauge().set("stop", "signal:TSTP").unset("protect-after").in_pool(&Pool::karpenter());
    if stock { worker.stock() } else { worker }
}

/// A job runs on the only node, which `disrupt` then has Karpenter replace.
fn a_node_is_replaced(pool: Value, disrupt: fn(&Test)) {
    let cut = beside_stock(|stock| {
        let t = start();
        let karpenter = t.real_karpenter(pool.clone());
        let pod = worker(&t, "w", stock).cpu("550m").deployment(1).remove(0);
        let node = t.pod(&pod).node().to_owned();
        t.start_job(&pod, Job::sleep());
        disrupt(&t);
        eventually("Karpenter evicts the pod", || t.get::<Pod>(&pod).is_none_or(|pod| pod.is_terminating()));
        if !stock {
            holds_for(secs(20), "the job runs on", || t.is_working(&pod));
            t.end_jobs(&pod);
        }
        karpenter.wait_removed(&node);
        t.jobs_cut()
    });
    assert_eq!(cut, (0, 1));
}

#[test]
#[ignore = "needs Karpenter: make test-karpenter"]
fn a_drifted_node_goes_once_its_job_has_finished() {
    a_node_is_replaced(json!({"template": {"spec": {"terminationGracePeriod": "12h"}}}), |t| {
        t.kubectl(&[
            "patch",
            "nodepool/default",
            "--type=merge",
            "-p",
            r#"{"spec":{"template":{"metadata":{"labels":{"new":"yes"}}}}}"#,
        ]);
    });
}

#[test]
#[ignore = "needs Karpenter: make test-karpenter"]
fn an_expired_node_goes_once_its_job_has_finished() {
    a_node_is_replaced(json!({"template": {"spec": {"expireAfter": "2m", "terminationGracePeriod": "1h"}}}), |_| {});
}

#[test]
#[ignore = "needs Karpenter: make test-karpenter"]
fn a_drain_leaves_the_disruption_budget_to_an_empty_node() {
    let t = start();
    let karpenter = t.real_karpenter(json!({}));
    let [draining, idle] =
        ["draining", "idle"].map(|name| worker(&t, name, false).cpu("1500m").deployment(1).remove(0));
    let [held, empty] = [&draining, &idle].map(|pod| t.pod(pod).node().to_owned());
    t.start_job(&draining, Job::sleep());
    t.wait_state(&draining, "busy");
    t.scale("draining", 0);
    let is_taken = || {
        t.nodes()
            .iter()
            .any(|node| node.name_any() == held && json!(node.spec).to_string().contains("karpenter.sh/disrupted"))
    };
    holds_for(secs(45), "the draining pod's node is not taken for empty", || !is_taken());
    t.scale("idle", 0);
    karpenter.wait_removed(&empty);
    t.end_jobs(&draining);
    karpenter.wait_removed(&held);
    assert_eq!(t.jobs_cut(), 0);
}
