//! A busy pod that is removed anyway finishes its job first, and then goes.

use std::time::SystemTime;

use idlefirst_tests::*;

/// Removes the workload's pod in mid-job, beside a stock copy of it, which must lose its job.
fn outlasts_its_grace(t: &Test, shape: impl Fn(Workload) -> Workload, job: Job, remove: impl Fn(&str)) {
    let pod = shape(t.worker("managed")).pod();
    let control = shape(t.worker("control")).stock().arg("--on-term=ignore").pod();
    t.start_job(&pod, job);
    t.start_job(&control, Job::sleep());
    t.wait_state(&pod, "busy");

    remove(&pod);
    remove(&control);
    holds_for(secs(count(8, 30)), "the job runs on undisturbed", || t.is_working(&pod) && t.notes(&pod) == ["up"]);
    t.wait_gone(&control);
    assert!(t.pod(&pod).is_terminating() && t.pod(&pod).is_protected());

    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.notes(&pod), ["up", "signal TERM"]);
    assert!(!t.events(&pod).iter().any(|event| event.contains("FailedPreStopHook")));
    assert_eq!(t.workers_cut(), [control]);
}

#[test]
fn a_deleted_pod_finishes_a_job_seen_by_its_cpu_alone() {
    let t = Setup::shared().weight(2).start();
    // On a starved machine a light job stalls.
    outlasts_its_grace(
        &t,
        |worker| worker.set("idle-after", "10s").sees_light_jobs(),
        Job::light(),
        |pod| t.delete(pod),
    );
}

#[test]
fn an_evicted_pod_finishes_its_job() {
    let t = Test::shared();
    outlasts_its_grace(&t, |worker| worker.gauge(), Job::sleep(), |pod| assert_eq!(t.evict(pod, None).status, 201));
}

#[test]
fn a_distroless_read_only_pod_in_a_restricted_namespace_finishes_its_job() {
    let t = Test::shared();
    t.restrict_namespace();
    let other_user = json!({"spec": {"securityContext": {"runAsUser": 12345}}});
    outlasts_its_grace(&t, |w| w.gauge().restricted().patch(other_user.clone()), Job::sleep(), |pod| t.delete(pod));
}

#[test]
fn a_proxy_outlives_the_work() {
    let t = Test::shared();
    let pod = t.worker("managed").gauge().beside("envoy").pod();
    let control = t.worker("control").beside("envoy").stock().arg("--on-term=finish").grace(600).pod();
    let proxy = |pod: &str| format!("{pod}.envoy");
    for pod in [&pod, &control] {
        t.wait_note(&proxy(pod), "up");
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }

    t.wait_note(&proxy(&control), "signal TERM");
    assert!(t.is_working(&control), "stock Kubernetes ends the proxy under the job");
    holds_for(secs(6), "the proxy is left alone", || t.notes(&proxy(&pod)) == ["up"]);

    t.end_jobs(&pod);
    t.wait_note(&proxy(&pod), "signal TERM");
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn the_apps_own_pre_stop_runs_once_before_the_wait() {
    let t = Test::shared();
    let own_hooks = [
        ("exec", json!({"exec": {"command": ["/worker", "note", "own"]}})),
        ("http", json!({"httpGet": {"port": WORKER_PORT, "path": "/note/own"}})),
    ];
    let pods =
        own_hooks.map(|(name, hook)| t.worker(name).gauge().container(json!({"lifecycle": {"preStop": hook}})).pod());
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
        t.wait_note(pod, "own");
    }
    holds_for(secs(5), "the jobs run on", || pods.iter().all(|pod| t.is_working(pod)));
    for pod in &pods {
        t.end_jobs(pod);
        t.wait_gone(pod);
        assert_eq!(t.notes(pod), ["up", "own", "signal TERM"]);
    }
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn the_apps_own_pre_stop_sleep_delays_an_idle_pod() {
    let t = Test::shared();
    let pod = t
        .worker("sleeps")
        .gauge()
        .grace(10)
        .container(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}))
        .pod();
    let deleted = SystemTime::now();
    t.delete(&pod);
    assert!(t.wait_note(&pod, "signal TERM") >= deleted + secs(5));
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_mistyped_key_spoils_only_itself() {
    let t = Test::shared();
    outlasts_its_grace(
        &t,
        |worker| worker.gauge().set("idle-aftr", "5s").uninjected(),
        Job::sleep(),
        |pod| t.delete(pod),
    );
    t.wait_event("managed", "did you mean idlefirst.io/idle-after?");
}

#[test]
fn a_pre_stop_that_ends_the_worker_or_a_native_sidecar_runs_after_the_work() {
    let t = Test::shared();
    let sidecars_own =
        json!({"lifecycle": {"preStop": {"exec": {"command": ["/worker", "--name=mesh", "note", "own"]}}}});
    let shape = |name| {
        let worker = t.worker(name).gauge().shell("exec /worker", &[]).pre_stop(&["/shell/kill", "1"]);
        worker.sidecar("mesh", &[], sidecars_own.clone())
    };
    let (pod, stock) = (shape("managed").create_pod(), shape("stock").stock().create_pod());
    for pod in [&pod, &stock] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
    }
    t.wait_gone(&stock);
    holds_for(secs(3), "nothing has run yet", || t.notes(&pod) == ["up"] && t.notes("managed.mesh") == ["up"]);
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.notes("managed.mesh"), ["up", "own", "signal TERM"]);
    assert_eq!(t.workers_cut(), [stock]);
}

#[test]
fn an_app_at_the_edge_of_its_memory_limit_finishes_as_it_does_on_stock() {
    let t = Test::shared();
    let shape = |name| {
        t.worker(name)
            .gauge()
            .arg("--on-term=finish")
            .grace(200)
            .container(json!({"resources": {"limits": {"memory": "64Mi"}}}))
    };
    let pods = [shape("managed").pod(), shape("stock").stock().pod()];
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.http(pod, WORKER_PORT, "POST", "/fill/62800").unwrap();
        t.delete(pod);
    }
    t.wait_draining(&pods[0]);
    t.wait_note(&pods[1], "signal TERM");
    pods.iter().for_each(|pod| t.end_jobs(pod));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_task_in_a_labelled_namespace_is_guarded_and_is_cancelled_by_its_deletion() {
    let t = Test::shared();
    t.patch_namespace(json!({"metadata": {"labels": {"idlefirst.io/mode": "job"}}}));
    let pod = t.worker("task").stock().patch(json!({"spec": {"restartPolicy": "Never"}})).pod();
    t.start_job(&pod, Job::light());
    t.wait_pod(&pod, "is protected", Pod::is_protected);
    eventually("an eviction is refused", || t.would_refuse_eviction(&pod));
    t.delete(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.workers_cut(), [pod]);
}

#[test]
fn keys_that_a_restore_copied_follow_the_new_pod() {
    let t = Test::shared();
    let pod = t.worker("saved").gauge().pod();
    t.start_job(&pod, Job::sleep());
    let saved = t.wait_pod(&pod, "is protected", Pod::is_protected);
    let metadata = json!({"name": "restored", "labels": saved.labels(), "annotations": saved.annotations()});
    t.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": saved.spec}));
    t.wait_pod("restored", "is idle", |pod| pod.state() == Some("idle") && pod.annotation(DO_NOT_DISRUPT).is_none());
    t.start_job("restored", Job::sleep());
    t.wait_pod("restored", "is protected", Pod::is_protected);
    assert_eq!(t.jobs_cut(), 0);
}
