//! `custom.metrics.k8s.io`, through the real aggregator.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;

use super::*;

#[test]
fn the_metrics_api_is_off_by_default() {
    assert_eq!(Test::shared().call_api("GET", CUSTOM_METRICS, "").unwrap().status, 404);
}

#[test]
fn the_metrics_api_gives_known_pods_values_to_those_who_may_read_them() {
    let t = Setup::private(2).quick_hpas().value("customMetrics.enabled=true").value("controller.replicas=1").start();
    let deploy = |name, node| t.worker(name).gauge().uninjected().on_node(node).deployment(1).remove(0);
    let (worker, api, web) = (deploy("worker", "node1"), deploy("api", "node1"), deploy("web", "node2"));
    let unknown = t.worker("unknown").set("gauge", ":1/metrics#none").uninjected().pod();
    let stock = t.worker("stock").stock().pod();
    t.start_job(&worker, Job::sleep());
    t.wait_state(&unknown, "unknown");
    let wait_values = |path: &str, wanted: &[(&String, f64)]| {
        let wanted: BTreeMap<_, _> = wanted.iter().map(|(pod, value)| (pod.to_string(), *value)).collect();
        eventually(&format!("{path} gives {wanted:?}"), || {
            let values = t.custom_values(path);
            values.as_ref().is_ok_and(|values| *values == wanted).then_some(()).ok_or(values)
        });
    };
    wait_values("*/idlefirst_busy", &[(&worker, 1.0), (&api, 0.0), (&web, 0.0)]);
    wait_values("%2A/idlefirst_in_flight?labelSelector=app+in+(worker,web)", &[(&worker, 1.0), (&web, 0.0)]);
    wait_values(&format!("{api}/idlefirst_busy?metricLabelSelector="), &[(&api, 0.0)]);
    wait_values("*/idlefirst_busy?labelSelector=app%3Dnone", &[]);
    for (path, status, why) in [
        (format!("{unknown}/idlefirst_busy"), 404, "it is unknown"),
        (format!("{stock}/idlefirst_busy"), 404, "not a managed pod"),
        ("*/busy".into(), 404, "use one of idlefirst_busy"),
        ("*/idlefirst_busy?labelSelector=app+is+web".into(), 400, "not a label selector"),
    ] {
        let reply = t.custom_metrics(&path);
        assert!(reply.status == status && reply.body.contains(why), "{path}: {reply:?}");
    }
    assert!(t.kubectl(&["get", "--raw", CUSTOM_METRICS]).contains("pods/idlefirst_cpu_demand_cores"));

    for (file, name) in [("hpa-busy.yaml", "worker"), ("hpa-in-flight.yaml", "api"), ("hpa-cpu-demand.yaml", "web")] {
        t.apply(&example(file));
        eventually(&format!("the HPA of {file} reads its metric"), || {
            let status = json!(t.get::<HorizontalPodAutoscaler>(name))["status"].take();
            status["currentMetrics"][0]["pods"]["current"]["averageValue"].is_string().then_some(()).ok_or(status)
        });
    }
    callers_are_checked(&t);

    let agent = t.on_node("node2", "pidof idlefirst-agent");
    t.on_node("node2", &format!("kill -STOP {agent}"));
    let values = t.custom_values("*/idlefirst_busy").expect("a dead agent fails no list");
    assert!(!values.contains_key(&web), "{values:?}");
    wait_values("*/idlefirst_busy?labelSelector=app+in+(api,web)", &[(&api, 0.0)]);
    let in_flight = |workload: &str| t.controller_get(&format!("/v1/in-flight/{}/{workload}", t.namespace));
    let silent = in_flight("web");
    assert!(silent.status == 503 && silent.body.contains("does not answer"), "KEDA gets no zero: {silent:?}");
    eventually("another workload is still counted", || in_flight("api").status == 200);
    t.on_node("node2", &format!("kill -CONT {agent}"));

    another_server_is_left_alone(&t);

    t.helm(&["uninstall", "idlefirst", "--wait"]);
    assert!(!t.kubectl(&["get", "apiservices"]).contains("custom.metrics"));
}

fn another_server_is_left_alone(t: &Test) {
    let (ours, theirs) = ("apiservice/v1beta2.custom.metrics.k8s.io", "v1beta1.custom.metrics.k8s.io");
    let adapter = json!({"service": {"name": "adapter", "namespace": "default"}, "insecureSkipTLSVerify": true});
    // As prometheus-adapter registers.
    let mut spec = json!({
        "group": "custom.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
    });
    json_patch::merge(&mut spec, &adapter);
    let other = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": theirs}, "spec": spec,
    });
    t.apply(&other.to_string());
    eventually("HPAs ask the other server", || {
        let group: Value = serde_json::from_str(&t.kubectl(&["get", "--raw", "/apis/custom.metrics.k8s.io"])).unwrap();
        group["preferredVersion"]["version"] == "v1beta1"
    });
    let mut upgrade = t.command("helm");
    upgrade.args(["upgrade", "idlefirst", "-n", SYSTEM_NAMESPACE, "--reuse-values"]).arg(repository("deploy/chart"));
    let refusal = String::from_utf8(upgrade.output().unwrap().stderr).unwrap();
    assert!(refusal.contains(&format!("another server has the APIService {theirs}")), "{refusal}");
    let findings = String::from_utf8(t.plugin(&["doctor", "-n", &t.namespace], "").stdout).unwrap();
    assert!(findings.contains("metrics-clash") && findings.contains(theirs), "{findings}");
    t.kubectl(&["delete", "apiservice", theirs]);

    // With this, the API server refuses a CA bundle.
    let unverified = json!({"spec": {"caBundle": null, "insecureSkipTLSVerify": true}});
    t.kubectl(&["patch", ours, "--type=merge", "-p", &unverified.to_string()]);
    let old = t.controllers()[0].name_any();
    t.kubectl(&["delete", "pod", "-n", SYSTEM_NAMESPACE, &old, "--wait=false"]);
    eventually("a new replica serves the webhooks", || {
        t.system_pods("controller").iter().any(|pod| pod.name_any() != old && pod.is_ready())
    });
}

/// Straight at the controller's port, as the aggregator calls it.
fn callers_are_checked(t: &Test) {
    let (pki, host) = (t.cluster_dir().join("pki"), format!("idlefirst-controller.{SYSTEM_NAMESPACE}.svc"));
    std::fs::write(pki.join("idlefirst.crt"), t.ca_bundle()).unwrap();
    let misnamed = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout other.key \
        | openssl x509 -req -CA front-proxy-ca.crt -CAkey front-proxy-ca.key -out other.crt \
          -extfile <(echo extendedKeyUsage=clientAuth)";
    assert!(t.command("bash").current_dir(&pki).args(["-c", misnamed]).output().unwrap().status.success());
    let resolve = format!("{host}:9444:{}", t.controllers()[0].ip().unwrap());
    let status = |certificate: Option<&str>, user: &str| {
        let mut curl = t.command("curl");
        curl.current_dir(&pki).args([
            "-so",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--cacert",
            "idlefirst.crt",
            "--resolve",
            &resolve,
        ]);
        curl.args(
            certificate
                .iter()
                .flat_map(|name| ["--cert".into(), format!("{name}.crt"), "--key".into(), format!("{name}.key")]),
        );
        curl.args(["-H", &format!("X-Remote-User: {user}")]);
        curl.arg(format!("https://{host}:9444{CUSTOM_METRICS}/namespaces/{}/pods/*/idlefirst_busy", t.namespace));
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    };
    let (hpa, proxy) = ("system:serviceaccount:kube-system:horizontal-pod-autoscaler", Some("front-proxy-client"));
    assert_eq!([status(proxy, hpa), status(proxy, "someone"), status(proxy, "")], ["200", "403", "401"]);
    for certificate in [None, Some("apiserver-kubelet-client"), Some("other")] {
        assert_eq!(status(certificate, hpa), "000", "{certificate:?} gets no connection");
    }
}
