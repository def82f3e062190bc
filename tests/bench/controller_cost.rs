//! What the controller adds to the creation of a pod, and its memory in a large cluster.

use std::time::{Instant, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use idlefirst_core::time::Moment;
use idlefirst_tests::report::{Row, percentile, size};
use idlefirst_tests::*;
use kube::api::{Patch, PatchParams};

const CONTROLLER: &str = "/idlefirst-controller .* serve";

fn start() -> Test {
    Setup::private(1).value("controller.replicas=1").start()
}

pub fn webhook() -> Vec<Row> {
    let t = start();
    vec![own_time(&t), creation(&t)]
}

pub fn cache() -> Vec<Row> {
    vec![memory(&start())]
}

/// A worker with a preset and a proxy. No scheduler takes it, so nothing runs.
fn template(t: &Test) -> Workload<'_> {
    t.worker("w").set("preset", "sidekiq").beside("envoy").patch(json!({"spec": {"schedulerName": "none"}}))
}

fn millis_of(call: impl FnOnce()) -> f64 {
    let start = Instant::now();
    call();
    start.elapsed().as_secs_f64() * 1000.0
}

/// The whole call over TLS, so the webhook's own time is less.
fn own_time(t: &Test) -> Row {
    let mut pod = t.admit(&template(t).stock().template()).unwrap().pod;
    json_patch::merge(&mut pod, &json!({"metadata": template(t).template()["metadata"]}));
    let review = |pod: &Value| {
        let request = json!({"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": t.namespace, "object": pod});
        json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string()
    };
    let (full, empty, webhooks) = (review(&pod), review(&Value::Null), t.webhooks());
    let call = |path, body: &str, says| millis_of(|| assert!(webhooks.post(path, body).unwrap().body.contains(says)));
    let pair = |_| (call("/inject/pod", &full, "JSONPatch"), call("/check", &empty, "answers"));
    let (injecting, bare): (Vec<_>, Vec<_>) = (0..size(200, 5000)).map(pair).collect();
    Row::at_most("Webhook's time per pod, with the call, p99", percentile(&injecting, 99), 2.0, "ms").beside(
        "a call that does nothing",
        percentile(&bare, 99),
        "ms",
    )
}

/// In turns, so that both see the same machine.
fn creation(t: &Test) -> Row {
    let (with, without) = (template(t).template(), template(t).stock().template());
    let path = format!("/api/v1/namespaces/{}/pods", t.namespace);
    // This program is not optimized, so its own reading and writing of JSON stay outside the time.
    let create = |template: &Value, hooked| {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p-"}});
        json_patch::merge(&mut pod, template);
        let (body, mut reply) = (pod.to_string(), None);
        let took = millis_of(|| reply = t.call_api("POST", &path, &body).ok());
        assert_eq!(reply.map(|reply| (reply.status, reply.body.contains("drain-hook"))), Some((201, hooked)));
        took
    };
    let (with, without): (Vec<_>, Vec<_>) =
        (0..size(50, 500)).map(|_| (create(&with, true), create(&without, false))).collect();
    let baseline = percentile(&without, 50);
    Row::at_most("Pod creation with the webhook, median, within 1.5x", percentile(&with, 50), 1.5 * baseline, "ms")
        .beside("the same pod with no label", baseline, "ms")
}

/// Every pod is injected and protected, which is the most that the cache keeps.
fn memory(t: &Test) -> Row {
    let resident = || t.process("node1", CONTROLLER).resident_mb();
    let (before, wanted) = (resident(), size(300, 10_000));
    let now = Moment::from(SystemTime::now());
    let protection = json!({"status": "held", "since": now, "until": now + secs(86_400)});
    let detail = json!({"v": 1, "state": "busy", "since": now, "why": "process: 3", "protection": protection});
    let published = json!({
        STATE: "busy", DETAIL: detail.to_string(), COST: "1000", DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false",
    });
    let pod = template(t).patch(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": published}}));
    let (pod, pods, as_agent) = (pod.template(), t.api::<Pod>(), PatchParams::apply("idlefirst-agent"));
    let create = async |number| {
        let (name, mut pod) = (format!("worker-5d8f7c9b64-{number:05}"), pod.clone());
        pod["metadata"]["name"] = name.as_str().into();
        pods.patch(&name, &as_agent, &Patch::Apply(pod)).await.map(drop)
    };
    let others = t.controller_metric("managed_pods");
    t.block_on(stream::iter(0..wanted).map(create).buffer_unordered(4).try_collect::<()>()).unwrap();
    let all_cached =
        || eventually("the cache has them", || t.controller_metric("managed_pods") >= others + f64::from(wanted));
    all_cached();
    let watched = resident();
    assert_eq!(t.evict("worker-5d8f7c9b64-00000", Some(1)).status, 429, "they are cached as protected");

    // A new replica lists them all at once.
    t.kubectl(&["delete", "pod", "-n", SYSTEM_NAMESPACE, &t.controllers()[0].name_any()]);
    all_cached();
    Row::at_most(&format!("Controller resident memory at {wanted} pods"), watched.max(resident()), 64.0, "MB").beside(
        "before they were made",
        before,
        "MB",
    )
}
