//! When a pod holds its node, from the first job to `protect-for`.

use std::time::SystemTime;

use idlefirst_tests::*;
use k8s_openapi::api::batch::v1::Job as BatchJob;

use super::{is_released, start_protected_job};

#[test]
fn a_costly_health_check_is_not_work() {
    let t = Test::shared();
    let history = t.history();
    let probe = json!({"exec": {"command": ["/worker", "spin", "200"]}, "periodSeconds": 10, "timeoutSeconds": 9});
    // With no rank by node, other tests' pods cannot cause a write.
    let worker = t.worker("probed").set("idle-after", "10s").set("pack", "false");
    let pod = worker.container(json!({"livenessProbe": probe})).pod();
    // One that is slow to start is first published as having no container.
    let idle =
        t.wait_pod(&pod, "has no work", |pod| pod.annotation(DETAIL).is_some_and(|detail| detail.contains("no work")));
    holds_for(secs(count(25, 180)), "the pod is not written", || t.pod(&pod).annotations() == idle.annotations());
    assert_eq!(history.values(&pod, DO_NOT_DISRUPT), ["-"]);

    t.start_job(&pod, Job::light());
    t.wait_pod(&pod, "is protected by real work", Pod::is_protected);
}

#[test]
fn protection_runs_out_and_stays_off_until_the_pod_has_been_idle() {
    let t = Test::shared();
    let (history, limit) = (t.history(), count(8, 60));
    let pod = t.worker("endless").gauge().set("protect-for", &format!("{limit}s")).pod();
    let started = SystemTime::now();
    t.start_job(&pod, Job::sleep());
    let protected = history.when(&pod, started, |change| change.pod.is_protected());
    let lifted = history.when(&pod, protected, |change| is_released(&change.pod));
    assert!(lifted >= started + secs(limit - 1));
    t.wait_event(&pod, "ProtectionExpired");
    holds_for(secs(limit + 2), "the busy pod has no protection", || {
        let pod = t.pod(&pod);
        pod.state() == Some("busy") && is_released(&pod)
    });

    t.end_jobs(&pod);
    t.wait_state(&pod, "idle");
    let again = SystemTime::now();
    t.start_job(&pod, Job::sleep());
    history.when(&pod, again, |change| change.pod.is_protected());
}

#[test]
fn a_batch_jobs_pod_is_protected_from_start_to_exit() {
    let t = Test::shared();
    let history = t.history();
    let template = t.worker("batch").arg("once").patch(json!({"spec": {"restartPolicy": "Never"}})).template();
    t.apply_object(
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": {"template": template}}),
    );
    let pod = eventually("the Job has a pod", || t.pods("app=batch").pop()).name_any();
    t.wait_pod(&pod, "is protected before it uses any CPU", Pod::is_protected);
    t.start_job(&pod, Job::sleep());
    holds_for(secs(4), "it stays protected", || t.pod(&pod).is_protected());

    t.end_jobs(&pod);
    eventually("the Job succeeds", || t.get::<BatchJob>("batch")?.status?.completion_time);
    t.wait_pod(&pod, "is released", is_released);
    eventually("the watch has seen it all", || history.values(&pod, DO_NOT_DISRUPT) == ["-", "true", "-"]);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_terminating_pod_stays_protected_and_a_service_never_is() {
    let t = Test::shared();
    let job = t.worker("job").gauge().pod();
    let service = t.worker("service").mode("service").gauge().pod();
    t.start_job(&service, Job::sleep());
    start_protected_job(&t, &job);
    t.wait_state(&service, "busy");
    t.delete(&job);
    t.wait_draining(&job);
    holds_for(secs(5), "only the job holds its node", || t.pod(&job).is_protected() && is_released(&t.pod(&service)));
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn young_work_leaves_its_node_free_and_is_still_saved_from_any_eviction() {
    let t = Test::shared();
    let pod = t.worker("young").gauge().set("stop", "signal:TSTP").set("protect-after", "1h").pod();
    t.start_job(&pod, Job::sleep());
    assert!(!t.wait_state(&pod, "busy").is_protected());
    let short = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": {"gracePeriodSeconds": 600}});
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction?dryRun=All", t.namespace);
    eventually("an eviction with little grace is refused", || {
        t.call_api("POST", &path, &short.to_string()).unwrap().status == 429
    });
    assert_eq!(t.evict(&pod, None).status, 201);
    holds_for(secs(5), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.jobs_cut(), 0);
}
