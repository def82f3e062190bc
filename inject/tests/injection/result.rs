//! What an injected pod looks like.

use std::time::Duration;

use idlefirst_core::objects::injection::PreStop;
use idlefirst_inject::{Defaults, Outcome};

use super::*;

#[test]
fn every_regular_container_gets_the_hook_and_only_workers_are_measured() {
    let mut pod = pod(&[]);
    pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "istio-proxy"}));
    let pod = injected(&pod);
    assert_eq!((hook(&pod, 0).container.as_str(), hook(&pod, 1).container.as_str()), ("app", "istio-proxy"));
    assert_eq!(hook(&pod, 1).measured, ["app"]);
}

#[test]
fn our_init_containers_come_first_and_the_sidecar_only_with_holds() {
    let names = |settings| {
        let mut pod = pod(settings);
        pod["spec"]["initContainers"] = json!([{"name": "migrate"}]);
        injected(&pod)["spec"]["initContainers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|c| c["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&[]), ["idlefirst-install", "migrate"]);
    assert_eq!(names(&[("holds", "True")]), ["idlefirst-sidecar", "migrate"]);
}

#[test]
fn our_containers_have_a_seccomp_profile_only_where_the_app_has_one() {
    let ours = |pod: &Value| injected(pod)["spec"]["initContainers"][0]["securityContext"]["seccompProfile"].clone();
    let (mut on_pod, mut on_app) = (pod(&[]), pod(&[]));
    assert_eq!(ours(&on_pod), Value::Null);
    on_pod["spec"]["securityContext"] = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "app"}});
    app(&mut on_app)["securityContext"] = json!({"seccompProfile": {"type": "RuntimeDefault"}});
    assert_eq!([ours(&on_pod), ours(&on_app)].map(|profile| profile["type"].clone()), ["RuntimeDefault"; 2]);
}

#[test]
fn grace_is_the_drain_timeout_plus_the_pods_own_and_a_probes_is_its_own_plus_30s() {
    let mut pod = pod(&[("drain-timeout", "10m")]);
    pod["spec"][GRACE] = 3.into();
    app(&mut pod)["livenessProbe"] = json!({"exec": {"command": ["true"]}});
    app(&mut pod)["startupProbe"] = json!({GRACE: 7});
    app(&mut pod)["readinessProbe"] = json!({"periodSeconds": 1});
    let mut pod = injected(&pod);
    assert_eq!(pod["spec"][GRACE], 603);
    assert_eq!(hook(&pod, 0).own_grace, Duration::from_secs(3));
    assert_eq!(app(&mut pod)["livenessProbe"][GRACE], 33);
    assert_eq!(app(&mut pod)["startupProbe"][GRACE], 37);
    assert_eq!(app(&mut pod)["readinessProbe"], json!({"periodSeconds": 1}));
}

#[test]
fn the_apps_own_pre_stop_is_handed_to_the_hook() {
    let get = |port, path: &str| PreStop::HttpGet { host: String::new(), port, path: path.into(), headers: vec![] };
    for (handler, expected) in [
        (
            json!({"exec": {"command": ["sh", "-c", "a b"]}}),
            Some(PreStop::Exec { command: ["sh", "-c", "a b"].map(String::from).into() }),
        ),
        (json!({"sleep": {"seconds": 4}}), Some(PreStop::Sleep { seconds: 4 })),
        (json!({"httpGet": {"port": "admin", "path": "quit"}}), Some(get(9000, "/quit"))),
        (json!({"httpGet": {"port": 80, "scheme": "HTTP"}}), Some(get(80, "/"))),
        (json!({"tcpSocket": {"port": 80}}), None),
    ] {
        let mut pod = pod(&[]);
        app(&mut pod)["ports"] = json!([{"name": "admin", "containerPort": 9000}]);
        app(&mut pod)["lifecycle"] = json!({"preStop": handler, "postStart": {"sleep": {"seconds": 1}}});
        let mut pod = injected(&pod);
        assert_eq!(hook(&pod, 0).pre_stop, expected);
        assert_eq!(app(&mut pod)["lifecycle"]["postStart"], json!({"sleep": {"seconds": 1}}));
    }
}

#[test]
fn only_a_source_that_must_be_read_from_inside_puts_a_process_in_the_container() {
    for (settings, is_observed) in [
        (&[][..], false),
        (&[("preset", "celery")], false),
        (&[("preset", "jupyter")], false),
        (&[("requests", "all"), ("calls", "all"), ("log-start", "a"), ("log-end", "b")], false),
        (&[("exec", "/count")], true),
        (&[("gauge", ":80/"), ("gauge-headers", "A: $(B)")], true),
    ] {
        let mut pod = pod(settings);
        app(&mut pod)["lifecycle"] = json!({"postStart": {"sleep": {"seconds": 1}}});
        let post_start = app(&mut injected(&pod))["lifecycle"]["postStart"].to_string();
        assert_eq!(post_start.contains(r#"--pre-stop={\"sleep\":{\"seconds\":1}}"#), is_observed, "{settings:?}");
    }
}

#[test]
fn the_cap_shortens_a_drain_and_says_so_only_if_the_pod_asked_for_more() {
    let options = Options { max_drain_timeout: Duration::from_secs(3600), ..Options::new(IMAGE) };
    let asked = inject(&pod(&[("drain-timeout", "2h")]), &options).unwrap();
    assert_eq!((&asked.pod["spec"][GRACE], setting(&asked.pod, "drain-timeout")), (&json!(3630), Some("2h")));
    assert_eq!(asked.notes, ["idlefirst.io/drain-timeout: is above maxDrainTimeout, so a drain ends after 1h"]);
    let silent = inject(&pod(&[]), &options).unwrap();
    assert_eq!((setting(&silent.pod, "drain-timeout"), silent.notes.len()), (Some("1h"), 0));
}

#[test]
fn unlabelled_off_and_windows_pods_are_left_as_they_are() {
    let with = |pointer: &str, key: &str, value: Value| {
        let mut pod = pod(&[]);
        pod.pointer_mut(pointer).unwrap()[key] = value;
        pod
    };
    let rule = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    for (pod, outcome) in [
        (with("/metadata", "labels", json!(null)), Outcome::Unmanaged),
        (with("/metadata/labels", keys::MODE, json!("Off")), Outcome::Unmanaged),
        (with("/spec", "os", json!({"name": "windows"})), Outcome::Windows),
        (with("/spec", "nodeSelector", json!({"kubernetes.io/os": "windows"})), Outcome::Windows),
        (with("/spec", "affinity", affinity), Outcome::Windows),
    ] {
        let injection = inject(&pod, &Options::new(IMAGE)).unwrap();
        assert_eq!((injection.pod, injection.outcome), (pod, outcome));
    }
}

#[test]
fn a_batch_job_is_hooked_only_if_it_asks_for_a_drain_itself() {
    let defaults = Defaults { mode: None, annotations: [("idlefirst.io/drain-timeout".into(), "1h".into())].into() };
    let options = Options { namespace: Some(&defaults), ..Options::new(IMAGE) };
    let mut owned = pod(&[]);
    owned["metadata"]["ownerReferences"] = json!([{"apiVersion": "batch/v1", "kind": "Job", "controller": true}]);
    let injection = inject(&owned, &options).unwrap();
    assert_eq!((injection.pod, injection.outcome), (owned, Outcome::Batch));

    let asked = inject(&pod(&[("drain-timeout", "5m")]), &Options { batch: true, ..options }).unwrap();
    assert!(hook(&asked.pod, 0).batch);
}

#[test]
fn a_namespace_gives_defaults_and_the_pod_wins() {
    let annotations = [("idlefirst.io/drain-timeout", "1h"), ("idlefirst.io/idle-after", "3s"), ("team", "a")];
    let annotations = annotations.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let defaults = Defaults { mode: Some("service".into()), annotations };
    let options = Options { namespace: Some(&defaults), ..Options::new(IMAGE) };

    let bare = inject(&json!({"spec": {"containers": [{"name": "app"}]}}), &options).unwrap().pod;
    assert_eq!(bare["metadata"]["labels"][keys::MODE], "service");
    assert_eq!((&bare["spec"][GRACE], bare["metadata"]["annotations"].get("team")), (&json!(3630), None));
    assert_eq!(inject(&bare, &options).unwrap().pod, bare);

    let own = inject(&pod(&[("drain-timeout", "1m")]), &options).unwrap().pod;
    assert_eq!(own["metadata"]["labels"][keys::MODE], "job");
    assert_eq!((&own["spec"][GRACE], setting(&own, "idle-after")), (&json!(90), Some("3s")));
}

#[test]
fn a_wrong_setting_is_reported_and_kept_and_the_pod_still_gets_its_hook() {
    let injection = inject(&pod(&[("drain-timeout", "soon")]), &Options::new(IMAGE)).unwrap();
    assert_eq!(injection.errors[0].key, "idlefirst.io/drain-timeout");
    assert_eq!(
        (setting(&injection.pod, "drain-timeout"), &injection.pod["spec"][GRACE]),
        (Some("soon"), &json!(14430))
    );
}

#[test]
fn in_a_pod_that_runs_as_root_our_containers_still_do_not() {
    let mut pod = pod(&[]);
    let user = |pod: &Value| injected(pod)["spec"]["initContainers"][0]["securityContext"]["runAsUser"].clone();
    assert_eq!(user(&pod), Value::Null);
    pod["spec"]["securityContext"] = json!({"runAsUser": 0});
    assert_eq!(user(&pod), 65532);
}

#[test]
fn a_pull_secret_is_added_once_and_the_pods_own_is_never_taken_away() {
    let mut pod = pod(&[]);
    pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    let options = Options { pull_secrets: &["own".into(), "ours".into()], ..Options::new(IMAGE) };
    let with = inject(&pod, &options).unwrap().pod;
    assert_eq!(with["spec"]["imagePullSecrets"], json!([{"name": "own"}, {"name": "ours"}]));
    assert_eq!(idlefirst_inject::uninject(&with).unwrap(), pod);
}
