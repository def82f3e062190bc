//! A release from install to uninstall, on one cluster: a node drain, an upgrade, a dead agent and a dry run.

use std::process::Stdio;

use idlefirst_core::objects::time::Moment;
use idlefirst_core::status::detail::Detail;
use kube::api::{Patch, PatchParams};

use super::guard::wait_guarded;
use super::*;

#[test]
fn no_job_is_cut_by_a_node_drain_an_upgrade_a_rollback_or_an_uninstall() {
    let t = Setup::private(2).value("controller.replicas=1").start();
    let controls = kubectl_drain_waits_for_all_work(&t);
    upgrade_and_rollback_leave_a_drain_alone(&t);
    a_dead_agents_protection_is_swept(&t);
    uninstall_leaves_only_what_others_set(&t);
    assert_eq!(t.cut_runs().into_iter().map(|run| run.worker).collect::<Vec<_>>(), controls);
}

fn start_busy(t: &Test, pod: String) -> String {
    t.start_job(&pod, Job::sleep());
    pod
}

/// Returns the stock pods, whose jobs it cuts.
fn kubectl_drain_waits_for_all_work(t: &Test) -> Vec<String> {
    let history = t.history();
    // The other node takes the replacements.
    let (other, node) = if t.controllers()[0].node() == "node1" { ("node1", "node2") } else { ("node2", "node1") };
    t.patch_node(other, json!({"spec": {"unschedulable": true}}));
    let managed = [
        start_busy(t, t.worker("hooked").gauge().uninjected().deployment(1).remove(0)),
        start_busy(t, t.worker("unhooked").gauge().unhooked_pod()),
        start_batch_job(t, "batch", t.worker("batch")),
    ];
    let stock = vec![
        start_busy(t, t.worker("stock").stock().pod()),
        start_batch_job(t, "stock-batch", t.worker("stock-batch").stock()),
    ];
    managed.iter().for_each(|pod| wait_guarded(t, pod));
    t.patch_node(other, json!({"spec": {"unschedulable": false}}));

    let mut drain = t.command("kubectl");
    drain.args(["drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--force", "--timeout=10m"]);
    let mut drain = drain.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    t.wait_pod(&managed[0], "is evicted", Pod::is_terminating);
    eventually("the stock Job starts again", || pods_of_job(&history, "stock-batch") == 2);
    assert!(managed.iter().all(|pod| t.is_working(pod)) && drain.try_wait().unwrap().is_none());

    managed.iter().for_each(|pod| t.end_jobs(pod));
    let output = drain.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("it has no drain hook") && said.contains("Job batch"), "{said}");
    assert!(managed.iter().all(|pod| !t.exists(pod)));
    wait_job_complete(t, "batch");
    assert_eq!(pods_of_job(&history, "batch"), 1);
    t.remove_node(node);
    stock
}

/// The upgrade is to a dry run, which changes the agent's and the controller's pods alike.
fn upgrade_and_rollback_leave_a_drain_alone(t: &Test) {
    let draining = start_busy(t, t.worker("draining").gauge().uninjected().pod());
    let unhooked = start_busy(t, t.worker("guarded").gauge().unhooked_pod());
    wait_protected(t, &draining);
    wait_guarded(t, &unhooked);
    t.delete(&draining);

    t.install(&["controller.replicas=1", "dryRun=true"]);
    eventually("the old replica has gone", || t.system_pods("controller").len() == 1);
    let admitted = t.admit(&labelled()).unwrap();
    assert_eq!((admitted.has_hook(), admitted.pod["metadata"].get("annotations")), (false, None));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": unhooked}});
    let path = format!("/api/v1/namespaces/{}/pods/{unhooked}/eviction?dryRun=All", t.namespace);
    assert_eq!(t.call_api("POST", &path, &eviction.to_string()).unwrap().status, 201, "a dry run refuses nothing");
    assert_eq!(t.controller_metric(r#"admissions_total{webhook="inject",outcome="injected"}"#), 1.0);

    t.helm(&["rollback", "idlefirst", "--wait"]);
    eventually("the old replica has gone", || t.system_pods("controller").len() == 1);
    assert!(t.admit(&labelled()).unwrap().has_hook());
    assert!(t.is_working(&draining));
    for pod in [&draining, &unhooked] {
        t.end_jobs(pod);
    }
    t.wait_gone(&draining);
}

fn published(pod: &Pod) -> Vec<&'static str> {
    idlefirst_core::objects::keys::PUBLISHED.into_iter().filter(|key| pod.annotation(key).is_some()).collect()
}

fn a_dead_agents_protection_is_swept(t: &Test) {
    // Long enough that the agent is gone first on a slow machine.
    let worker = |name| t.worker(name).gauge().set("protect-for", "30s");
    let by_hand = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}});
    let pods = [worker("swept").pod(), worker("by-hand").patch(by_hand).pod(), worker("unlabelled").pod()];
    pods.iter().for_each(|pod| t.push_job(pod, Job::sleep()));
    pods.iter().for_each(|pod| drop(wait_protected(t, pod)));
    let history = t.history();
    t.stop_agents();
    let [swept, by_hand, unlabelled] = &pods;
    t.patch::<Pod>(unlabelled, json!({"metadata": {"labels": {"idlefirst.io/mode": null}}}));

    for pod in &pods {
        t.wait_event(pod, "ProtectionSwept: protect-for ran out");
    }
    assert_eq!(published(&t.pod(swept)), [STATE, DETAIL, COST]);
    assert_eq!(published(&t.pod(unlabelled)), [STATE, DETAIL, COST]);
    assert_eq!(published(&t.pod(by_hand)), [STATE, DETAIL, COST, DO_NOT_DISRUPT]);
    let detail: Detail = serde_json::from_str(t.pod(swept).annotation(DETAIL).unwrap()).unwrap();
    let lifted = history.when(swept, std::time::UNIX_EPOCH, |change| !change.pod.is_protected());
    assert!(Moment::from(lifted) >= detail.protection.unwrap().until, "it was lifted early");

    // An agent whose clock is behind puts the key back.
    let mut annotations = t.pod(swept).annotations().clone();
    annotations.retain(|key, _| [STATE, DETAIL, COST].contains(&key.as_str()));
    annotations.insert(DO_NOT_DISRUPT.into(), "true".into());
    let again = Patch::Apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": annotations}}));
    t.block_on(t.api::<Pod>().patch(swept, &PatchParams::apply("idlefirst-agent"), &again)).unwrap();
    holds_for(secs(3), "the sweeper starts no contest", || t.pod(swept).annotation(DO_NOT_DISRUPT).is_some());
    assert_eq!(t.controller_metric("sweeps_total"), 3.0);

    t.start_agents();
    t.wait_pod(swept, "is released by its agent", |pod| pod.annotation(DO_NOT_DISRUPT).is_none());
    assert_eq!(published(&t.pod(by_hand)), [STATE, DETAIL, COST, DO_NOT_DISRUPT]);
}

fn uninstall_leaves_only_what_others_set(t: &Test) {
    let busy = start_busy(t, t.worker("outlives").gauge().uninjected().pod());
    wait_protected(t, &busy);
    t.patch::<Pod>("swept", json!({"metadata": {"annotations": {COST: "5"}}}));
    t.kubectl(&["scale", "-n", SYSTEM_NAMESPACE, "deployment/idlefirst-controller", "--replicas=0"]);
    t.helm(&["uninstall", "idlefirst"]);

    let left: Vec<_> =
        t.pods("").iter().map(|pod| (pod.name_any(), published(pod))).filter(|(_, keys)| !keys.is_empty()).collect();
    assert_eq!(left, [("by-hand".into(), vec![DO_NOT_DISRUPT]), ("swept".into(), vec![COST])]);
    let kinds = "clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings,secrets,serviceaccounts,jobs";
    let objects = t.kubectl(&["get", kinds, "-n", SYSTEM_NAMESPACE, "-o", "name"]);
    assert_eq!(objects.lines().filter(|name| name.contains("idlefirst")).collect::<Vec<_>>(), [""; 0]);

    t.delete(&busy);
    holds_for(secs(6), "the hook drains with no agent", || t.is_working(&busy));
    t.end_jobs(&busy);
    t.wait_gone(&busy);
}
