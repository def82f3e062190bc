//! `adopt` of an Argo Rollout, on its real CRD. The test stands in for Argo's controller, and applies that controller's
//! rule for when a template starts a rollout.

use idlefirst_tests::*;
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};

use super::adopt::is_adopted_in_two_runs;
use super::assert_refused;

const HASH: &str = "rollouts-pod-template-hash";

/// Argo finds its ReplicaSet by the hash of the template that made it, or else by an equal template.
fn would_roll_out(rollout: &Value, set: &Value, hashed: &Value) -> bool {
    let (wanted, mut own) = (&rollout["spec"]["template"]["metadata"], set["spec"]["template"]["metadata"].clone());
    json_patch::merge(&mut own, &json!({"labels": {HASH: null}, "creationTimestamp": null}));
    wanted != hashed && *wanted != own
}

#[test]
fn an_argo_rollout_is_adopted_in_mid_job_and_no_new_version_begins() {
    let Ok(path) = std::env::var("IDLEFIRST_TEST_ARGO_ROLLOUT_CRD") else {
        return announce(
            "NOT RUN: adopt of an Argo Rollout. Set IDLEFIRST_TEST_ARGO_ROLLOUT_CRD to the path of its CRD",
        );
    };
    let t = Test::shared();
    t.kubectl(&["apply", "--server-side", "-f", &path]);
    let template = t.worker("w").gauge().unlabelled().template();
    let rollout = |name: &str, spec: Value| {
        let object =
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": name}, "spec": spec});
        eventually("the API server takes Rollouts", || t.try_apply(object.clone()))
    };
    let canary = json!({"canary": {"steps": [{"setWeight": 20}, {"pause": {}}]}});
    let mut spec = json!({"replicas": 3, "selector": {"matchLabels": {"app": "w"}}, "template": template});
    spec["strategy"] = canary.clone();
    let made = rollout("w", spec.clone());
    let owner = json!({"apiVersion": made["apiVersion"], "kind": "Rollout", "name": "w", "uid": made["metadata"]["uid"], "controller": true});
    let labels = json!({"app": "w", HASH: "abc"});
    json_patch::merge(
        &mut spec,
        &json!({"strategy": null, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}),
    );
    let metadata = json!({"name": "w-abc", "labels": labels, "ownerReferences": [owner]});
    t.apply_object(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}));
    let pods: Vec<_> = eventually("its pods are ready", || {
        let ready: Vec<_> = t.pods("app=w").iter().filter(|pod| pod.is_ready()).map(Pod::name_any).collect();
        (ready.len() == 3).then_some(ready)
    });

    t.worker("lender").unlabelled().deployment(0);
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "lender"});
    rollout("borrower", json!({"workloadRef": reference, "strategy": canary}));
    assert_refused(&t, "adopt rollout/borrower", "workloadRef");
    assert_refused(&t, "adopt deployment/lender", "the Rollout borrower takes its template");

    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("argoproj.io", "v1alpha1", "Rollout"));
    let rollouts: Api<DynamicObject> = Api::namespaced_with(t.client.clone(), &t.namespace, &resource);
    std::thread::scope(|scope| {
        let adopting = scope.spawn(|| is_adopted_in_two_runs(&t, "rollout/w", &pods));
        while !adopting.is_finished() {
            let (rollout, set) = (json!(t.block_on(rollouts.get("w")).unwrap()), json!(t.get::<ReplicaSet>("w-abc")));
            assert!(!would_roll_out(&rollout, &set, &made["spec"]["template"]["metadata"]), "{rollout}\n{set}");
            let generation = rollout["metadata"]["generation"].to_string();
            let status =
                json!({"status": {"observedGeneration": generation, "stableRS": "abc", "currentPodHash": "abc"}});
            t.block_on(rollouts.patch_status("w", &Default::default(), &Patch::Merge(status))).unwrap();
            std::thread::sleep(millis(500));
        }
    });
    let spec = json!(t.block_on(rollouts.get("w")).unwrap())["spec"].take();
    assert_eq!(
        (&spec["template"]["metadata"]["labels"]["idlefirst.io/mode"], &spec["paused"]),
        (&json!("job"), &Value::Null)
    );
}
