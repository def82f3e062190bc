//! What the controller adds to the creation of a pod, and its memory in a large cluster.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use idlefirst_core::objects::time::Moment;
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

/// A review of the pod as the API server sends it, with its defaults filled in.
fn review(t: &Test) -> String {
    let mut pod = t.admit(&template(t).stock().template()).unwrap().pod;
    json_patch::merge(&mut pod, &json!({"metadata": template(t).template()["metadata"]}));
    t.review(json!({ "object": pod }))
}

/// Both are whole calls over TLS, in turns.
fn own_time(t: &Test) -> Row {
    let (full, empty, webhooks) = (review(t), t.review(json!({})), t.webhooks());
    let call = |path, body: &str, says| {
        let mut reply = None;
        let took = millis_of(|| reply = webhooks.post(path, body).ok());
        assert!(reply.is_some_and(|reply| reply.body.contains(says)));
        took
    };
    let pair = |_| (call("/inject/pod", &full, "JSONPatch"), call("/check", &empty, "answers"));
    let (injecting, bare): (Vec<_>, Vec<_>) = (0..size(200, 5000)).map(pair).unzip();
    let baseline = percentile(&bare, 99);
    Row::at_most("A call that injects a pod, p99, within 1 ms", percentile(&injecting, 99), baseline + 1.0, "ms")
        .beside("an empty call", baseline, "ms")
}

/// Starts a webhook that gives pods with the label `fixed` the patch that idlefirst gives. It ends with this thread.
fn start_fixed_webhook(t: &Test) {
    let (answer, identity) = (t.webhooks().post("/inject/pod", review(t)).unwrap().json(), t.webhook_identity());
    let mut webhook = Command::new("setpriv");
    webhook.arg("--pdeathsig=KILL").arg(repository("target/image/fixed-webhook"));
    webhook.args([&t.ledger_address().ip().to_string(), &identity.certificate, &identity.key]);
    webhook.arg(answer["response"]["patch"].as_str().unwrap());
    let output = webhook.stdout(Stdio::piped()).spawn().unwrap().stdout.unwrap();
    t.add_webhook(&BufReader::new(output).lines().next().unwrap().unwrap(), &identity, "fixed");
}

/// In turns, so that all see the same machine.
fn creation(t: &Test) -> Row {
    start_fixed_webhook(t);
    let unlabelled = template(t).patch(json!({"metadata": {"labels": {"idlefirst.io/mode": null}}}));
    let fixed = unlabelled.clone().patch(json!({"metadata": {"labels": {"fixed": "true"}}})).template();
    let (injected, unlabelled) = (template(t).template(), unlabelled.template());
    eventually("the fixed webhook is called", || t.admit(&fixed).unwrap().has_hook());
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
    let (kinds, mut times) = ([(&injected, true), (&fixed, true), (&unlabelled, false)], [const { Vec::new() }; 3]);
    let (mut order, mut random) = ([0, 1, 2], fastrand::Rng::with_seed(1));
    for _ in 0..size(50, 500) {
        // What one creation sets off in the cluster slows the next.
        random.shuffle(&mut order);
        order.iter().for_each(|&kind| times[kind].push(create(kinds[kind].0, kinds[kind].1)));
    }
    let [injected, fixed, unlabelled] = times.map(|times| percentile(&times, 50));
    Row::at_most("Creating an injected pod, median, within 1.15x", injected, 1.15 * fixed, "ms").beside(
        &format!("with no webhook: {unlabelled:.2} ms; with one that returns the same patch, fixed"),
        fixed,
        "ms",
    )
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
