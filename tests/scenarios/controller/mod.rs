//! The controller: one label is enough, and it is harmless when it is down or wrong.

mod certificates;
mod chart;
mod confinement;
mod guard;
mod lifecycle;
mod platforms;
mod reader;
mod requests;
mod webhook;

use idlefirst_tests::*;

/// A pod with nothing but the label, for `Test::admit`.
fn labelled() -> Value {
    json!({
        "metadata": {"labels": {"idlefirst.io/mode": "job"}},
        "spec": {"containers": [{"name": "app", "image": BUSYBOX_IMAGE}]},
    })
}

fn patched(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

/// Starts a batch Job of one pod, and its one job. Returns the pod.
fn start_batch_job(t: &Test, name: &str, worker: Workload) -> String {
    let template = worker.arg("once").patch(json!({"spec": {"restartPolicy": "Never"}})).template();
    t.apply_object(json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template},
    }));
    let pod = eventually("the Job has a pod", || t.pods(&format!("job-name={name}")).pop()).name_any();
    t.start_job(&pod, Job::sleep());
    pod
}

/// How many pods the Job has ever had.
fn pods_of_job(history: &History, job: &str) -> usize {
    let of_job = |change: &Change| change.pod.labels().get("job-name").is_some_and(|name| name == job);
    let names = history.all().into_iter().filter(of_job).map(|change| change.pod.name_any());
    names.collect::<std::collections::BTreeSet<_>>().len()
}

fn wait_job_complete(t: &Test, name: &str) {
    eventually("the Job is complete", || {
        t.get::<k8s_openapi::api::batch::v1::Job>(name).and_then(|job| job.status?.completion_time)
    });
}

fn wait_protected(t: &Test, pod: &str) -> Pod {
    t.wait_pod(pod, "is protected", Pod::is_protected)
}
