//! Karpenter and Cluster Autoscaler themselves. These run only where their programs are given: see docs/testing.md.

use std::time::SystemTime;

use idlefirst_tests::autoscaler::{Pool, RealAutoscaler};
use idlefirst_tests::scaling::cpu_request;
use idlefirst_tests::*;

fn start() -> Test {
    let t = Setup::private(0).without_chart().weight(5).start();
    t.add_node(1, &["--cpu", "2000"]);
    let labels = "autoscaledNodeLabels={node-group,karpenter.sh/nodepool}";
    t.install(&["controller.replicas=1", "bursts.enabled=true", labels]);
    t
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
#[ignore = "needs Karpenter: make test-autoscalers"]
fn karpenter_replaces_a_drifted_node_once_its_job_has_finished() {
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
#[ignore = "needs Karpenter: make test-autoscalers"]
fn karpenter_replaces_an_expired_node_once_its_job_has_finished() {
    a_node_is_replaced(json!({"template": {"spec": {"expireAfter": "2m", "terminationGracePeriod": "1h"}}}), |_| {});
}

#[test]
#[ignore = "needs Karpenter: make test-autoscalers"]
fn a_drain_leaves_karpenters_disruption_budget_to_an_empty_node() {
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

/// A job runs on an autoscaled node, and its pod would now fit on the first.
fn a_node_is_underused(autoscaler: fn(&Test) -> RealAutoscaler) {
    let cut = beside_stock(|stock| {
        let t = start();
        let (autoscaler, filler) = (autoscaler(&t), t.worker("filler").stock().cpu("1700m").pod());
        let worker = t.worker("w").gauge().set("stop", "signal:TSTP").cpu("550m");
        let pod = if stock { worker.stock() } else { worker }.deployment(1).remove(0);
        let node = t.pod(&pod).node().to_owned();
        t.start_job(&pod, Job::sleep());
        eventually("the pod is protected", || stock || t.pod(&pod).is_protected());
        t.delete(&filler);
        if !stock {
            holds_for(secs(60), "the pod is left alone", || !t.pod(&pod).is_terminating());
            t.end_jobs(&pod);
        }
        // Karpenter keeps its last answer for up to five minutes.
        eventually_within(secs(540), "the node goes", || !autoscaler.nodes().contains(&node));
        t.jobs_cut()
    });
    assert_eq!(cut, (0, 1));
}

#[test]
#[ignore = "needs Karpenter: make test-autoscalers"]
fn karpenter_consolidates_a_node_once_its_job_has_finished() {
    a_node_is_underused(|t| t.real_karpenter(json!({})));
}

#[test]
#[ignore = "needs Cluster Autoscaler: make test-autoscalers"]
fn cluster_autoscaler_removes_a_node_once_its_job_has_finished() {
    a_node_is_underused(Test::real_cluster_autoscaler);
}

/// Two workers always have a job of 1 to 3 minutes, and would now fit on the first node.
fn a_peak_has_passed(autoscaler: fn(&Test) -> RealAutoscaler) {
    let t = start();
    let (autoscaler, filler) = (autoscaler(&t), t.worker("filler").stock().arg("--slots=0").cpu("1700m").pod());
    // Cluster Autoscaler looks only at a node of which less than half is requested.
    let pods = t.worker("w").holds().unset("idle-after").unset("protect-after").cpu("400m").deployment(2);
    let node = t.pod(&pods[0]).node().to_owned();
    let mut random = fastrand::Rng::with_seed(seed());
    t.enqueue((0..100).map(|_| Job::sleep().lasting(secs(random.u64(60..=180)))));
    pods.iter().for_each(|pod| drop(t.wait_pod(pod, "is protected", Pod::is_protected)));
    t.delete(&filler);
    // Two jobs until the node is free, five minutes for Karpenter to look again, and one more job for the drain.
    eventually_within(secs(1200), "the node goes", || !autoscaler.nodes().contains(&node));
    assert!(!t.records().queue.is_empty(), "the workers were busy throughout");
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
#[ignore = "needs Karpenter: make test-autoscalers"]
fn karpenter_consolidates_a_node_whose_workers_always_have_a_job() {
    a_peak_has_passed(|t| t.real_karpenter(json!({})));
}

#[test]
#[ignore = "needs Cluster Autoscaler: make test-autoscalers"]
fn cluster_autoscaler_removes_a_node_whose_workers_always_have_a_job() {
    a_peak_has_passed(Test::real_cluster_autoscaler);
}

/// The kwok provider has no interruptions, so the test does what the AWS provider does: it records an Event on the Node,
/// and deletes the NodeClaim.
#[test]
#[ignore = "needs Karpenter: make test-autoscalers"]
fn after_a_spot_notice_workers_take_no_job_and_get_their_term_in_time() {
    let t = start();
    let karpenter = t.real_karpenter(json!({}));
    let saving = t.worker("w").holds().arg("--on-term=save").arg("--slots=2").grace(30);
    let pods = saving.in_pool(&Pool::karpenter()).cpu("550m").deployment(2);
    let (node, history) = (t.pod(&pods[0]).node().to_owned(), t.history());
    for pod in &pods {
        assert_eq!(t.pod(pod).node(), node);
        t.start_job(pod, Job::sleep());
        t.set_queue(pod, vec![Job::sleep().lasting(secs(2)); 200]);
        t.wait_pod(pod, "is protected", Pod::is_protected);
    }

    let noticed = SystemTime::now();
    let event = json!({
        "metadata": {"name": "spot"}, "involvedObject": {"kind": "Node", "name": node}, "type": "Warning",
        "reason": "SpotInterrupted", "message": "Spot interruption warning was triggered",
    });
    assert_eq!(t.call_api("POST", "/api/v1/namespaces/default/events", &event.to_string()).unwrap().status, 201);
    t.kubectl(&["delete", "nodeclaims", "--all", "--wait=false"]);
    for pod in &pods {
        let (refused, saved) = (t.wait_note(pod, "hold refused"), t.wait_note(pod, "saved"));
        let evicted = history.when(pod, noticed, |change| change.pod.is_terminating());
        let began_after = |at| t.runs(pod).iter().filter(|run| run.started > at).count();
        assert_eq!(began_after(refused), 0, "{pod}");
        assert!(evicted.max(refused) < noticed + secs(60), "{pod} stops its intake long before its deadline");
        assert!(saved < noticed + secs(120), "{pod} has saved its state before the node goes");
    }
    karpenter.wait_removed(&node);
    assert_eq!(t.jobs_cut(), pods.len(), "only the jobs that outlast the node");
}

/// A service goes from 2 replicas to 7 and back. Three fit on a node.
fn a_surge_ends(autoscaler: fn(&Test) -> RealAutoscaler) {
    let (managed, stock) = beside_stock(|stock| {
        let t = start();
        let (autoscaler, service) = (autoscaler(&t), t.worker("web").quick_service().cpu("550m"));
        if stock { service.stock() } else { service }.deployment(2);
        let pods = t.scale("web", 7);
        eventually("every pod is ranked", || stock || pods.iter().all(|pod| t.pod(pod).cost().is_some()));
        let survivors = t.scale("web", 2);
        let strays = survivors.iter().filter(|pod| t.pod(pod).node() != "node1").count();
        if !stock {
            eventually("the added nodes go", || autoscaler.nodes().is_empty());
            assert_eq!(t.settled("web"), survivors);
        }
        strays
    });
    assert!(managed == 0 && stock > 0, "pods left on added nodes: {managed}, and {stock} on stock");
}

#[test]
#[ignore = "needs Karpenter: make test-autoscalers"]
fn a_surge_leaves_karpenters_nodes_empty() {
    a_surge_ends(|t| t.real_karpenter(json!({"disruption": {"consolidationPolicy": "WhenEmpty"}})));
}

#[test]
#[ignore = "needs Cluster Autoscaler: make test-autoscalers"]
fn a_surge_leaves_cluster_autoscalers_nodes_empty() {
    a_surge_ends(Test::real_cluster_autoscaler);
}

#[test]
#[ignore = "needs Karpenter: make test-autoscalers"]
fn karpenter_adds_a_node_for_a_hot_service() {
    let nodes = beside_stock(|stock| {
        let t = start();
        let service = t.worker("web").quick_service().cpu_between("50m", "1").set("burst-cpu", "900m");
        let karpenter = t.real_karpenter(json!({}));
        let hot = if stock { service.stock() } else { service }.deployment(1).remove(0);
        t.wait_started_up(&hot);
        t.start_job(&hot, Job::spin(1));
        eventually("new pods are raised", || stock || cpu_request(&t.pod(&hot)) == "900m");
        t.end_jobs(&hot);
        t.scale("web", 3);
        karpenter.nodes().len()
    });
    assert_eq!(nodes, (1, 0));
}
