//! Injecting a pod that has been injected before.

use idlefirst_inject::uninject;

use super::*;

#[test]
fn a_changed_preset_replaces_the_values_that_the_old_one_wrote() {
    let mut edited = injected(&pod(&[("preset", "sidekiq")]));
    assert_eq!(setting(&edited, "stop"), Some("signal:TSTP"));
    set(&mut edited, "preset", "gunicorn");
    assert_eq!(injected(&edited), injected(&pod(&[("preset", "gunicorn")])));
}

#[test]
fn an_edited_written_out_value_becomes_the_users_and_grace_is_not_added_twice() {
    let mut edited = injected(&pod(&[]));
    set(&mut edited, "drain-timeout", "1m");
    let again = injected(&edited);
    assert_eq!(again["spec"][GRACE], 90);
    assert_eq!(uninject(&again).unwrap(), pod(&[("drain-timeout", "1m")]));
}

#[test]
fn an_edited_grace_period_becomes_the_apps_own() {
    let mut edited = injected(&pod(&[("drain-timeout", "1m")]));
    edited["spec"][GRACE] = 5.into();
    assert_eq!(injected(&edited)["spec"][GRACE], 65);
}

#[test]
fn turning_the_mode_off_takes_the_hook_out() {
    let (mut edited, mut expected) = (injected(&pod(&[])), pod(&[]));
    edited["metadata"]["labels"][keys::MODE] = "off".into();
    expected["metadata"]["labels"][keys::MODE] = "off".into();
    assert_eq!(injected(&edited), expected);
}

#[test]
fn a_container_that_another_injector_added_gets_the_hook_and_our_parts_stay_as_that_one_left_them() {
    let mut pod = injected(&pod(&[]));
    pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "linkerd-proxy"}));
    pod["spec"]["initContainers"][0]["image"] = "mirror/idlefirst:dev".into();
    let again = inject(&pod, &Options { keep_parts: true, ..Options::new(IMAGE) }).unwrap().pod;
    assert_eq!(hook(&again, 1).measured, ["app"]);
    assert_eq!(again["spec"]["initContainers"], pod["spec"]["initContainers"]);
    assert_eq!(again["spec"][GRACE], pod["spec"][GRACE]);
    assert_eq!(injected(&pod)["spec"]["initContainers"][0]["image"], IMAGE);
}

#[test]
fn a_spec_copied_without_its_annotations_is_not_hooked_twice() {
    let mut original = pod(&[]);
    original["spec"][GRACE] = 9.into();
    app(&mut original)["lifecycle"] = json!({"preStop": {"httpGet": {"path": "/quit", "port": 80}}});
    app(&mut original)["livenessProbe"] = json!({"periodSeconds": 1});
    app(&mut original)["startupProbe"] = json!({GRACE: 2});
    let mut copy = injected(&original);
    copy["metadata"].as_object_mut().unwrap().remove("annotations");
    assert_eq!(uninject(&copy).unwrap(), original);
    assert_eq!(injected(&copy), injected(&original));
}

/// Manifests in people's repositories hold this text, so every later release must read it.
#[test]
fn version_1_of_the_record_is_read_whole() {
    let record = concat!(
        r#"{"v":1,"wrote":{"idle-after":"10s"},"grace":{"terminationGracePeriodSeconds":65},"#,
        r#""was":{"terminationGracePeriodSeconds":5,"volumes":[]},"pullSecrets":["pull"],"later":true}"#
    );
    let mut stored = pod(&[("idle-after", "10s")]);
    stored["metadata"]["annotations"][keys::INJECTION] = record.into();
    stored["spec"][GRACE] = 65.into();
    stored["spec"]["volumes"] = json!([{"name": "idlefirst"}]);
    stored["spec"]["imagePullSecrets"] = json!([{"name": "pull"}]);
    let mut expected = pod(&[]);
    expected["spec"][GRACE] = 5.into();
    expected["spec"]["volumes"] = json!([]);
    assert_eq!(uninject(&stored).unwrap(), expected);
}
