//! The routes that change state. Each is taken only from the pod that it is about.

use super::refusal::Refusal;
use super::wait::wait_on;
use crate::index::{Context, Entry};
use crate::shared::Agent;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use idlefirst_core::protocol::wire::{
    Deletion, DrainReply, DrainRequest, HEARTBEAT, Observed, Release, Report, ReportReply,
};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// Anyone can ask about a pod that the agent does not know, so those reads are rationed.
static UNKNOWN_POD_READS: Semaphore = Semaphore::const_new(4);
const UNKNOWN_POD_PAUSE: Duration = Duration::from_millis(500);

/// The address that a request came from.
#[derive(Clone, Copy)]
pub struct Caller(pub IpAddr);

type PodPath = Path<(String, String)>;

/// Runs `act` if the caller is that pod. None if the pod is not known.
fn as_pod<T>(
    agent: &Agent,
    Caller(caller): Caller,
    uid: &str,
    act: impl FnOnce(&mut Entry, &mut Context) -> T,
) -> Result<Option<T>, Refusal> {
    let checked = |entry: &mut Entry, context: &mut Context| {
        if !entry.pod.addresses().any(|address| address == caller) {
            return Err(Refusal(StatusCode::FORBIDDEN, "only the pod itself may make this call".into()));
        }
        Ok(act(entry, context))
    };
    agent.with_pod(uid, checked).transpose()
}

/// The ID of the container whose hook is calling. None if the pod is not known.
async fn as_hook(
    agent: &Agent,
    Caller(caller): Caller,
    uid: &str,
    container: &str,
    token: Option<u64>,
) -> Result<Option<String>, Refusal> {
    let asked_at = agent.now();
    let check = |entry: &mut Entry, due: bool, context: &mut Context| {
        let refused = || Err(Refusal(StatusCode::FORBIDDEN, "only the pod's own hook may make this call".into()));
        let has_pods_address = entry.pod.addresses().any(|address| address == caller);
        if !has_pods_address && entry.pod.addresses().next().is_some() {
            return Some(refused());
        }
        if entry.pod.hook_of(container).is_none() {
            return Some(Err(Refusal(StatusCode::BAD_REQUEST, "the pod has no such container with a hook".into())));
        }
        let found = entry.caller(container, token, has_pods_address, asked_at);
        found.map(Ok).or_else(|| (entry.survey_since(asked_at, context) || due).then(refused))
    };
    wait_on(agent, uid, HEARTBEAT, check).await.transpose()
}

/// A hook of a pod that is not in the cache: it was force-deleted, or the watch is behind.
async fn answer_unknown_pod(
    agent: &Agent,
    namespace: &str,
    name: &str,
    uid: &str,
) -> Result<Json<DrainReply>, Refusal> {
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    if !is_name(namespace) || !is_name(name) || uid.is_empty() {
        return Err(Refusal::no_such_pod());
    }
    let later = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent does not know this pod yet".into());
    let turn = UNKNOWN_POD_READS.try_acquire().map_err(|_| later())?;
    tokio::spawn(async move {
        tokio::time::sleep(UNKNOWN_POD_PAUSE).await;
        drop(turn);
    });
    match agent.live_read(namespace, name, uid).await {
        Ok(None) => Ok(Json(DrainReply { deletion: Deletion::Forced, ..DrainReply::default() })),
        _ => Err(later()),
    }
}

pub async fn drain(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Path((namespace, name)): PodPath,
    Json(request): Json<DrainRequest>,
) -> Result<Json<DrainReply>, Refusal> {
    let (uid, asked_at) = (&request.uid, agent.now());
    let Some(id) = as_hook(&agent, caller, uid, &request.container, request.token).await? else {
        return answer_unknown_pod(&agent, &namespace, &name, uid).await;
    };
    agent.with_pod(uid, |entry, context| entry.note_drain_call(&id, &request, context));
    let reply =
        |entry: &mut Entry, due, context: &mut Context| entry.drain_reply(&id, &request, asked_at, due, context);
    match wait_on(&agent, uid, HEARTBEAT, reply).await {
        Some(reply) => Ok(Json(reply)),
        None => answer_unknown_pod(&agent, &namespace, &name, uid).await,
    }
}

pub async fn release(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(release): Json<Release>,
) -> Result<Response, Refusal> {
    let asked_at = agent.now();
    let id = as_hook(&agent, caller, &release.uid, &release.container, release.token).await?;
    // The container runtime may have stopped since the last survey, and the job may have ended since the last reading.
    wait_on(&agent, &release.uid, HEARTBEAT, |entry, due, context| {
        let is_read = entry.is_read_for(&release, asked_at, context.now);
        ((entry.survey_since(asked_at, context) && is_read) || due).then_some(())
    })
    .await;
    let note = |id: String| {
        agent.with_pod(&release.uid, |entry, context| {
            entry.note_release(&id, &release, context);
            entry.parting(&release.container, context)
        })
    };
    let parting = id.and_then(note).ok_or_else(Refusal::no_such_pod)?;
    Ok(if release.token.is_some() { Json(parting).into_response() } else { StatusCode::NO_CONTENT.into_response() })
}

pub async fn report(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(report): Json<Report>,
) -> Result<Json<ReportReply>, Refusal> {
    as_pod(&agent, caller, &report.uid, |entry, context| entry.note_report(&report, context))?;
    let answer = wait_on(&agent, &report.uid, HEARTBEAT, |entry, due, context| {
        let reply = entry.report_reply(context);
        (due || !report.await_protection || !reply.protection_pending).then_some(reply)
    });
    answer.await.map(Json).ok_or_else(Refusal::no_such_pod)
}

pub async fn observe(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(observed): Json<Observed>,
) -> Result<Json<ReportReply>, Refusal> {
    let note = |entry: &mut Entry, context: &mut Context| {
        entry.note_observed(&observed, context);
        entry.report_reply(context)
    };
    as_pod(&agent, caller, &observed.uid, note)?.map(Json).ok_or_else(Refusal::no_such_pod)
}
