//! What the added containers request.

use super::*;

/// Gives the resources of the installer and the sidecar.
fn added(resources: Value, limit_ranges: &[Value]) -> Result<[Value; 2], idlefirst_inject::Error> {
    let first = |holds| {
        let mut pod = pod(&[("holds", holds)]);
        app(&mut pod)["resources"] = resources.clone();
        inject(&pod, &Options { limit_ranges, ..Options::new(IMAGE) })
            .map(|injection| injection.pod["spec"]["initContainers"][0]["resources"].clone())
    };
    Ok([first("false")?, first("true")?])
}

fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

fn both(requests: Value, limits: Value) -> Value {
    json!({"requests": requests, "limits": limits})
}

#[test]
fn a_best_effort_pod_stays_so() {
    assert_eq!(added(json!({}), &[]).unwrap(), [json!({}), json!({})]);
    let zero = json!({"requests": {"cpu": "0"}});
    assert_eq!(added(zero, &[]).unwrap()[1], json!({"requests": {"cpu": "0m"}}));
}

#[test]
fn a_guaranteed_pod_stays_so_however_its_amounts_are_written() {
    let same = |cpu, memory| both(amounts(cpu, memory), amounts(cpu, memory));
    for resources in
        [json!({"limits": {"cpu": 2, "memory": "1Gi"}}), both(amounts("0.3", "1024Mi"), amounts("300m", "1Gi"))]
    {
        assert_eq!(added(resources, &[]).unwrap(), [same("100m", "64Mi"), same("50m", "32Mi")]);
    }
}

#[test]
fn the_installer_never_raises_what_the_pod_reserves() {
    let small = both(amounts("20m", "20M"), amounts("20m", "20M"));
    assert_eq!(added(small, &[]).unwrap()[0]["requests"], amounts("20m", "20000000"));
}

#[test]
fn a_burstable_pod_gets_just_the_requests_and_limits_that_a_quota_could_demand() {
    let [installer, sidecar] = added(both(amounts("1", "1Gi"), json!({"memory": "2Gi"})), &[]).unwrap();
    assert_eq!(installer, both(amounts("1m", "4Mi"), json!({"memory": "64Mi"})));
    assert_eq!(sidecar, both(amounts("1m", "4Mi"), json!({"memory": "32Mi"})));
}

#[test]
fn a_limit_range_is_met() {
    let app = both(amounts("500m", "1Gi"), amounts("1", "2Gi"));
    let range = json!({"type": "Container", "min": {"cpu": "200m"}, "maxLimitRequestRatio": {"memory": "3"}});
    let [installer, sidecar] = added(app, &[range]).unwrap();
    assert_eq!(installer, both(amounts("200m", "22Mi"), amounts("200m", "64Mi")));
    assert_eq!(sidecar, both(amounts("200m", "11Mi"), amounts("200m", "32Mi")));

    let tight = json!({"type": "Container", "max": {"cpu": "30m"}});
    assert_eq!(added(json!({"limits": {"cpu": "30m"}}), &[tight]).unwrap()[1]["limits"], json!({"cpu": "30m"}));
}

#[test]
fn a_sidecar_that_would_take_the_pod_past_its_limit_range_is_refused_here_and_not_by_the_api_server() {
    let range = json!({"type": "Pod", "max": {"cpu": "1"}});
    assert!(added(json!({"limits": {"cpu": "1"}}), &[range]).unwrap_err().message.contains("LimitRange"));
}

#[test]
fn with_pod_level_resources_nothing_is_added() {
    let mut pod = pod(&[("holds", "true")]);
    pod["spec"]["resources"] = json!({"requests": {"cpu": "1"}});
    app(&mut pod)["resources"] = json!({"requests": {"cpu": "1"}});
    assert_eq!(injected(&pod)["spec"]["initContainers"][0]["resources"], json!({}));
}

#[test]
fn the_webhook_keeps_an_earlier_injections_resources_unless_they_no_longer_fit() {
    let again = |pod: &Value, limit_ranges: &[Value]| {
        let pod = inject(pod, &Options { keep_parts: true, limit_ranges, ..Options::new(IMAGE) }).unwrap().pod;
        pod["spec"]["initContainers"][0]["resources"].clone()
    };
    let mut pod = injected(&pod(&[]));
    app(&mut pod)["resources"] = json!({"requests": {"cpu": "1"}});
    assert_eq!(again(&pod, &[]), json!({"requests": {"cpu": "1m"}}));

    pod["spec"]["initContainers"][0]["resources"] = json!({"requests": {"cpu": "7m"}});
    assert_eq!(again(&pod, &[]), json!({"requests": {"cpu": "7m"}}));
    assert_eq!(
        again(&pod, &[json!({"type": "Container", "min": {"cpu": "50m"}})]),
        json!({"requests": {"cpu": "50m"}})
    );
}
