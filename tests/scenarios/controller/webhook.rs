//! Injection at pod creation.

use std::sync::Arc;

use axum::{Json, Router, routing::post};
use idlefirst_controller::server::serve;
use idlefirst_controller::tls::Served;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ResourceQuota;

use super::*;

const GRACE: &str = "terminationGracePeriodSeconds";

#[test]
fn the_label_alone_on_a_template_or_a_namespace_lets_a_deleted_pod_finish() {
    let t = Setup::shared().weight(2).start();
    // The request gets a light job its share of a starved machine.
    let bare = |name| t.worker(name).stock().cpu("200m");
    let by_template = bare("by-template").mode("job").deployment(1).remove(0);
    let stock = bare("stock").pod();
    t.patch_namespace(json!({"metadata": {"labels": {"idlefirst.io/mode": "job"}}}));
    // The API server matches a namespace's labels from a cache of its own.
    eventually("the label counts", || t.admit(&bare("probe").template()).unwrap().has_hook());
    let by_namespace = bare("by-namespace").pod();
    let off = bare("off").mode("off").pod();

    for pod in [&by_template, &by_namespace] {
        t.start_job(pod, Job::light());
    }
    for pod in [&by_template, &by_namespace] {
        wait_protected(&t, pod);
        t.delete(pod);
    }
    for pod in [&stock, &off] {
        t.start_job(pod, Job::sleep());
        t.delete(pod);
        t.wait_gone(pod);
    }
    holds_for(secs(5), "the jobs run on", || t.is_working(&by_template) && t.is_working(&by_namespace));
    assert_eq!(t.cut_runs().into_iter().map(|run| run.worker).collect::<Vec<_>>(), [stock, off]);
    t.wait_gone(&by_template);
    t.wait_gone(&by_namespace);
}

#[test]
fn a_namespace_gives_defaults_and_system_namespaces_are_never_seen() {
    let t = Test::shared();
    t.patch_namespace(json!({"metadata": {"annotations": {"idlefirst.io/drain-timeout": "10m"}}}));
    eventually("the default counts", || t.admit(&labelled()).unwrap().pod["spec"][GRACE] == 630);
    let own = patched(labelled(), json!({"metadata": {"annotations": {"idlefirst.io/drain-timeout": "1m"}}}));
    assert_eq!(t.admit(&own).unwrap().pod["spec"][GRACE], 90);

    for namespace in ["kube-system", SYSTEM_NAMESPACE] {
        assert!(!t.admit_in(namespace, &labelled(), "dryRun=All").unwrap().has_hook(), "{namespace}");
    }
}

#[test]
fn an_injected_pod_keeps_its_qos_class_and_passes_pod_security_a_quota_and_a_limit_range() {
    let t = Test::shared();
    t.restrict_namespace();
    let pod = |resources: Value| {
        t.worker("w")
            .restricted()
            .holds()
            .container(json!({"resources": null}))
            .container(json!({"resources": resources}))
    };
    let class = |resources| {
        let admitted = t.admit(&pod(resources).template()).unwrap();
        assert!(admitted.has_hook(), "{:?}", admitted.warnings);
        admitted.pod["status"]["qosClass"].clone()
    };
    let limits = json!({"cpu": "200m", "memory": "100M"});
    let burstable = json!({"requests": {"cpu": "100m", "memory": "50M"}, "limits": limits});
    assert_eq!(class(json!({})), "BestEffort");

    t.apply(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: all}, spec: {hard:
            {requests.cpu: 9, requests.memory: 9Gi, limits.cpu: 9, limits.memory: 9Gi}}}",
    );
    eventually("the quota is counted", || t.get::<ResourceQuota>("all").and_then(|quota| quota.status?.used));
    eventually("the quota refuses a pod with no limits", || t.admit(&pod(json!({})).stock().template()).is_err());
    assert_eq!(class(burstable.clone()), "Burstable");
    assert_eq!(class(json!({"limits": limits})), "Guaranteed");

    t.apply(
        "{apiVersion: v1, kind: LimitRange, metadata: {name: all}, spec: {limits: [{type: Container,
            min: {cpu: 80m, memory: 20M}, max: {cpu: 300m, memory: 200M}, maxLimitRequestRatio: {cpu: 2, memory: 2}}]}}",
    );
    let tiny = json!({"requests": {"cpu": "1m", "memory": "1Mi"}, "limits": limits});
    eventually("the range refuses a tiny request", || t.admit(&pod(tiny.clone()).stock().template()).is_err());
    eventually("the controller knows the range", || t.admit(&pod(burstable.clone()).template()));
    assert_eq!(class(json!({})), "Guaranteed", "the range's defaults");
    let mut pod_level = pod(burstable.clone()).template();
    pod_level["spec"]["resources"] = json!({"limits": {"cpu": "1", "memory": "1Gi"}});
    assert!(t.admit(&pod_level).unwrap().has_hook(), "pod-level resources under a container maximum");
    // Small as they are, our limits must let the containers run.
    let running = pod(burstable).uninjected().pod();
    t.start_job(&running, Job::sleep());
    wait_protected(&t, &running);
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_pod_from_an_injected_template_is_admitted_as_it_is() {
    let t = Test::shared();
    let pod = patched(labelled(), json!({"apiVersion": "v1", "kind": "Pod"}));
    let injected = t.plugin(&["inject", "-f", "-", "--image", "their/idlefirst:1"], &pod.to_string());
    let injected: Value = serde_json::from_slice(&injected.stdout).unwrap();
    let mut injected = patched(injected, json!({"spec": {"automountServiceAccountToken": false}}));

    let admitted = t.admit(&injected).unwrap();
    injected["metadata"]["labels"] = Value::Null;
    let unseen = t.admit(&injected).unwrap();
    assert!(admitted.has_hook());
    assert_eq!(admitted.pod["spec"], unseen.pod["spec"]);
    assert_eq!(admitted.pod["metadata"]["annotations"], unseen.pod["metadata"]["annotations"]);
}

#[test]
fn a_wrong_setting_is_a_warning_and_a_pod_that_cannot_be_injected_is_admitted_unchanged() {
    let t = Test::shared();
    let mistake = t.worker("mistake").set("drain-timout", "1h").patch(json!({"spec": {"schedulerName": "none"}}));
    let admitted = t.admit(&mistake.template()).unwrap();
    assert!(admitted.has_hook());
    assert!(admitted.warnings[0].contains("did you mean idlefirst.io/drain-timeout?"), "{:?}", admitted.warnings);

    let https = json!({"lifecycle": {"preStop": {"httpGet": {"port": 443, "scheme": "HTTPS"}}}});
    let stuck = |name| t.worker(name).container(https.clone()).patch(json!({"spec": {"schedulerName": "none"}}));
    let admitted = t.admit(&patched(stuck("dry").template(), json!({"metadata": {"name": "dry"}}))).unwrap();
    let unseen = t.admit(&stuck("dry").stock().template()).unwrap();
    assert_eq!(admitted.pod["spec"], unseen.pod["spec"]);
    assert!(admitted.warnings[0].contains("not injected: spec.containers[0].lifecycle.preStop.httpGet.scheme"));

    let bare = stuck("bare").uninjected().create_pod();
    t.apply_object(json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "mistake"},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "mistake"}}, "template": mistake.template()},
    }));
    t.wait_event(&bare, "InjectionFailed: the pod was admitted unchanged");
    t.wait_event("mistake", "SettingNotApplied: idlefirst.io/drain-timout");
    assert_eq!(t.events("dry"), [""; 0], "a dry run leaves no Event");
}

#[test]
fn a_container_that_a_later_webhook_adds_gets_the_hook_and_grace_is_added_once() {
    let t = Test::shared();
    let (configuration, _stop) = add_proxies(&t);
    let pod = eventually("the other webhook runs", || {
        Some(t.admit(&labelled()).unwrap().pod).filter(|pod| pod["spec"]["containers"][1]["name"] == "istio-proxy")
    });
    let command = &pod["spec"]["containers"][1]["lifecycle"]["preStop"]["exec"]["command"];
    assert_eq!((&command[2], &command[3]), (&json!("--container=istio-proxy"), &json!("--measured=app")));
    assert_eq!(pod["spec"][GRACE], 4 * 3600 + 30);
    assert_eq!(pod["spec"]["initContainers"].as_array().unwrap().len(), 1);
    let configurations = kube::Api::<MutatingWebhookConfiguration>::all(t.client.clone());
    t.block_on(configurations.delete(&configuration, &Default::default())).unwrap();
}

/// A mesh's injector. It runs until the sender is dropped.
fn add_proxies(t: &Test) -> (String, tokio::sync::watch::Sender<()>) {
    let identity = t.webhook_identity();
    let served = Arc::new(Served::default());
    served.set(identity.certificate.as_bytes(), identity.key.as_bytes()).unwrap();
    let add = async |Json(review): Json<Value>| {
        let patch =
            json!([{"op": "add", "path": "/spec/containers/-", "value": {"name": "istio-proxy", "image": "proxy"}}]);
        let patch = ByteString(patch.to_string().into());
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let listener = t.block_on(tokio::net::TcpListener::bind((t.ledger_address().ip(), 0))).unwrap();
    let (address, (stop, stopped)) = (listener.local_addr().unwrap(), tokio::sync::watch::channel(()));
    t.spawn(serve(listener, Some(served.acceptor().unwrap()), Router::new().route("/", post(add)), stopped));
    (t.add_webhook(&address.to_string(), &identity, "idlefirst.io/mode"), stop)
}
