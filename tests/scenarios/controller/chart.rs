//! What the chart renders.

use super::*;

fn rendered(t: &Test, values: &str) -> String {
    let mut helm = t.command("helm");
    let output =
        helm.args(["template", "idlefirst", "--set", values]).arg(repository("deploy/chart")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_chart_renders_the_same_every_time_and_all_but_the_agent_is_restricted() {
    let t = Test::shared();
    let text = rendered(&t, "renderHooks=true");
    assert_eq!(text, rendered(&t, "renderHooks=true"));
    assert!(!text.contains("caBundle"), "the controller would change it, and a GitOps tool would see drift");

    t.restrict_namespace();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let refusal = |object: &Value| {
        let unprivileged = json!({"spec": {"serviceAccountName": null, "priorityClassName": null}});
        t.admit(&patched(object["spec"]["template"].clone(), unprivileged)).err()
    };
    let of_kind = |kind: &str| objects.iter().filter(|object| object["kind"] == kind).map(refusal).collect::<Vec<_>>();
    eventually("the namespace is restricted", || of_kind("DaemonSet")[0].is_some());
    assert_eq!((of_kind("Deployment"), of_kind("Job")), (vec![None], vec![None, None]));
}

#[test]
fn with_cert_manager_the_controller_only_reads_the_certificates_secret() {
    let t = Test::shared();
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&rendered(&t, "controller.tls.certManager.enabled=true")).unwrap();
    let find = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == "idlefirst-controller")
            .unwrap()
    };
    let secret = find("Certificate")["spec"]["secretName"].as_str().unwrap();
    assert!(find("Deployment").to_string().contains(&format!(r#""--tls-secret={secret}","--tls-issuer=external""#)));
    let rule = &find("Role")["rules"][0];
    assert_eq!((&rule["resourceNames"], &rule["verbs"]), (&json!([secret]), &json!(["get", "list", "watch"])));
}

#[test]
fn a_wrong_preset_is_refused_by_its_name() {
    let t = Test::shared();
    for field in ["sing=x", "sign=(", "settings.halt=x", "settings.stop=TERM", "settings.log-start=x"] {
        let values = format!("presets.acme.mode=job,presets.acme.{field}");
        let output = t.command("helm").args(["template", "--set", &values]).arg(repository("deploy/chart")).output();
        let said = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(said.contains("acme"), "{field}: {said}");
    }
}
