//! Writes the pods' annotations, by server-side apply. The index decides what to write, and when.

use crate::index::{NextWrite, PodRef, PodWrite};
use crate::shared::Agent;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::policy::Inherited;
use idlefirst_core::status::pacing::WriteResult;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::slim::Slim;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use std::sync::Arc;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub async fn run(agent: Arc<Agent>, wake: Arc<Notify>) {
    let mut sending = JoinSet::new();
    loop {
        let next = match agent.with(|index, now| index.next_write(sending.len(), now)) {
            Some(NextWrite::Now(write)) => {
                sending.spawn(send(agent.clone(), write));
                continue;
            }
            Some(NextWrite::At(at)) => Some(at),
            None => None,
        };
        tokio::select! {
            () = wake.notified() => {}
            () = tokio::time::sleep(next.unwrap_or_default().since(agent.now())), if next.is_some() => {}
            Some(_) = sending.join_next() => {}
        }
    }
}

async fn send(agent: Arc<Agent>, sent: PodWrite) {
    let PodWrite { namespace, name, uid, write, is_retry, .. } = &sent;
    // With the UID, the write fails if another pod has taken this one's name.
    let mut metadata = json!({"name": name, "uid": uid, "annotations": write.annotations});
    if let Some(version) = &write.if_version {
        metadata["resourceVersion"] = version.as_str().into();
    }
    let patch = if write.copies.is_empty() {
        Patch::Apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))
    } else {
        metadata["annotations"] = write.copies.iter().map(|key| (*key, ())).collect();
        Patch::Merge(json!({ "metadata": metadata }))
    };
    let pods = Api::<Slim<Pod>>::namespaced(agent.client.clone(), namespace);
    let answer = timed(pods.patch(name, &PatchParams::apply(keys::FIELD_MANAGER), &patch)).await;
    let answer = answer.map(|pod| pod.object).map_err(|error| {
        let result = classify(&error);
        if matches!(result, WriteResult::Refused | WriteResult::Unavailable) && !is_retry {
            tracing::warn!(namespace, pod = name, %error, "a write failed, and is being retried");
        }
        result
    });
    agent.with(|index, now| index.note_write(&sent, answer, now, fastrand::f64()));
}

/// Gives a pod its namespace's label and settings. The index is not told how this went: it sees the label arrive by the
/// watch, and asks again if it does not.
pub async fn label(agent: Arc<Agent>, PodRef { namespace, name, uid }: PodRef, version: String, inherited: Inherited) {
    let (labels, annotations) = (inherited.labels(), inherited.annotations());
    let metadata = json!({"uid": uid, "resourceVersion": version, "labels": labels, "annotations": annotations});
    let pods = Api::<Slim<Pod>>::namespaced(agent.client.clone(), &namespace);
    let by = PatchParams { field_manager: Some(keys::FIELD_MANAGER.into()), ..PatchParams::default() };
    if let Err(error) = timed(pods.patch(&name, &by, &Patch::Merge(json!({ "metadata": metadata })))).await
        && classify(&error) == WriteResult::Refused
    {
        tracing::warn!(namespace, pod = name, %error, "cannot give the pod its namespace's label");
    }
}

fn classify(error: &kube::Error) -> WriteResult {
    let kube::Error::Api(status) = error else { return WriteResult::Unavailable };
    // A write to a pod that has been replaced can give 422, and so does an admission policy's refusal. Only the message
    // tells them apart.
    match status.code {
        404 => WriteResult::Gone,
        409 if status.message.contains("uid mismatch") => WriteResult::Gone,
        422 if status.message.contains("metadata.uid") => WriteResult::Gone,
        409 => WriteResult::Conflict,
        429 | 502..=504 => WriteResult::Unavailable,
        _ => WriteResult::Refused,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gone_pod_is_told_from_a_conflict_and_a_refusal() {
        for (code, message, result) in [
            (409, "Operation cannot be fulfilled on pods \"a\": uid mismatch: the provided object…", WriteResult::Gone),
            (422, "Pod \"a\" is invalid: metadata.uid: Invalid value: \"u\": field is immutable", WriteResult::Gone),
            (409, "Apply failed with 1 conflict", WriteResult::Conflict),
            (422, "ValidatingAdmissionPolicy 'p' denied request", WriteResult::Refused),
            (500, "failed calling webhook", WriteResult::Refused),
            (429, "Too many requests", WriteResult::Unavailable),
        ] {
            let status = serde_json::from_value(json!({"code": code, "message": message})).unwrap();
            assert_eq!(classify(&kube::Error::Api(status)), result, "{message}");
        }
    }
}
