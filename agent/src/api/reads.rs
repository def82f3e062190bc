//! The routes that anyone may read.

use super::metrics::page;
use super::refusal::Refusal;
use super::wait::wait_on;
use crate::index::Entry;
use crate::shared::Agent;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::protocol::wire::{LoadList, PodList, PodStatus, TallyList};
use idlefirst_core::text::quoted;
use idlefirst_core::work;
use serde::Deserialize;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub async fn list(State(agent): State<Arc<Agent>>) -> Json<PodList> {
    let (mut pods, held_since): (Vec<_>, _) = agent.with(|index, now| (index.statuses(now), index.held_since()));
    pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Json(PodList { pods, held_since })
}

pub async fn workloads(State(agent): State<Arc<Agent>>) -> Json<TallyList> {
    Json(agent.with(|index, _| index.workloads()))
}

pub async fn load(State(agent): State<Arc<Agent>>, Path(namespace): Path<String>) -> Json<LoadList> {
    let is_own = |entry: &&Entry| entry.pod.metadata.namespace == namespace;
    Json(LoadList { pods: agent.with(|index, _| index.entries().filter(is_own).filter_map(Entry::load).collect()) })
}

#[derive(Deserialize)]
pub struct Wait {
    wait: Option<String>,
    timeout: Option<String>,
}

impl Wait {
    fn state(&self) -> Result<Option<work::State>, String> {
        let parse = |name: &str| {
            let state = work::State::from_name(&name.trim().to_lowercase());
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
    let is_it = |entry: &&Entry| {
        entry.state().is_some() && entry.pod.metadata.name == name && entry.pod.metadata.namespace == namespace
    };
    let uid = agent.with(|index, _| index.entries().find(is_it).map(|entry| entry.pod.metadata.uid.clone()));
    let uid = uid.ok_or_else(Refusal::no_such_pod)?;
    let answer = wait_on(&agent, &uid, patience, |entry, due, context| {
        (due || entry.state().is_none() || wanted.is_none() || entry.state() == wanted).then(|| entry.status(context))
    });
    let status = answer.await.flatten().ok_or_else(Refusal::no_such_pod)?;
    let reached = wanted.is_none_or(|wanted| wanted == status.state);
    Ok((if reached { StatusCode::OK } else { StatusCode::REQUEST_TIMEOUT }, Json(status)))
}

pub async fn metrics(State(agent): State<Arc<Agent>>) -> Result<impl IntoResponse, StatusCode> {
    let page = agent.with(|index, _| page(index)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}
