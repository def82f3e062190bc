//! Serves each workload's jobs in flight, for KEDA's `metrics-api` scaler. `core::protocol::in_flight` counts them.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use idlefirst_core::protocol::in_flight::{InFlight, Stage, Word};
use idlefirst_core::text::quoted;

use crate::agents;
use crate::cache::{Caches, within};

pub fn routes(caches: Arc<Caches>) -> Router {
    Router::new().route("/v1/in-flight/{namespace}/{workload}", get(in_flight)).with_state(caches)
}

/// KEDA takes any status but 200 for an error, and then leaves the replicas as they are.
async fn in_flight(
    State(caches): State<Arc<Caches>>,
    Path((namespace, workload)): Path<(String, String)>,
) -> Result<Json<InFlight>, (StatusCode, String)> {
    let (namespace, workload) = (name(&namespace)?, name(&workload)?);
    if !caches.pods.is_synced() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "the controller has not listed the pods yet\n".into()));
    }
    let pods: Vec<(String, IpAddr, Stage)> = within(&caches.pods.read(), &namespace)
        .filter_map(|(_, pod)| {
            let member = pod.member.as_ref().filter(|member| member.workload == workload)?;
            Some((pod.uid.clone(), member.host, member.stage))
        })
        .collect();
    let answers = agents::loads_by_host(&namespace, pods.iter().map(|(_, host, _)| *host).collect()).await;
    let mut total = InFlight::default();
    for (uid, host, stage) in &pods {
        let word = match answers.get(host) {
            Some(loads) => loads.iter().find(|load| load.uid == *uid).map_or(Word::Unknown, Word::Load),
            None => Word::Silence,
        };
        total.add(*stage, word).map_err(|_| {
            let why = format!("the agent at {host} does not answer, so the workload's jobs cannot be counted\n");
            (StatusCode::SERVICE_UNAVAILABLE, why)
        })?;
    }
    Ok(Json(total))
}

/// What can be no object's name must not pass for a workload with no pods.
fn name(text: &str) -> Result<String, (StatusCode, String)> {
    let name = text.trim().to_lowercase();
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    if is_plain && name.len() <= 253 && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(name);
    }
    Err((
        StatusCode::BAD_REQUEST,
        format!("{} is not a name: ask for /v1/in-flight/NAMESPACE/WORKLOAD\n", quoted(text)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_it_is_typed_or_refused() {
        assert_eq!(name(" Mail-Worker.v2 "), Ok("mail-worker.v2".into()));
        for text in ["", "..", "deploy/worker", "${NAME}", "a?b", &"a".repeat(254)] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
