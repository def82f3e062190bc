//! Faults of idlefirst, the node and the API server, each in mid-job and in mid-drain.

use std::time::SystemTime;

use idlefirst_tests::Fault::*;
use idlefirst_tests::*;

const NODE: &str = "node1";

/// A pod that is seen by its holds, and one that is seen by its gauge and stopped by a signal.
struct Pair {
    held: String,
    gauged: String,
}

impl Pair {
    fn both(&self) -> [&str; 2] {
        [&self.held, &self.gauged]
    }

    /// Also starts an idle pod, and returns it.
    fn at_work(t: &Test, round: usize) -> (Self, String) {
        let worker = |kind: &str| t.worker(&format!("{kind}-{round}")).grace(1);
        let held = worker("held").holds().create_pod();
        let gauged = worker("gauged").gauge().set("stop", "signal:TSTP").create_pod();
        let late = worker("late").gauge().create_pod();
        let pair = Self { held, gauged };
        for pod in pair.both() {
            t.start_job(pod, Job::sleep());
            t.wait_pod(pod, "is protected", Pod::is_protected);
        }
        t.wait_state(&late, "idle");
        (pair, late)
    }
}

/// Each round's working pair is the next one's draining pair.
#[test]
fn no_fault_of_the_agent_the_node_or_the_api_server_cuts_a_job_or_drops_protection() {
    let t = Setup::private(1).faults().weight(2).start();
    let history = t.history();
    let control = t.worker("control").stock().pod();
    t.start_job(&control, Job::sleep());
    t.delete(&control);

    let (mut draining, spare) = Pair::at_work(&t, 0);
    t.delete(&spare);
    for (round, &fault) in Fault::ALL.iter().enumerate() {
        println!("{fault:?}");
        let (working, late) = Pair::at_work(&t, round + 1);
        for pod in draining.both() {
            t.delete(pod);
            t.wait_draining(pod);
        }
        // After a restart of the API server the watch can be behind.
        history.when(&late, SystemTime::UNIX_EPOCH, |change| change.pod.state() == Some("idle"));
        let pods = [draining.both(), working.both()].concat();
        let since = SystemTime::now();
        t.during(fault, NODE, || {
            t.start_job(&late, Job::sleep());
            // Longer than the agent waits for a call, or a hook for the agent.
            let length = secs(if matches!(fault, ApiServerSlow | ApiServerCutOff) { 12 } else { 5 });
            holds_for(length, "every job runs on", || pods.iter().all(|pod| t.is_working(pod)));
            if fault.silences_the_agent() {
                assert_eq!(history.values(&late, DO_NOT_DISRUPT), ["-"], "the fault had no effect");
            }
            if !matches!(fault, RuntimeRestarted | KubeletRestarted) {
                t.end_jobs(&draining.gauged);
                t.wait_note(&draining.gauged, "signal TERM");
            }
        });
        t.wait_pod(&late, "is protected, so the agent has caught up", Pod::is_protected);
        assert!(working.both().iter().all(|pod| t.is_working(pod)) && t.is_working(&draining.held));
        for pod in working.both().into_iter().chain([&*draining.held]) {
            let unprotected =
                history.of(pod).into_iter().find(|change| change.at > since && !change.pod.is_protected());
            assert!(unprotected.is_none(), "{unprotected:?}");
        }

        for pod in [&draining.held, &draining.gauged, &late] {
            t.end_jobs(pod);
        }
        t.wait_pod(&late, "is released", |pod| pod.state() == Some("idle") && !pod.is_protected());
        t.delete(&late);
        t.wait_gone(&draining.gauged);
        let stops = t.notes(&draining.gauged).into_iter().filter(|note| note == "signal TSTP");
        assert_eq!(stops.count(), 1);
        // The kubelet forgets a pod with a native sidecar until its own restart: see docs/drain.md.
        if fault != RuntimeRestarted {
            t.wait_gone(&draining.held);
        }
        draining = working;
    }
    for pod in draining.both() {
        t.delete(pod);
        t.end_jobs(pod);
    }
    eventually("every pod has ended", || t.pods("").is_empty());
    assert_eq!(t.workers_cut(), [control]);
}

#[test]
fn a_pod_that_is_made_in_a_labelled_namespace_while_the_controller_is_down_is_protected() {
    let t = Setup::private(1).faults().start();
    t.patch_namespace(json!({"metadata": {
        "labels": {"idlefirst.io/mode": "job"}, "annotations": {"idlefirst.io/gauge": format!(":{WORKER_PORT}/metrics#jobs_running")},
    }}));
    t.during(Fault::ControllerDown, "node1", || {
        let pod = t.worker("missed").stock().pod();
        t.start_job(&pod, Job::sleep());
        assert!(t.wait_pod(&pod, "is protected", Pod::is_protected).cost().is_some());
        t.wait_event(&pod, "HookMissing");
    });
    eventually("the guard refuses to evict it", || t.would_refuse_eviction("missed"));
    assert_eq!(t.jobs_cut(), 0);
}
