//! Where a burst cannot or must not happen.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::{Patch, PatchParams};

use super::*;

#[test]
fn with_bursts_switched_off_the_setting_only_says_so() {
    let t = Test::shared();
    let pod = small_service(&t, "off").pod();
    wait_refusal(&t, &pod, "bursts.enabled");
    assert_eq!(cpu_request(&t.wait_state(&pod, "idle")), "20m");
    let agent = t.pods_as("idlefirst-agent", Some(&t.agent(t.pod(&pod).node())));
    for (cpu, why) in [("30m", "with bursts off"), ("10m", "records a burst")] {
        let container = json!({"name": "worker", "resources": {"requests": {"cpu": cpu}}});
        let patch = Patch::Strategic(json!({"spec": {"containers": [container]}}));
        let refusal = t.block_on(agent.patch_resize(&pod, &PatchParams::default(), &patch)).unwrap_err();
        assert!(refusal.to_string().contains(why), "{refusal}");
    }
}

#[test]
fn a_cluster_that_cannot_resize_is_named_as_the_cause() {
    let setup = Setup::private(1).apiserver_flags("--feature-gates=InPlacePodVerticalScaling=false").weight(2);
    let t = setup.value("bursts.enabled=true").value("controller.enabled=false").start();
    let pod = small_service(&t, "old").pod();
    t.start_job(&pod, Job::light());
    wait_refusal(&t, &pod, "takes Kubernetes 1.33");
    assert_eq!(cpu_request(&t.wait_pod(&pod, "has no record", |pod| pod.annotation(BURST).is_none())), "20m");
}

#[test]
fn a_burst_that_cannot_happen_does_no_harm_and_says_why() {
    let t = burst_cluster(Setup::private(0), "10m");
    let history = t.history();
    let resources = |name, resources: Value| {
        small_service(&t, name).container(json!({"resources": null})).container(json!({"resources": resources}))
    };
    let both = json!({"cpu": "50m", "memory": "64Mi"});
    let restarts = json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]});
    let mut refused = vec![
        (small_service(&t, "above").set("burst-cpu", "2").create_pod(), "above the CPU limit of 100m"),
        (resources("guaranteed", json!({"requests": both, "limits": both})).create_pod(), "is Guaranteed"),
        (resources("best-effort", json!({})).create_pod(), "is BestEffort"),
        (small_service(&t, "restarts").container(restarts).create_pod(), "would restart container worker"),
        (resources("huge", json!({"requests": {"cpu": "20m"}})).set("burst-cpu", "900").create_pod(), "this node has"),
    ];
    t.hpa("utilized", 1..=1, cpu_utilization(50));
    refused.push((small_service(&t, "utilized").deployment(1).remove(0), "HPA utilized targets CPU utilization"));
    let large = |name| small_service(&t, name).cpu_between("20m", "1").set("burst-cpu", "900m");
    let mut crowded = large("infeasible").set("containers", "worker").beside("proxy").template();
    crowded["spec"]["containers"][1]["resources"]["requests"]["cpu"] = "1200m".into();
    let (infeasible, deferred) = (large("infeasible").patch(crowded).pod(), large("deferred").pod());
    let web = small_service(&t, "web").deployment(1).remove(0);
    t.wait_started_up(&web);

    refused.iter().for_each(|(pod, _)| drop(t.start_job(pod, Job::light())));
    eventually("the pod under the HPA is loaded", || t.agent_view(&refused[5].0)["burst"]["loaded"] == true);
    holds_for(secs(2), "none is raised", || t.pods("").iter().all(|pod| pod.annotation(BURST).is_none()));
    for (pod, why) in &refused {
        wait_refusal(&t, pod, why);
        t.end_jobs(pod);
        assert_eq!(requests(&history, pod).len(), 1, "{pod}");
    }

    the_kubelet_defers_one_and_refuses_the_other(&t, &deferred, &infeasible);
    a_quota_stops_the_burst_but_no_replica(&t, &web);
    resizes_are_confined(&t, &web, &refused[0].0);

    t.helm(&["uninstall", "idlefirst", "--wait"]);
    assert_eq!([&web, &deferred].map(|pod| cpu_request(&t.pod(pod))), ["20m", "20m"]);
    assert!(t.pods("").iter().all(|pod| pod.annotation(BURST).is_none() && pod.restarts() == 0));
    assert_eq!(t.jobs_cut(), 0);
}

fn the_kubelet_defers_one_and_refuses_the_other(t: &Test, deferred: &str, infeasible: &str) {
    t.start_job(infeasible, Job::spin(1));
    wait_refusal(t, infeasible, "Infeasible");
    t.end_jobs(infeasible);
    t.wait_pod(infeasible, "is back", |pod| cpu_request(pod) == "20m" && pod.annotation(BURST).is_none());

    t.start_job(deferred, Job::spin(1));
    t.wait_event(deferred, "BurstDeferred");
    t.end_jobs(deferred);
    assert_eq!(t.agent_view(deferred)["burst"]["deferred"], true);
    t.delete(infeasible);
    t.wait_gone(infeasible);
    t.wait_request(deferred, "900m");
}

fn a_quota_stops_the_burst_but_no_replica(t: &Test, web: &str) {
    let used: f64 =
        t.pods("").iter().filter_map(|pod| cpu_request(pod).trim_end_matches('m').parse::<f64>().ok()).sum();
    let leave = |millicores: f64| {
        let hard = json!({"requests.cpu": format!("{}m", used + millicores)});
        t.apply_object(
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cpu"}, "spec": {"hard": hard}}),
        );
        eventually("the quota is counted", || {
            let quota = json!(t.get::<ResourceQuota>("cpu"));
            quota["status"]["hard"] == quota["spec"]["hard"] && !quota["status"]["used"].is_null()
        });
    };
    let range = json!({"type": "Container", "min": {"cpu": "1m"}, "max": {"cpu": "2"}});
    t.apply_object(
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": {"limits": [range]}}),
    );
    leave(40.0);
    t.start_job(web, Job::light());
    wait_refusal(t, web, "exceeded quota");
    t.wait_pod(web, "has no record", |pod| cpu_request(pod) == "20m" && pod.annotation(BURST).is_none());

    leave(500.0);
    t.wait_request(web, "90m");
    t.end_jobs(web);
    wait_admitted_at(t, "web", "90m");
    leave(70.0 + 60.0);
    wait_admitted_at(t, "web", "20m");
    let replicas = t.scale("web", 2);
    assert_eq!(replicas.iter().filter(|pod| cpu_request(&t.pod(pod)) == "20m").count(), 1);
    t.kubectl(&["delete", "resourcequota,limitrange", "cpu"]);
}

fn resizes_are_confined(t: &Test, raised: &str, plain: &str) {
    let agent = t.pods_as("idlefirst-agent", Some(&t.agent("node1")));
    let (unbound, controller) = (t.pods_as("idlefirst-agent", None), t.pods_as("idlefirst-controller", None));
    let request = |cpu: &str| json!({"requests": {"cpu": cpu}});
    let resize = |account: &kube::Api<Pod>, pod: &str, resources: Value| {
        let patch = Patch::Strategic(json!({"spec": {"containers": [{"name": "worker", "resources": resources}]}}));
        t.block_on(account.patch_resize(pod, &PatchParams::default().dry_run(), &patch))
            .map(drop)
            .map_err(|e| e.to_string())
    };
    eventually("the agent may resize its raised pod", || resize(&agent, raised, request("30m")));
    for (account, pod, resources, why) in [
        (&unbound, raised, request("30m"), "its own node"),
        (&controller, raised, request("30m"), "has no node"),
        (&agent, plain, request("30m"), "records a burst"),
        (&agent, raised, json!({"limits": {"cpu": "95m"}}), "nothing but"),
        (&agent, raised, json!({"requests": {"memory": "10Mi"}}), "nothing but"),
    ] {
        let refusal = resize(account, pod, resources).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}
