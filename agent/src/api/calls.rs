//! The routes that change state. Each is taken only from the pod that it is about.

use super::refusal::Refusal;
use super::wait::wait_on;
use crate::index::{Context, Entry};
use crate::shared::Agent;
use axum::extract::{Path, State};
use axum::http::StatusCode;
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
    container: Option<&str>,
    act: impl FnOnce(&mut Entry, &mut Context) -> T,
) -> Result<Option<T>, Refusal> {
    let checked = |entry: &mut Entry, context: &mut Context| {
        if !entry.pod.addresses().any(|address| address == caller) {
            return Err(Refusal(StatusCode::FORBIDDEN, "only the pod itself may make this call".into()));
        }
        let has_hook = |name| entry.pod.long_lived().any(|own| own.name == name && own.hook.is_some());
        if container.is_some_and(|name| !has_hook(name)) {
            return Err(Refusal(StatusCode::BAD_REQUEST, "the pod has no such container with a hook".into()));
        }
        Ok(act(entry, context))
    };
    agent.with_pod(uid, checked).transpose()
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
    let uid = &request.uid;
    as_pod(&agent, caller, uid, Some(&request.container), |entry, context| entry.note_drain_call(&request, context))?;
    match wait_on(&agent, uid, HEARTBEAT, |entry, due, context| entry.drain_reply(&request, due, context)).await {
        Some(reply) => Ok(Json(reply)),
        None => answer_unknown_pod(&agent, &namespace, &name, uid).await,
    }
}

pub async fn release(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(release): Json<Release>,
) -> Result<StatusCode, Refusal> {
    let note = |entry: &mut Entry, context: &mut Context| entry.note_release(&release, context);
    let is_on_record =
        as_pod(&agent, caller, &release.uid, Some(&release.container), note)?.ok_or_else(Refusal::no_such_pod)?;
    Ok(if release.repeat && !is_on_record { StatusCode::ACCEPTED } else { StatusCode::NO_CONTENT })
}

pub async fn report(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(report): Json<Report>,
) -> Result<Json<ReportReply>, Refusal> {
    as_pod(&agent, caller, &report.uid, None, |entry, context| entry.note_report(&report, context))?;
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
    as_pod(&agent, caller, &observed.uid, None, note)?.map(Json).ok_or_else(Refusal::no_such_pod)
}
