//! What holds for any pod.

use idlefirst_inject::uninject;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// A map in which each key is absent, or has one of its values.
fn some_of(choices: Value) -> impl Strategy<Value = Value> {
    let entry = |(key, values): (&String, &Value)| {
        let key = key.clone();
        proptest::option::of(select(values.as_array().unwrap().clone()).prop_map(move |value| (key.clone(), value)))
    };
    let entries: Vec<_> = choices.as_object().unwrap().iter().map(entry).collect();
    entries.prop_shuffle().prop_map(|entries| entries.into_iter().flatten().collect())
}

fn any_pod() -> impl Strategy<Value = Value> {
    let annotations = some_of(json!({
        "idlefirst.io/preset": ["sidekiq", "nginx", "wrong"],
        "idlefirst.io/holds": ["true", "false"],
        "idlefirst.io/drain-timeout": ["90s", "1500ms", "48h", "", "soon", null],
        "note": ["kept"],
    }));
    let container = some_of(json!({
        "env": [null, [], [{"name": "A", "value": "b"}]],
        "volumeMounts": [[], [{"name": "data", "mountPath": "/data"}]],
        "lifecycle": [null, {}, {"preStop": null}, {"preStop": {"sleep": {"seconds": 1}}, "stopSignal": "SIGQUIT"}],
        "livenessProbe": [null, {}, {GRACE: 4, "periodSeconds": 1}],
        "resources": [{}, {"limits": {"cpu": 1, "memory": "1Gi"}}],
        "fieldOfTheFuture": [{"a": [1.5]}],
    }));
    let spec = some_of(json!({
        GRACE: [null, 0, 30, 600],
        "volumes": [null, [], [{"name": "data"}]],
        "initContainers": [[], [{"name": "migrate"}]],
        "imagePullSecrets": [null, [{"name": "own"}]],
    }));
    (annotations, prop::collection::vec(container, 1..3), spec).prop_map(|(annotations, mut containers, mut spec)| {
        for (index, container) in containers.iter_mut().enumerate() {
            container["name"] = format!("c{index}").into();
        }
        spec["containers"] = containers.into();
        json!({"metadata": {"annotations": annotations, "labels": {keys::MODE: "job"}}, "spec": spec})
    })
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, item)| pointers(item, format!("{at}/{i}"), found))
        }
        Value::Object(map) => {
            map.iter().for_each(|(key, item)| pointers(item, format!("{at}/{}", key.replace('/', "~1")), found));
        }
        _ => {}
    }
    found.push(at);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(9477), failure_persistence: None, ..Config::default() })]

    /// The pods are compared as text, so that a change in the order of the keys fails too.
    #[test]
    fn injecting_twice_changes_nothing_and_uninjecting_gives_the_original(pod in any_pod()) {
        let options = Options { pull_secrets: &["ours".into()], ..Options::new(IMAGE) };
        let once = inject(&pod, &options).unwrap().pod;
        prop_assert_eq!(inject(&once, &options).unwrap().pod.to_string(), once.to_string());
        prop_assert_eq!(uninject(&once).unwrap().to_string(), pod.to_string());
    }

    #[test]
    fn a_wrong_type_anywhere_gives_a_hook_or_an_error_and_never_a_panic(
        pod in any_pod(),
        place: Index,
        wrong in select(vec![json!(null), json!(-1), json!(u64::MAX), json!("x"), json!([]), json!([1]), json!({})]),
    ) {
        for mut pod in [injected(&pod), pod] {
            let mut places = Vec::new();
            pointers(&pod, String::new(), &mut places);
            *pod.pointer_mut(place.get::<String>(&places)).unwrap() = wrong.clone();
            match inject(&pod, &Options::new(IMAGE)) {
                Ok(injection) => prop_assert!(uninject(&injection.pod).is_ok()),
                Err(error) => prop_assert!(!error.field.is_empty()),
            }
        }
    }
}
