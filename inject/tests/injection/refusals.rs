//! Pods that cannot be injected.

use super::*;

#[test]
fn a_refusal_names_the_field() {
    let get = |get: Value| json!({"preStop": {"httpGet": get}});
    for (key, value, field) in [
        ("name", json!(null), "name"),
        ("env", json!({"A": "b"}), "env"),
        ("env", json!(["A=b"]), "env[0]"),
        ("env", json!([{"name": "IDLEFIRST_POD_IP"}]), "env[0].name"),
        ("volumeMounts", json!([{"name": "data", "mountPath": "/idlefirst/"}]), "volumeMounts[0].mountPath"),
        ("resources", json!({"limits": {"cpu": "5O"}}), "resources.limits.cpu"),
        ("livenessProbe", json!({GRACE: "5"}), "livenessProbe.terminationGracePeriodSeconds"),
        ("lifecycle", json!([]), "lifecycle"),
        ("lifecycle", json!({"preStop": {"exec": {"command": ["sleep", 5]}}}), "lifecycle.preStop.exec.command"),
        ("lifecycle", get(json!({"port": "admin"})), "lifecycle.preStop.httpGet.port"),
        ("lifecycle", get(json!({"port": 443, "scheme": "HTTPS"})), "lifecycle.preStop.httpGet.scheme"),
        ("lifecycle", get(json!({"port": 80, "host": "localhost"})), "lifecycle.preStop.httpGet.host"),
    ] {
        let mut pod = pod(&[]);
        app(&mut pod)[key] = value;
        assert_eq!(inject(&pod, &Options::new(IMAGE)).unwrap_err().field, format!("spec.containers[0].{field}"));
    }
    for (key, value, field) in [
        ("containers", json!([]), "containers"),
        (GRACE, json!("30s"), GRACE),
        (GRACE, json!(u64::MAX), GRACE),
        ("volumes", json!([{"name": "idlefirst"}]), "volumes[0].name"),
    ] {
        let mut pod = pod(&[]);
        pod["spec"][key] = value;
        assert_eq!(inject(&pod, &Options::new(IMAGE)).unwrap_err().field, format!("spec.{field}"));
    }
}

#[test]
fn a_record_from_a_later_release_is_not_guessed_at() {
    let mut pod = pod(&[]);
    pod["metadata"]["annotations"][keys::INJECTION] = r#"{"v":2,"wrote":[]}"#.into();
    assert!(inject(&pod, &Options::new(IMAGE)).unwrap_err().message.contains("later release"));
}

#[test]
fn null_fields_are_absent_fields() {
    let mut pod = pod(&[]);
    pod["metadata"]["name"] = Value::Null;
    pod["metadata"]["annotations"] = json!({"idlefirst.io/drain-timeout": null});
    pod["spec"]["hostNetwork"] = Value::Null;
    assert_eq!(injected(&pod)["spec"][GRACE], 14430);
    assert_eq!(idlefirst_inject::uninject(&injected(&pod)).unwrap(), pod);
}
