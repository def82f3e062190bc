//! Faults of one pod. Its job may be lost, as without idlefirst, but nothing is left behind.

use idlefirst_tests::*;

fn fragile<'t>(t: &'t Test, name: &str) -> Workload<'t> {
    t.worker(name).gauge().fragile()
}

/// One pod in mid-job, and one in mid-drain.
fn working_and_draining(t: &Test) -> [String; 2] {
    let pods = ["working", "draining"].map(|name| fragile(t, name).create_pod());
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.wait_pod(pod, "is protected", Pod::is_protected);
    }
    t.delete(&pods[1]);
    t.wait_draining(&pods[1]);
    pods
}

#[test]
fn a_worker_that_runs_out_of_memory_is_released_and_its_next_life_drains() {
    let t = Test::shared();
    let [working, draining] = working_and_draining(&t);
    for pod in [&working, &draining] {
        t.break_pod(&t.pod(pod), PodFault::OutOfMemory);
    }
    t.wait_gone(&draining);
    let restarted = t.wait_pod(&working, "has restarted, and is released", |pod| {
        pod.restarts() == 1 && pod.state() == Some("idle") && !pod.is_protected()
    });
    assert_eq!(json!(restarted.status)["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 137);

    t.start_job(&working, Job::sleep());
    t.delete(&working);
    holds_for(secs(6), "the next life's job runs on", || t.is_working(&working));
    t.end_jobs(&working);
    t.wait_gone(&working);
    assert_eq!(t.workers_cut(), [working, draining]);
}

/// A failure in mid-job is in `deadlines`.
#[test]
fn a_liveness_probe_that_fails_in_mid_drain_cuts_no_job() {
    let t = Test::shared();
    let [working, draining] = working_and_draining(&t);
    t.break_pod(&t.pod(&draining), PodFault::FailedLiveness);
    assert_eq!(t.http(&draining, WORKER_PORT, "GET", "/healthz").unwrap().status, 500);
    holds_for(secs(8), "the job runs on", || t.is_working(&draining));
    t.end_jobs(&draining);
    t.wait_gone(&draining);
    assert!(t.is_working(&working));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_short_grace_is_kept_to() {
    let t = Test::shared();
    let pods = working_and_draining(&t);
    for pod in &pods {
        t.break_pod(&t.pod(pod), PodFault::ShortGrace);
    }
    for pod in &pods {
        t.wait_gone(pod);
        t.wait_event(pod, "DrainCutShort");
    }
    assert_eq!(t.workers_cut(), pods);
}

#[test]
fn a_pod_that_takes_a_force_deleted_ones_name_inherits_nothing() {
    let t = Test::shared();
    let pods = working_and_draining(&t);
    for pod in &pods {
        let old = t.pod(pod);
        t.break_pod(&old, PodFault::ForceDelete);
        fragile(&t, pod).on_node(old.node()).create_pod();
    }
    let history = t.history();
    for pod in &pods {
        t.wait_note(pod, "signal TERM");
        eventually("the new worker is up", || t.notes(pod).iter().filter(|note| *note == "up").count() == 2);
        t.wait_state(pod, "idle");
        assert_eq!(history.values(pod, DO_NOT_DISRUPT), ["-"]);
        assert!(t.agent_view(pod)["drain"].is_null());
        t.start_job(pod, Job::sleep());
    }
    holds_for(secs(6), "the old pods' ends spare the new ones", || pods.iter().all(|pod| t.is_working(pod)));
    pods.iter().for_each(|pod| drop(t.wait_pod(pod, "is protected", Pod::is_protected)));
    assert_eq!(t.workers_cut(), pods);
}
