//! The routes that anyone may read.

use super::{Refusal, wait_on};
use crate::entry::Entry;
use crate::{Agent, notices};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use idlefirst_core::keys;
use idlefirst_core::text::quoted;
use idlefirst_core::time::parse_duration;
use idlefirst_core::verdict;
use idlefirst_core::wire::{DrainStatus, LoadList, PodList, PodStatus};
use serde::Deserialize;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

fn status(entry: &Entry) -> Option<PodStatus> {
    let (pod, managed) = (&entry.pod, entry.managed.as_ref().filter(|_| !entry.gone)?);
    let (verdict, detail) = (managed.judge.verdict(), managed.publisher.detail());
    let mut problems: Vec<_> = managed.policy.errors.iter().map(ToString::to_string).collect();
    problems.extend(notices::missing_hook(pod, &managed.policy));
    problems.extend(detail.into_iter().flat_map(|detail| &detail.left).map(|key| notices::left(pod, key)));
    problems.extend(entry.outbox.is_failing().then(|| "The last write to the pod failed: see the agent's log.".into()));
    let burst = entry.burst.as_ref().map(|burst| burst.status(pod));
    problems.extend(burst.as_ref().and_then(|burst| burst.refused.clone()));
    let (cpu_use_cores, cpu_demand_cores) = managed.demand.average().unzip();
    Some(PodStatus {
        namespace: pod.metadata.namespace.clone(),
        name: pod.metadata.name.clone(),
        uid: pod.metadata.uid.clone(),
        state: verdict.state,
        since: verdict.since,
        reason: managed.judge.reason(),
        mode: managed.policy.mode,
        readings: managed.readings.clone(),
        published_state: pod.annotation(keys::STATE).and_then(verdict::State::from_name),
        cost: pod.annotation(keys::DELETION_COST).and_then(|cost| cost.parse().ok()),
        protected: entry.is_protected(),
        protection: detail.and_then(|detail| detail.protection),
        hooked: pod.hook().is_some(),
        drain: entry
            .drain
            .as_ref()
            .map(|drain| DrainStatus { since: drain.since(), released: entry.containers.released() }),
        problems,
        cpu_use_cores,
        cpu_demand_cores,
        burst,
    })
}

pub async fn list(State(agent): State<Arc<Agent>>) -> Json<PodList> {
    let held_since = agent.state().held_since;
    let mut pods: Vec<_> = agent.state().pods.values().filter_map(|entry| status(entry)).collect();
    pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Json(PodList { pods, held_since })
}

pub async fn load(State(agent): State<Arc<Agent>>, Path(namespace): Path<String>) -> Json<LoadList> {
    let state = agent.state();
    let own = state.pods.values().filter(|entry| entry.pod.metadata.namespace == namespace);
    Json(LoadList { pods: own.filter_map(|entry| entry.load()).collect() })
}

#[derive(Deserialize)]
pub struct Wait {
    wait: Option<String>,
    timeout: Option<String>,
}

impl Wait {
    fn state(&self) -> Result<Option<verdict::State>, String> {
        let parse = |name: &str| {
            let state = verdict::State::from_name(&name.trim().to_lowercase());
            state.ok_or_else(|| format!("wait: {} is not a state: use idle, busy or unknown", quoted(name)))
        };
        self.wait.as_deref().map(parse).transpose()
    }

    fn patience(&self) -> Result<Duration, String> {
        let Some(text) = &self.timeout else { return Ok(DEFAULT_WAIT) };
        match parse_duration(text) {
            Ok(patience) if patience <= LONGEST_WAIT => Ok(patience),
            Ok(_) => Err("timeout: the limit is 24h".into()),
            Err(why) => Err(format!("timeout: {} {why}", quoted(text))),
        }
    }
}

pub async fn one(
    State(agent): State<Arc<Agent>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(query): Query<Wait>,
) -> Result<(StatusCode, Json<PodStatus>), Refusal> {
    let bad = |why| Refusal(StatusCode::BAD_REQUEST, why);
    let (wanted, patience) = (query.state().map_err(bad)?, query.patience().map_err(bad)?);
    let is_it =
        |entry: &Entry| !entry.gone && entry.pod.metadata.name == name && entry.pod.metadata.namespace == namespace;
    let uid = agent.state().pods.iter().find(|(_, entry)| is_it(entry)).map(|(uid, _)| uid.clone());
    let uid = uid.ok_or_else(Refusal::no_such_pod)?;
    let answer = wait_on(&agent, &uid, patience, |entry, due, _| {
        let state = entry.managed.as_ref().filter(|_| !entry.gone).map(|managed| managed.judge.verdict().state);
        (due || state.is_none() || wanted.is_none() || state == wanted).then(|| status(entry))
    });
    let status = answer.await.flatten().ok_or_else(Refusal::no_such_pod)?;
    let reached = wanted.is_none_or(|wanted| wanted == status.state);
    Ok((if reached { StatusCode::OK } else { StatusCode::REQUEST_TIMEOUT }, Json(status)))
}

pub async fn metrics(State(agent): State<Arc<Agent>>) -> Result<impl IntoResponse, StatusCode> {
    let page = agent.metrics.encode(&agent.state()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}
