//! From a workload that runs already to a managed one.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::ResourceQuota;

use super::{assert_has, assert_refused, plugin, printed};

fn start_adopting(t: &Test, workload: &str) -> Child {
    let mut plugin = t.command(repository("target/debug/kubectl-idlefirst"));
    plugin.args(["adopt", workload, "--mode=job", "-n", &t.namespace]).env("NO_PROXY", "*");
    plugin.stdout(Stdio::null()).spawn().unwrap()
}

pub(super) fn wait_hooked(t: &Test, app: &str, count: usize) {
    eventually(&format!("{count} pods have the hook"), || {
        let is_replica = |pod: &Pod| !matches!(&*pod.owner_references()[0].kind, "Deployment" | "Rollout");
        let is_new = |pod: &&Pod| pod.has_hook() && pod.is_ready() && is_replica(pod);
        t.pods(&format!("app={app}")).iter().filter(is_new).count() == count
    });
}

fn mode_in_template(t: &Test, deployment: &str) -> Value {
    json!(t.get::<Deployment>(deployment))["spec"]["template"]["metadata"]["labels"]["idlefirst.io/mode"].take()
}

/// Of three pods, the first two are in mid-job. The first run is killed once it has replaced the idle one.
pub(super) fn is_adopted_in_two_runs(t: &Test, workload: &str, pods: &[String]) {
    pods[..2].iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    assert_has(&printed(t, &format!("adopt {workload} --dry-run")), &["with 3 pods replaced (dry run)"]);
    assert!(t.pods("idlefirst.io/mode").is_empty());

    let mut first = start_adopting(t, workload);
    wait_hooked(t, "w", 1);
    first.kill().and_then(|()| first.wait()).unwrap();
    let mut second = start_adopting(t, workload);
    holds_for(secs(5), "the jobs run on", || {
        pods[..2].iter().all(|pod| t.is_working(pod) && !t.pod(pod).is_terminating())
    });
    pods[..2].iter().for_each(|pod| t.end_jobs(pod));
    assert!(eventually("adopt ends", || second.try_wait().unwrap()).success());
    wait_hooked(t, "w", 3);
    assert_eq!(t.pods("app=w").iter().filter(|pod| !pod.is_terminating()).count(), 3, "no extra pod stays");
    assert_eq!(t.jobs_cut(), 0);
    t.wait_event("w", "Adopted");
}

#[test]
fn a_deployment_is_adopted_in_mid_job_where_a_plain_rollout_cuts_it() {
    let (_, cut) = beside_stock(|stock| {
        let t = Test::shared();
        let pods = t.worker("w").gauge().unlabelled().deployment(if stock { 1 } else { 3 });
        if stock {
            t.start_job(&pods[0], Job::sleep());
            t.patch::<Deployment>(
                "w",
                json!({"spec": {"template": {"metadata": {"labels": {"idlefirst.io/mode": "job"}}}}}),
            );
            t.wait_gone(&pods[0]);
        } else {
            assert_refused(&t, "adopt deployment/w --as=nobody", "no permission");
            assert_refused(&t, "adopt deployment/x", "no Deployment x");
            assert_refused(&t, "adopt deployment/w --set hodls=true", "did you mean idlefirst.io/holds?");
            is_adopted_in_two_runs(&t, "deployment/w", &pods);
            assert_eq!(json!(t.get::<Deployment>("w"))["spec"]["paused"], Value::Null);
        }
        t.jobs_cut()
    });
    assert_eq!(cut, 1);
}

#[test]
fn a_stateful_set_is_adopted_in_mid_job() {
    let t = Test::shared();
    let template = t.worker("w").gauge().unlabelled().template();
    let spec = json!({"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "w"}}, "template": template});
    t.apply_object(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "w"}, "spec": spec}));
    let pods = ["w-2", "w-0", "w-1"].map(String::from);
    pods.iter().for_each(|pod| drop(t.wait_ready(pod)));
    is_adopted_in_two_runs(&t, "statefulset/w", &pods);
    assert_eq!(json!(t.get::<StatefulSet>("w"))["spec"]["updateStrategy"]["type"], "RollingUpdate");
}

#[test]
fn adopt_deletes_nothing_under_a_full_quota_a_spent_budget_or_with_cpu_alone() {
    let t = Test::shared();
    let pods = t.worker("w").unlabelled().deployment(2);
    pods.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    t.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {pods: 2}}}");
    eventually("the quota is counted", || t.get::<ResourceQuota>("full").and_then(|quota| quota.status?.used));
    assert_refused(&t, "adopt deployment/w", "exceeded quota");
    assert!(t.pods("idlefirst.io/mode").is_empty());
    t.kubectl(&["delete", "resourcequota/full"]);

    let asked = t.plugin(&["adopt", "deployment/w", "-n", &t.namespace], "");
    assert!(!asked.status.success() && String::from_utf8_lossy(&asked.stderr).contains("pass --yes"), "{asked:?}");

    assert_eq!(mode_in_template(&t, "w"), Value::Null);

    t.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {minAvailable: 3, selector: {}}}");
    pods.iter().for_each(|pod| t.end_jobs(pod));
    let mut plugin = t.command(repository("target/debug/kubectl-idlefirst"));
    plugin.args(["adopt", "deployment/w", "--yes", "-n", &t.namespace]).env("NO_PROXY", "*");
    let mut adopting = plugin.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut said = BufReader::new(adopting.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("PodDisruptionBudget all")));
    assert!(pods.iter().all(|pod| !t.pod(pod).is_terminating()));
    t.kubectl(&["delete", "poddisruptionbudget/all"]);
    assert!(eventually("adopt ends", || adopting.try_wait().unwrap()).success());
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn adopt_asks_a_person_where_the_patterns_fit_no_line_and_keeps_the_namespaces_mode() {
    let t = Test::shared();
    let script = "exec -a uvicorn /worker";
    let pod = t.worker("w").unlabelled().shell(script, &[]).deployment(1).remove(0);
    t.start_job(&pod, Job::sleep());
    t.kubectl(&["label", "namespace", &t.namespace, "idlefirst.io/mode=job"]);
    t.wait_state(&pod, "idle");
    let settings = ["--set=preset=none", "--set=log-start=began", "--set=log-end=ended", "--set=idle-after=2s"];
    let asked = t.plugin(&[&["adopt", "deployment/w", "-n", &t.namespace], &settings[..]].concat(), "y\n");
    assert!(!asked.status.success(), "{asked:?}");
    assert_has(&String::from_utf8_lossy(&asked.stderr), &["Only CPU shows the work", "no terminal"]);
    assert_eq!((t.pod(&pod).labels()["idlefirst.io/mode"].as_str(), t.is_working(&pod)), ("job", true));
}

#[test]
fn a_stateful_set_whose_pods_have_the_hook_and_only_cpu_is_not_rolled_unasked() {
    let t = Test::shared();
    let spec = json!({"selector": {"matchLabels": {"app": "w"}}, "template": t.worker("w").template()});
    t.apply_object(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "w"}, "spec": spec}));
    t.start_job("w-0", Job::sleep());
    t.wait_state("w-0", "idle");
    assert_has(&plugin(&t, "adopt sts/w --set cpu=1").2, &["Only CPU shows the work of w-0", "as it was before"]);
    holds_for(secs(3), "the pod stays", || !t.pod("w-0").is_terminating());
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn an_adopt_that_cannot_go_on_leaves_each_workload_as_it_found_it() {
    let t = Test::shared();
    // No node takes a second pod with this host port, so the extra pod never starts.
    let port = json!({"ports": [{"containerPort": WORKER_PORT, "hostPort": fastrand::u16(20_000..30_000)}]});
    let node = t.nodes()[0].name_any();
    let mut pods = t.worker("w").gauge().unlabelled().on_node(&node).container(port).deployment(1);
    t.patch::<Deployment>("w", json!({"spec": {"progressDeadlineSeconds": 5}}));
    let template = t.worker("s").unlabelled().template();
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "s"}}, "template": template});
    t.apply_object(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "s"}, "spec": spec}));
    pods.push(t.wait_ready("s-0").name_any());
    let specs = || [json!(t.get::<Deployment>("w").unwrap().spec), json!(t.get::<StatefulSet>("s").unwrap().spec)];
    let uids = || pods.iter().map(|pod| t.pod(pod)).filter(|pod| !pod.is_terminating()).map(|pod| pod.uid()).collect();
    let (before, running): (_, Vec<_>) = (specs(), uids());

    assert_has(&plugin(&t, "adopt --all").2, &["deployment/w, statefulset/s?", "nothing was changed"]);
    let output = t.plugin(&["adopt", "--all", "-n", &t.namespace], "y\nn\n");
    assert!(!output.status.success(), "{output:?}");
    assert_has(&String::from_utf8_lossy(&output.stdout), &["0 of 2 workloads adopted"]);
    assert_has(&String::from_utf8_lossy(&output.stderr), &["gave up after 5s", "free ports", "pass --yes"]);
    assert_eq!(specs(), before);
    eventually("the extra pod has gone", || t.pods("app=w").len() == 1);
    holds_for(secs(3), "no rollout starts", || uids() == running && t.list::<ReplicaSet>("").len() == 1);
    assert_eq!(t.jobs_cut(), 0);
}
