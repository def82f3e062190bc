//! Sends the pods' writes by server-side apply: urgent ones first, within the node's rate.

use crate::Agent;
use idlefirst_core::keys;
use idlefirst_core::ownership::Write;
use idlefirst_core::pod::{Metadata, Pod};
use idlefirst_core::publish::{WriteBudget, WriteResult};
use idlefirst_core::time::Moment;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::slim::Slim;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use std::sync::Arc;
use tokio::task::JoinSet;

/// Writes in flight. Routine ones leave room, so that a slow API server does not hold up an urgent one.
const AT_ONCE: usize = 8;
const ROUTINE_AT_ONCE: usize = 4;

pub async fn run(agent: Arc<Agent>) {
    let mut budget = WriteBudget::default();
    let mut sending = JoinSet::new();
    loop {
        let next = dispatch(&agent, &mut budget, &mut sending);
        tokio::select! {
            () = agent.writes.notified() => {}
            () = tokio::time::sleep(next.unwrap_or_default().since(agent.now())), if next.is_some() => {}
            Some(Ok(result)) = sending.join_next() => budget.note(result, agent.now(), fastrand::f64()),
        }
    }
}

/// Starts each write that may go now, and gives the time of the next.
fn dispatch(agent: &Arc<Agent>, budget: &mut WriteBudget, sending: &mut JoinSet<WriteResult>) -> Option<Moment> {
    let (mut state, now) = (agent.state(), agent.now());
    loop {
        let waiting = state.pods.values_mut().filter_map(|entry| {
            let (due, urgent) = entry.outbox.due()?;
            let has_room = sending.len() < if urgent { AT_ONCE } else { ROUTINE_AT_ONCE };
            has_room.then(|| (due.max(budget.ready_at(urgent)).max(now), urgent, entry))
        });
        let (at, _, entry) = waiting.min_by_key(|(at, urgent, _)| (*at, !urgent))?;
        if at > now {
            return Some(at);
        }
        let write = entry.outbox.send(now)?;
        budget.spend(now);
        sending.spawn(send(agent.clone(), entry.pod.metadata.clone(), write));
    }
}

async fn send(agent: Arc<Agent>, planned_from: Metadata, write: Write) -> WriteResult {
    let Metadata { name, namespace, uid, resource_version, .. } = planned_from;
    // The UID keeps the write off a namesake.
    let mut metadata = json!({"name": name, "uid": uid, "annotations": write.annotations});
    if let Some(version) = write.if_version {
        metadata["resourceVersion"] = version.into();
    }
    let patch = Patch::Apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    let pods = Api::<Slim<Pod>>::namespaced(agent.client.clone(), &namespace);
    let answer = timed(pods.patch(&name, &PatchParams::apply(keys::FIELD_MANAGER), &patch)).await;

    let result = answer.as_ref().map_or_else(classify, |_| WriteResult::Written);
    agent.metrics.note_write(result);
    agent.state().with(&uid, &agent, |entry, context| {
        if let (Err(error), WriteResult::Refused | WriteResult::Unavailable) = (&answer, result)
            && !entry.outbox.is_failing()
        {
            tracing::warn!(namespace, pod = name, %error, "a write failed, and is being retried");
        }
        let stale = entry.pod.metadata.resource_version != resource_version;
        entry.outbox.note(result, stale, context.now, fastrand::f64());
        if let Ok(written) = answer {
            entry.update(written.object, context);
        }
    });
    result
}

fn classify(error: &kube::Error) -> WriteResult {
    let kube::Error::Api(status) = error else { return WriteResult::Unavailable };
    // A policy's refusal is a 422 as well, so only the message tells a pod that has gone.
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
