//! Pods with no work that would stay for the hours which injection added to their grace. Stock ends each in seconds.

use idlefirst_tests::*;

use crate::grace::stubborn;

/// Creates the pod with the label and as a stock twin.
pub fn twins<'t>(name: &str, shape: impl Fn(&str) -> Workload<'t>) -> [String; 2] {
    [shape(name).create_pod(), shape(&format!("{name}-stock")).stock().create_pod()]
}

fn status(t: &Test, pod: &str) -> Value {
    json!(t.pod(pod).status)
}

fn wait_restart(t: &Test, pods: &[String], list: &str, container: &str) {
    let has_restarted = |own: &Value| {
        own["name"] == container && (own["restartCount"] != 0 || !own["lastState"]["terminated"].is_null())
    };
    for pod in pods {
        eventually(&format!("{container} of {pod} has been ended"), || {
            status(t, pod)[list].as_array().into_iter().flatten().any(has_restarted)
        });
    }
}

#[test]
fn a_pod_that_is_deleted_in_a_deaf_init_container_goes() {
    let t = Test::shared();
    let pods = twins("starting", |name| t.worker(name).stuck_in_init());
    for pod in &pods {
        let is_stuck = |own: &Value| own["name"] == "stuck" && own["state"]["running"].is_object();
        eventually("it is stuck", || {
            status(&t, pod)["initContainerStatuses"].as_array().into_iter().flatten().any(is_stuck)
        });
        t.delete(pod);
    }
    pods.iter().for_each(|pod| t.wait_gone(pod));
}

#[test]
fn a_dead_worker_keeps_neither_the_container_beside_it_nor_the_node() {
    let t = Test::shared();
    let pods = ["crashed", "crashes-in-drain"].map(|name| {
        t.worker(name).gauge().fragile().beside("shipper").patch(json!({"spec": {"restartPolicy": "Never"}})).pod()
    });
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.wait_pod(pod, "is protected", Pod::is_protected);
    }
    t.break_pod(&t.pod(&pods[0]), PodFault::OutOfMemory);
    t.wait_pod(&pods[0], "has let its node go", |pod| !pod.is_protected());
    pods.iter().for_each(|pod| t.delete(pod));
    t.wait_draining(&pods[1]);
    t.break_pod(&t.pod(&pods[1]), PodFault::OutOfMemory);
    pods.iter().for_each(|pod| t.wait_gone(pod));
    // A worker that is short of memory may stop answering its gauge some seconds before it dies.
    eventually("it has a result", || {
        t.events(&pods[1]).iter().any(|event| event.starts_with("WorkCut") || event.starts_with("DrainUnverified"))
    });
    assert_eq!(t.workers_cut(), pods);
}

#[test]
fn a_deaf_container_that_is_stopped_with_no_deletion_gets_its_own_grace() {
    let t = Setup::shared().weight(2).start();
    let deadline = twins("deadline", |name| stubborn(&t, name));
    let post_start = twins("post-start", |name| {
        stubborn(&t, name)
            .container(json!({"lifecycle": {"postStart": {"exec": {"command": ["/worker", "no-such-command"]}}}}))
    });
    let resized = twins("resized", |name| {
        stubborn(&t, name)
            .container(json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]}))
    });
    let probe = json!({"tcpSocket": {"port": 9}, "initialDelaySeconds": 3, "periodSeconds": 1, "failureThreshold": 1});
    let sidecar = twins("sidecar", |name| {
        t.worker(name).gauge().sidecar("mesh", &["--on-term=ignore"], json!({ "livenessProbe": probe }))
    });

    for (ends, grows) in deadline.iter().zip(&resized) {
        t.wait_note(ends, "up");
        t.patch::<Pod>(ends, json!({"spec": {"activeDeadlineSeconds": 1}}));
        t.wait_ready(grows);
        let more = json!({"spec": {"containers": [{"name": "worker", "resources": {"requests": {"cpu": "6m"}}}]}});
        t.kubectl(&["patch", "pod", grows, "--subresource=resize", "-p", &more.to_string()]);
    }
    for pod in &deadline {
        eventually("the pod has failed", || status(&t, pod)["phase"] == "Failed");
    }
    wait_restart(&t, &[post_start, resized].concat(), "containerStatuses", "worker");
    wait_restart(&t, &sidecar, "initContainerStatuses", "mesh");
}

#[test]
fn releases_that_no_agent_heard_or_could_store_are_found_again() {
    let t = Setup::own_node().start();
    let passes_term_on = "trap 'kill $!; wait' TERM; /worker --on-term=ignore & wait";
    let unheard = [stubborn(&t, "hangs").pod(), t.worker("shell").gauge().shell(passes_term_on, &[]).pod()];
    let unstored = stubborn(&t, "unstored").grace(15).pod();
    let once = t.worker("once").gauge().fragile().patch(json!({"spec": {"restartPolicy": "Never"}}));
    let once = once.sidecar("mesh", &["--on-term=ignore"], json!({})).pod();
    // Nothing of this pod changes until its container has gone, so only the kubelet's Event tells the next agent.
    let deaf = stubborn(&t, "deaf").fragile().patch(json!({"spec": {"restartPolicy": "Never"}})).pod();
    t.wait_note("shell", "up");

    t.start_job(&unstored, Job::sleep());
    t.delete(&unstored);
    t.wait_draining(&unstored);
    t.during(Fault::ApiServerCutOff, t.node(), || {
        t.end_jobs(&unstored);
        t.wait_note(&unstored, "signal TERM");
        t.process(t.node(), "/idlefirst-agent").signal("KILL");
    });
    t.wait_gone(&unstored);

    t.without_agent(t.node(), || {
        unheard.iter().for_each(|pod| t.delete(pod));
        [&once, &deaf].iter().for_each(|pod| t.break_pod(&t.pod(pod), PodFault::FailedLiveness));
        unheard.iter().chain([&deaf]).for_each(|pod| _ = t.wait_note(pod, "signal TERM"));
        t.wait_note("once.mesh", "signal TERM");
    });
    for pod in [&once, &deaf] {
        t.wait_pod(pod, "has ended", |pod| json!(pod.status)["phase"] == "Failed");
    }
    unheard.iter().for_each(|pod| t.wait_gone(pod));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_pod_with_a_native_sidecar_goes_after_a_restart_of_the_runtime_in_its_drain() {
    let t = Setup::own_node().start();
    let pod = t.worker("meshed").gauge().sidecar("mesh", &[], json!({})).pod();
    t.start_job(&pod, Job::sleep());
    t.delete(&pod);
    t.wait_draining(&pod);
    holds_for(secs(2), "the job runs on", || t.is_working(&pod));
    t.restart(t.node(), "containerd");
    holds_for(secs(5), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert!(t.wait_note(&pod, "signal TERM") <= t.wait_note("meshed.mesh", "signal TERM"));
    assert_eq!((t.result(t.node(), &pod), t.jobs_cut()), ("clean", 0));
}

/// The kubelet neither runs the hook again nor signals the worker, so only the gate can end its work.
#[test]
fn so_does_one_whose_hook_could_not_start_and_that_takes_job_after_job() {
    let t = Setup::own_node().start();
    let pods = [t.worker("held").grace(1).holds().pod(), t.worker("stock").grace(1).stock().pod()];
    t.start_job(&pods[1], Job::sleep());
    t.endless_queue(Some(Job::sleep().lasting(secs(2))));
    eventually("one job follows another", || t.runs(&pods[0]).len() > 1);
    t.during(Fault::RuntimeRestarted, t.node(), || {
        pods.iter().for_each(|pod| t.delete(pod));
        t.wait_event(&pods[0], "FailedPreStopHook");
    });
    pods.iter().for_each(|pod| t.wait_gone(pod));
    assert_eq!(t.cut_runs().iter().map(Run::pod).collect::<Vec<_>>(), [&pods[1]]);
    t.wait_note(&pods[0], "hold refused");
}

#[test]
fn so_does_one_that_a_failed_probe_was_ending() {
    let t = Setup::own_node().start();
    let worker =
        t.worker("sick").gauge().fragile().arg("--on-term=finish").patch(json!({"spec": {"restartPolicy": "Never"}}));
    let pod = worker.sidecar("mesh", &[], json!({})).pod();
    t.start_job(&pod, Job::sleep());
    t.break_pod(&t.pod(&pod), PodFault::FailedLiveness);
    t.wait_note(&pod, "signal TERM");
    holds_for(secs(2), "the job runs on", || t.is_working(&pod));
    t.restart(t.node(), "containerd");
    holds_for(secs(5), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

/// The control for the agent's right to delete a pod: nothing less ends one that the kubelet has lost.
#[test]
fn a_pod_that_the_kubelet_has_lost_stays_if_the_agent_may_not_delete_it() {
    let t = Setup::own_node().start();
    let policy = |kind: &str, spec: Value| {
        t.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": t.namespace}, "spec": spec}).to_string());
    };
    let deletions = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["DELETE"]});
    let allowed =
        format!("request.namespace != '{}' || !request.userInfo.username.endsWith(':idlefirst-agent')", t.namespace);
    policy(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [deletions]}, "validations": [{"expression": allowed}]}),
    );
    policy("ValidatingAdmissionPolicyBinding", json!({"policyName": t.namespace, "validationActions": ["Deny"]}));
    let pod = t.worker("meshed").gauge().sidecar("mesh", &[], json!({})).pod();
    t.start_job(&pod, Job::sleep());
    t.delete(&pod);
    t.wait_draining(&pod);
    holds_for(secs(2), "the job runs on", || t.is_working(&pod));
    t.restart(t.node(), "containerd");
    holds_for(secs(5), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_note("meshed.mesh", "signal TERM");
    t.wait_event(&pod, "GraceNotEnforced");
    holds_for(secs(count(20, 90)), "the pod stays, though nothing runs in it", || t.exists(&pod));
    t.delete_with_grace(&pod, 0);
}
