//! Scaling on work: CPU demand, bursts, and metrics for the HPA.

mod burst_limits;
mod bursts;
mod custom_metrics;
mod demand;
mod hpas;
mod keda;
mod recipes;

use idlefirst_tests::scaling::*;
use idlefirst_tests::*;

/// One node of two cores, whatever the machine has, with bursts that end after a few quiet seconds.
fn burst_cluster(setup: Setup, shrink_after: &str) -> Test {
    let t = setup.without_chart().start();
    t.add_node(1, &["--cpu", "2000"]);
    t.install(&["bursts.enabled=true", &format!("bursts.shrinkAfter={shrink_after}"), "controller.replicas=1"]);
    t
}

/// A service whose limit keeps its load small. Any job loads it.
fn small_service<'t>(t: &'t Test, name: &str) -> Workload<'t> {
    t.worker(name).quick_service().cpu_between("20m", "100m").set("burst-cpu", "90m")
}

/// Waits until the Event and the agent's API both give this reason.
#[track_caller]
fn wait_refusal(t: &Test, pod: &str, why: &str) {
    assert!(t.wait_event(pod, why).starts_with("BurstRefused: idlefirst.io/burst-cpu"));
    eventually("the agent's API says why", || {
        let view = t.agent_view(pod);
        let says = [&view["burst"]["refused"], &view["problems"]].iter().all(|text| text.to_string().contains(why));
        says.then_some(()).ok_or(view)
    });
}

/// The CPU requests that a pod has had, in order.
fn requests(history: &History, pod: &str) -> Vec<String> {
    let mut requests: Vec<_> = history.of(pod).iter().map(|change| cpu_request(&change.pod)).collect();
    requests.dedup();
    requests
}

fn example(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("deploy/examples/scaling/{name}"))).unwrap()
}

/// Waits until the webhook would give a new replica of the Deployment this CPU request.
#[track_caller]
fn wait_admitted_at(t: &Test, deployment: &str, request: &str) {
    let set = t.list::<k8s_openapi::api::apps::v1::ReplicaSet>(&format!("app={deployment}")).remove(0);
    let mut template = json!(set.spec)["template"].take();
    template["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set.name_any(), "uid": set.uid(), "controller": true},
    ]);
    eventually(&format!("a new replica is admitted at {request}"), || {
        let admitted = t.admit(&template)?;
        let cpu = &admitted.pod["spec"]["containers"][0]["resources"]["requests"]["cpu"];
        (admitted.has_hook() && cpu == request).then_some(()).ok_or(cpu.to_string())
    });
}
