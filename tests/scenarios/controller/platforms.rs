//! Installing as a GitOps tool does, under the admission rules of managed platforms.

use super::*;

const LEVEL: &str = "pod-security.kubernetes.io/enforce";

#[test]
fn the_rendered_chart_installs_upgrades_and_goes_under_the_rules_of_gke_and_talos() {
    let rules = repository("tests/scenarios/controller/platforms.yaml");
    let flags = format!("--admission-control-config-file={}", rules.display());
    let t = Setup::private(1).without_chart().apiserver_flags(&flags).start();
    let refusal = |spec: Value| t.admit(&patched(labelled(), json!({"spec": spec}))).err().unwrap_or_default();
    eventually("the quota is required", || {
        refusal(json!({"priorityClassName": "system-node-critical"})).contains("insufficient quota")
    });
    assert!(refusal(json!({"hostPID": true})).contains("baseline"));
    t.patch_namespace(json!({"metadata": {"labels": {LEVEL: "privileged"}}}));

    let (image, chart) = (image(), repository("deploy/chart"));
    let (name, tag) = image.rsplit_once(':').unwrap();
    let release = format!(
        "idlefirst {} -n idlefirst --set-string image.repository={name},image.tag={tag} --set controller.replicas=1",
        chart.display()
    );
    let try_run = |script: &str| t.command("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap();
    let run = |script: &str| {
        let output = try_run(script);
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let apply = |values: &str| {
        run(&format!("helm template {release} {values} | kubectl apply -f -"));
        run("kubectl rollout status -n idlefirst daemonset,deployment --timeout=240s");
    };

    run(&format!("kubectl create namespace idlefirst; kubectl label namespace idlefirst {LEVEL}=baseline"));
    let refused = String::from_utf8(try_run(&format!("helm install {release}")).stderr).unwrap();
    run(refused.find("kubectl label").and_then(|at| refused[at..].lines().next()).expect(&refused));

    apply("");
    eventually("pods are injected", || t.admit(&labelled()).is_ok_and(|pod| pod.has_hook()));
    let pod = t.worker("worker").gauge().uninjected().pod();
    t.start_job(&pod, Job::sleep());
    wait_protected(&t, &pod);
    let history = t.history();

    apply("");
    apply("--set log.level=debug");
    run(&format!("helm template {release} --set log.level=debug | kubectl diff -f -"));
    let versions = history.of(&pod);
    assert!(!versions.is_empty() && versions.iter().all(|version| version.pod.is_protected()), "{versions:#?}");

    the_rules_of_openshift_and_aks_are_met(&t);

    let clean_up = format!("helm template {release} --set renderHooks=true -s templates/uninstall.yaml");
    run(&format!(
        "helm template {release} | kubectl delete -f -
        {clean_up} | kubectl apply -f -
        kubectl wait -n idlefirst --for=condition=complete job/idlefirst-uninstall --timeout=240s
        {clean_up} | kubectl delete -f -"
    ));
    assert!(!t.pod(&pod).is_protected() && t.is_working(&pod));
    let kinds = "serviceaccounts,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,secrets,resourcequotas";
    assert_eq!(run(&format!("kubectl get {kinds} -A -l app.kubernetes.io/name=idlefirst -o name")), "");
}

fn the_rules_of_openshift_and_aks_are_met(t: &Test) {
    let constraint = json!({
        "verb": "use", "group": "security.openshift.io", "resource": "securitycontextconstraints", "name": "privileged",
    });
    let review =
        json!({"spec": {"user": "system:serviceaccount:idlefirst:idlefirst-agent", "resourceAttributes": constraint}});
    let answer = t.call_api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review.to_string());
    assert_eq!(answer.unwrap().json()["status"]["allowed"], true);

    t.apply(include_str!("anyuid.yaml"));
    let confined = t.worker("w").restricted().template();
    eventually("a profile is refused", || t.admit(&confined).is_err_and(|refusal| refusal.contains("seccomp")));
    assert!(t.admit(&t.worker("w").holds().template()).unwrap().has_hook());

    let opt_out = r"jsonpath={.items[*].metadata.annotations.admissions\.enforcer/disabled}";
    let webhooks = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    assert_eq!(t.kubectl(&["get", webhooks, "-o", opt_out]), "true true");
}
