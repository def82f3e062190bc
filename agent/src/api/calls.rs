//! The routes that change state. Each is taken only from the pod that it is about.

use super::server::Caller;
use super::{Refusal, wait_on};
use crate::Agent;
use crate::entry::Entry;
use crate::state::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use idlefirst_core::pod::Pod;
use idlefirst_core::wire::{Deletion, DrainReply, DrainRequest, HEARTBEAT, Release, Report, ReportReply};
use idlefirst_k8s::client::timed;
use idlefirst_k8s::slim::Slim;
use kube::Api;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// Anyone can ask about a pod that the agent does not know, so those reads are rationed.
static STRANGERS: Semaphore = Semaphore::const_new(4);
const STRANGER_PAUSE: Duration = Duration::from_millis(500);

type PodPath = Path<(String, String)>;

/// Runs `act` if the caller is that pod. None if the pod is not known.
fn as_pod<T>(
    agent: &Arc<Agent>,
    Caller(caller): Caller,
    uid: &str,
    container: Option<&str>,
    act: impl FnOnce(&mut Entry, &Context) -> T,
) -> Result<Option<T>, Refusal> {
    let checked = |entry: &mut Entry, context: &Context| {
        if !entry.pod.addresses().any(|address| address == caller) {
            return Err(Refusal(StatusCode::FORBIDDEN, "only the pod itself may make this call".into()));
        }
        let has_hook = |name| entry.pod.spec.containers.iter().any(|own| own.name == name && own.hook.is_some());
        if container.is_some_and(|name| !has_hook(name)) {
            return Err(Refusal(StatusCode::BAD_REQUEST, "the pod has no such container with a hook".into()));
        }
        Ok(act(entry, context))
    };
    agent.state().with(uid, agent, checked).transpose()
}

/// None if no pod has this name and UID.
async fn live_read(agent: &Agent, namespace: &str, name: &str, uid: &str) -> kube::Result<Option<Pod>> {
    let pod = timed(Api::<Slim<Pod>>::namespaced(agent.client.clone(), namespace).get_opt(name)).await?;
    Ok(pod.map(|pod| pod.object).filter(|pod| pod.metadata.uid == uid))
}

async fn confirm_deletion(agent: Arc<Agent>, namespace: String, name: String, uid: String) {
    match live_read(&agent, &namespace, &name, &uid).await {
        Ok(Some(pod)) => drop(agent.state().with(&uid, &agent, |entry, context| {
            if let Some(drain) = &mut entry.drain {
                drain.note_live_read(&pod);
            }
            entry.update(pod, context);
            entry.changed.send_replace(());
        })),
        Ok(None) => agent.state().remove(&uid, &agent),
        Err(error) => tracing::debug!(namespace, pod = name, %error, "a live read failed"),
    }
}

/// A hook of a pod that is not in the cache: it was force-deleted, or the watch is behind.
async fn answer_stranger(agent: &Agent, namespace: &str, name: &str, uid: &str) -> Result<Json<DrainReply>, Refusal> {
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    if !is_name(namespace) || !is_name(name) || uid.is_empty() {
        return Err(Refusal::no_such_pod());
    }
    let later = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent does not know this pod yet".into());
    let turn = STRANGERS.try_acquire().map_err(|_| later())?;
    tokio::spawn(async move {
        tokio::time::sleep(STRANGER_PAUSE).await;
        drop(turn);
    });
    match live_read(agent, namespace, name, uid).await {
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
    as_pod(&agent, caller, uid, Some(&request.container), |entry, context| {
        if entry.note_drain_call(&request, context) {
            let pod = &entry.pod.metadata;
            tokio::spawn(confirm_deletion(agent.clone(), pod.namespace.clone(), pod.name.clone(), uid.clone()));
        }
    })?;
    match wait_on(&agent, uid, HEARTBEAT, |entry, due, context| entry.drain_reply(&request, due, context)).await {
        Some(reply) => Ok(Json(reply)),
        None => answer_stranger(&agent, &namespace, &name, uid).await,
    }
}

pub async fn release(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(release): Json<Release>,
) -> Result<StatusCode, Refusal> {
    let note = |entry: &mut Entry, context: &Context| entry.note_release(&release, context);
    as_pod(&agent, caller, &release.uid, Some(&release.container), note)?.ok_or_else(Refusal::no_such_pod)?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn report(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Caller>,
    Json(report): Json<Report>,
) -> Result<Json<ReportReply>, Refusal> {
    as_pod(&agent, caller, &report.uid, None, |entry, context| {
        if let Some(managed) = &mut entry.managed {
            managed.note_report(&report, context);
        }
        entry.evaluate(context);
    })?;
    let answer = wait_on(&agent, &report.uid, HEARTBEAT, |entry, due, context| {
        let reply = report_reply(entry, context);
        (due || !report.await_protection || !reply.protection_pending).then_some(reply)
    });
    answer.await.map(Json).ok_or_else(Refusal::no_such_pod)
}

fn report_reply(entry: &Entry, context: &Context) -> ReportReply {
    let mut reply =
        ReportReply { protected: entry.is_protected(), deleted: entry.is_deleted(), ..ReportReply::default() };
    if let Some(managed) = &entry.managed {
        // Before its first verdict is out, a new pod's status may not show its containers yet.
        let starting = managed.publisher.detail().is_none() && managed.policy.protects();
        let on_its_way = starting || (entry.holds_node() && entry.outbox.has_next());
        reply.protection_pending = on_its_way && !reply.protected && !context.agent.config.dry_run;
        // Protection that is about to be dropped is none.
        reply.protected &= entry.holds_node() || !entry.outbox.has_next();
        reply.wants_gauge = managed.gauge_unreachable;
        reply.life = entry.containers.life(&managed.policy.containers);
    }
    reply
}
