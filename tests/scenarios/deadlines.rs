//! Every wait has a deadline: the hook stops waiting for a job that would otherwise run for ever.

use std::time::SystemTime;

use idlefirst_tests::*;

/// A pod that is deleted in mid-job, and a moment from just before that.
fn draining(t: &Test, workload: Workload) -> (String, SystemTime) {
    let pod = workload.gauge().pod();
    t.start_job(&pod, Job::sleep());
    t.wait_state(&pod, "busy");
    let deleted = SystemTime::now();
    t.delete(&pod);
    (pod, deleted)
}

#[test]
fn the_drain_timeout_ends_the_wait_with_an_event() {
    let t = Test::shared();
    let (pod, deleted) = draining(&t, t.worker("endless").set("drain-timeout", "8s").grace(60));
    assert!(t.wait_note(&pod, "signal TERM") >= deleted + secs(8));
    t.wait_event(&pod, "drain timeout");
    t.wait_gone(&pod);
    assert_eq!(t.workers_cut(), [pod]);
}

/// The kubelet ignores a second delete, and would leave the hook its four hours. The API server counts the new grace from
/// the first deletion, and makes it 1 s if that is past.
#[test]
fn a_later_deletion_leaves_the_time_that_it_grants_from_then_on() {
    let t = Test::shared();
    let [(clamped, _), (counted, deleted)] = ["clamped", "counted"].map(|name| draining(&t, t.worker(name)));
    t.wait_draining(&clamped);
    holds_for(secs(9), "the jobs run on", || t.is_working(&clamped) && t.is_working(&counted));
    let granted = SystemTime::now();
    // One grant is longer than its drain so far and one is shorter, however slowly the pods have started.
    let pods = [(counted, granted.duration_since(deleted).unwrap().as_secs() as u32 + 6), (clamped, 7)];
    pods.iter().for_each(|(pod, grant)| t.delete_with_grace(pod, *grant));
    for (pod, grant) in &pods {
        assert!(t.wait_note(pod, "signal TERM") >= granted + secs(u64::from(*grant) - 2), "{pod}");
        t.wait_event(pod, "WorkCut");
    }
    assert_eq!(t.workers_cut(), ["clamped", "counted"]);
}

/// The kubelet would let the hook and the job run on, with no pod left to show for them.
#[test]
fn a_force_delete_ends_the_wait() {
    let t = Test::shared();
    let (pod, _) = draining(&t, t.worker("forced"));
    t.wait_draining(&pod);
    assert_eq!(t.notes(&pod), ["up"]);
    t.delete_with_grace(&pod, 0);
    t.wait_note(&pod, "signal TERM");
    eventually("the worker has died", || !t.is_working(&pod));
    assert_eq!(t.workers_cut(), [pod]);
}

#[test]
fn a_failed_liveness_probe_brings_term_at_once_and_the_next_life_drains_in_full() {
    let t = Test::shared();
    let probe = json!({"livenessProbe": {
        "httpGet": {"port": WORKER_PORT, "path": "/healthz"}, "initialDelaySeconds": 2, "periodSeconds": 1, "timeoutSeconds": 30,
    }});
    let probed = |name| t.worker(name).gauge().container(probe.clone());
    let pods =
        [probed("stuck").pod(), probed("finishes").arg("--on-term=finish").pod(), probed("control").stock().pod()];
    let [stuck, finishes, control] = &pods;
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        t.http(pod, WORKER_PORT, "POST", "/sicken").unwrap();
    }
    t.wait_note(finishes, "signal TERM");
    holds_for(secs(8), "the job outlasts the pod's own grace", || t.is_working(finishes));
    t.end_jobs(finishes);
    for pod in &pods {
        t.wait_pod(pod, "has restarted", |pod| pod.restarts() == 1 && pod.is_ready());
        assert!(t.notes(pod).contains(&"signal TERM".into()));
    }

    t.start_job(stuck, Job::sleep());
    t.delete(stuck);
    holds_for(secs(6), "the next life's job runs on", || t.is_working(stuck));
    t.end_jobs(stuck);
    t.wait_gone(stuck);
    assert_eq!(t.workers_cut(), [stuck.as_str(), control]);
}
