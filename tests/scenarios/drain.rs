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
fn with_the_agent_away_pods_start_drain_and_end() {
    let t = Setup::private(1).weight(4).start();
    let by_cpu = t.worker("by-cpu").sees_light_jobs().set("idle-after", "5s").pod();
    let caught_midway = t.worker("caught-midway").gauge().pod();
    t.start_job(&caught_midway, Job::sleep());
    t.delete(&caught_midway);
    t.wait_draining(&caught_midway);

    t.stop_agents();
    let by_gauge = t.worker("by-gauge").gauge().pod();
    let control = t.worker("control").stock().pod();
    // Its process 1 has no handler for TERM, so it takes an agent to end it.
    let deaf = t.worker("deaf").gauge().shell("/worker --slots=0; true", &[]).pod();
    t.delete(&deaf);
    for (pod, job) in [(&by_cpu, Job::light()), (&by_gauge, Job::sleep()), (&control, Job::sleep())] {
        t.start_job(pod, job);
        t.delete(pod);
    }
    let pods = [by_cpu, caught_midway, by_gauge];
    holds_for(secs(10), "the jobs run on", || pods.iter().all(|pod| t.is_working(pod)));
    t.wait_gone(&control);
    pods.iter().for_each(|pod| t.end_jobs(pod));
    pods.iter().for_each(|pod| t.wait_gone(pod));

    eventually("its drain is over", || t.logs(&deaf, "worker").contains("released"));
    t.start_agents();
    t.wait_gone(&deaf);
    assert_eq!(t.workers_cut(), [control]);
}
