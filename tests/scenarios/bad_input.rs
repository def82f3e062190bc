//! A bad pod is `unknown`, with a reason, and harms neither its neighbours nor the agent.

use idlefirst_tests::*;

#[track_caller]
fn wait_unknown(t: &Test, pod: &str, reason: &str) {
    let published = t.wait_state(pod, "unknown");
    assert!(published.cost() >= Some(0), "unknown is not idle");
    eventually(&format!("the reason for {pod} has {reason:?}"), || {
        let view = t.agent_view(pod);
        if view["reason"].as_str().is_some_and(|given| given.contains(reason)) { Ok(()) } else { Err(view) }
    });
}

/// Follows a neighbour through a job, and checks that the same agent saw it all.
fn a_neighbour_is_served(t: &Test, agent_before: &Pod) {
    let pod = t.worker("neighbour").gauge().on_node("node1").pod();
    t.wait_state(&pod, "idle");
    t.start_job(&pod, Job::sleep());
    t.wait_state(&pod, "busy");
    t.delete(&pod);
    holds_for(secs(4), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    let agent = t.agent("node1");
    assert_eq!((agent.uid(), agent.restarts()), (agent_before.uid(), agent_before.restarts()));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_wrong_annotation_is_named_and_can_be_fixed_in_place() {
    let t = Test::shared();
    let agent = t.agent("node1");
    let worker = |name| t.worker(name).on_node("node1").uninjected();
    let value = worker("wrong-value").set("cpu", "5O").pod();
    let key = worker("wrong-key").set("drain-timout", "1h").pod();
    wait_unknown(&t, &value, "idlefirst.io/cpu");
    wait_unknown(&t, &key, "drain-timeout");
    t.wait_event(&key, "did you mean idlefirst.io/drain-timeout?");
    a_neighbour_is_served(&t, &agent);

    t.patch::<Pod>(&value, json!({"metadata": {"annotations": {"idlefirst.io/cpu": "50m"}}}));
    t.wait_state(&value, "idle");
}

#[test]
fn a_gauge_that_hangs_never_ends_or_is_garbage_is_unknown() {
    let t = Setup::shared().weight(3).start();
    let agent = t.agent("node1");
    let faults = [("hang", "in time"), ("huge", "MiB"), ("garbage", "neither metrics")];
    for (fault, _) in faults {
        let gauge = format!(":{WORKER_PORT}/bad/{fault}#jobs_running");
        t.worker(fault).set("gauge", &gauge).on_node("node1").uninjected().pod();
    }
    for (fault, reason) in faults {
        wait_unknown(&t, fault, reason);
    }
    a_neighbour_is_served(&t, &agent);
}
