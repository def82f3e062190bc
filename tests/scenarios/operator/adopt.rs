//! From a workload that runs already to a managed one.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::ResourceQuota;

use super::{assert_has, assert_refused, printed, status_rows};

fn start_adopting(t: &Test, workload: &str) -> Child {
    let mut plugin = t.command(repository("target/debug/kubectl-idlefirst"));
    plugin.args(["adopt", workload, "--mode=job", "-n", &t.namespace]).env("NO_PROXY", "*");
    plugin.stdout(Stdio::null()).spawn().unwrap()
}

fn wait_hooked(t: &Test, app: &str, count: usize) {
    eventually(&format!("{count} pods have the hook"), || {
        t.pods(&format!("app={app}")).iter().filter(|pod| pod.has_hook() && pod.is_ready()).count() == count
    });
}

/// Of three pods, the first two are in mid-job. The first run is killed once it has replaced the idle one.
fn is_adopted_in_two_runs(t: &Test, workload: &str, pods: &[String]) {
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
fn the_readmes_path_leads_from_a_dry_run_to_a_managed_workload() {
    let t = Setup::private(1).without_chart().start();
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let block =
        readme.split("## A workload that runs already").nth(1).and_then(|rest| rest.split("```").nth(1)).unwrap();
    let lines: Vec<_> =
        block.lines().skip(1).map(|line| line.replace(" jobs ", &format!(" {} ", t.namespace))).collect();
    let [dry_run, label, report, go_live, adopt] = &lines[..] else { panic!("{lines:?}") };
    let shell = |line: &str| {
        let mut bash = t.command("bash");
        bash.args(["-ec", &format!("PATH=$PWD/target/debug:$PATH; {line}")])
            .current_dir(repository(""))
            .env("NO_PROXY", "*");
        bash
    };
    let run = |line: &str| {
        let output = shell(line).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    let pods = t.worker("worker").gauge().unlabelled().deployment(6);
    pods.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    run(dry_run);
    run(label);
    eventually("status shows six busy pods", || {
        status_rows(&t, "").iter().filter(|row| row["state"] == "busy").count() == 6
    });
    assert_has(&printed(&t, &format!("why {}", pods[0])), &["This is a dry run", "gauge 1"]);
    assert_has(&printed(&t, "doctor --ignore=no-stop"), &["1 managed workload"]);
    assert!(t.pods("idlefirst.io/mode").is_empty());
    t.scale("worker", 0);
    eventually("the report has them all", || {
        let report: Value = serde_json::from_str(&printed(&t, "report -o json")).unwrap();
        let worker = &report["workloads"][0];
        (worker["name"] == "worker" && worker["cut"] == 6 && worker["clean"] == 0).then_some(()).ok_or(report)
    });
    assert_has(&run(report), &["deployment/worker 0 6 0 6", "6 pods lost work"]);
    assert_eq!(t.jobs_cut(), 6);

    let pod = t.scale("worker", 1).remove(0);
    t.start_job(&pod, Job::sleep());
    assert_refused(&t, "adopt deployment/worker", "dry run");
    run(go_live);
    let mut adopting = shell(adopt).spawn().unwrap();
    t.wait_state(&pod, "busy");
    holds_for(secs(5), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    assert!(eventually("adopt ends", || adopting.try_wait().unwrap()).success());
    wait_hooked(&t, "worker", 1);
    assert_eq!(t.jobs_cut(), 6);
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

    t.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {minAvailable: 2, selector: {}}}");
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
