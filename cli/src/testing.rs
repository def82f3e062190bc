//! Builders that this crate's tests share.

use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_inject::{Options, inject};
use serde::Deserialize;
use serde_json::{Value, json};

/// So many seconds into a test.
pub fn at(seconds: u64) -> Moment {
    Moment::from_millis((1_800_000_000 + seconds) * 1000)
}

pub fn patched(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

pub fn slim(whole: &Value) -> Pod {
    Pod::deserialize(whole).unwrap()
}

/// A `job` template with one container. Settings go without their prefix.
pub fn template(settings: Value) -> Value {
    let settings =
        settings.as_object().unwrap().iter().map(|(name, value)| (format!("idlefirst.io/{name}"), value.clone()));
    json!({
        "metadata": {"labels": {keys::MODE: "job"}, "annotations": settings.collect::<serde_json::Map<_, _>>()},
        "spec": {"containers": [{"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "500m"}}}]},
    })
}

pub fn hooked(template: &Value) -> Value {
    inject(template, &Options::new("idlefirst")).unwrap().pod
}

/// A pod of Deployment `jobs/w`, Ready on `node1` from the test's start.
pub fn running(name: &str, template: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "w-abc", "controller": true});
    let facts = json!({
        "metadata": {"name": name, "namespace": "jobs", "uid": name, "creationTimestamp": at(0),
                     "labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]},
        "spec": {"nodeName": "node1"},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(0)}]},
    });
    patched(template, facts)
}

/// As an agent leaves it, in this state since `since`. A busy pod is protected for a day.
pub fn published(pod: Value, state: &str, since: u64, cost: i32) -> Value {
    let mut detail = json!({"v": 1, "state": state, "since": at(since), "why": "gauge: 0"});
    let mut annotations = json!({keys::STATE: state, keys::DELETION_COST: cost.to_string()});
    if state == "busy" {
        let protection = json!({"status": "held", "since": at(since), "until": at(since + 86_400)});
        detail = patched(detail, json!({"why": "gauge: 2", "seenBusy": true, "protection": protection}));
        annotations[keys::DO_NOT_DISRUPT] = "true".into();
    }
    annotations[keys::DETAIL] = detail.to_string().into();
    let fields: serde_json::Map<_, _> =
        annotations.as_object().unwrap().keys().map(|key| (format!("f:{key}"), json!({}))).collect();
    let owner = json!({"manager": keys::FIELD_MANAGER, "operation": "Apply", "fieldsV1": {"f:metadata": {"f:annotations": fields}}});
    patched(pod, json!({"metadata": {"annotations": annotations, "managedFields": [owner]}}))
}

pub fn annotated(pod: Value, key: &str, value: &str) -> Value {
    patched(pod, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn deleted(pod: Value, when: u64) -> Value {
    let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
    patched(pod, json!({"metadata": {"deletionTimestamp": at(when + grace), "deletionGracePeriodSeconds": grace}}))
}

/// The agent's word on an idle pod that it cannot end.
pub fn lingering(name: &str, why: &str) -> crate::status::Verdicts {
    let status = json!({
        "namespace": "jobs", "name": name, "uid": name, "state": "idle", "since": at(0), "reason": "no work", "mode": "job",
        "readings": {}, "protected": false, "hooked": true, "lingers": why,
    });
    [(name.into(), serde_json::from_value(status).unwrap())].into()
}
