//! Discovery, and the values of one metric.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::protocol::wire::Load;
use idlefirst_core::text::quoted;
use idlefirst_k8s::process::now;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Access, GROUP};
use super::refusal::Refusal;
use super::selector;
use crate::agents;
use crate::cache::Caches;

pub const API_SERVICE: &str = "v1beta2.custom.metrics.k8s.io";
const GROUP_VERSION: &str = "custom.metrics.k8s.io/v1beta2";

type Metric = (&'static str, fn(&Load) -> Option<f64>);

const METRICS: [Metric; 3] = [
    ("idlefirst_busy", |load| Some(u8::from(load.busy).into())),
    ("idlefirst_in_flight", |load| load.in_flight),
    ("idlefirst_cpu_demand_cores", |load| load.cpu_demand_cores),
];

pub struct CustomMetrics {
    pub caches: Arc<Caches>,
    pub access: Access,
}

pub fn routes(metrics: CustomMetrics) -> Router {
    let version = json!({"groupVersion": GROUP_VERSION, "version": "v1beta2"});
    let group = json!({"kind": "APIGroup", "apiVersion": "v1", "name": GROUP, "versions": [version], "preferredVersion": version});
    let resources = METRICS.map(|(name, _)| {
        json!({"name": format!("pods/{name}"), "singularName": "", "namespaced": true, "kind": "MetricValueList", "verbs": ["get"]})
    });
    let list =
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": resources});
    Router::new()
        .route(&format!("/apis/{GROUP}"), get(Json(group)))
        .route(&format!("/apis/{GROUP_VERSION}"), get(Json(list.clone())))
        .route(&format!("/apis/{GROUP_VERSION}/"), get(Json(list)))
        .route(&format!("/apis/{GROUP_VERSION}/namespaces/{{namespace}}/pods/{{pod}}/{{metric}}"), get(values))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "idlefirst serves metrics of pods only".into()))
        .with_state(Arc::new(metrics))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selectors {
    label_selector: String,
    metric_label_selector: String,
}

async fn values(
    State(metrics): State<Arc<CustomMetrics>>,
    Path((namespace, pod, metric)): Path<(String, String, String)>,
    Query(selectors): Query<Selectors>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    metrics.access.check(&headers, &namespace, &pod, &metric).await?;
    let (metric, value_of) = METRICS.into_iter().find(|(name, _)| *name == metric).ok_or_else(|| {
        let known = METRICS.map(|(name, _)| name).join(", ");
        Refusal(StatusCode::NOT_FOUND, format!("there is no metric {}: use one of {known}", quoted(&metric)))
    })?;
    let parse = |text: &str| selector::parse(text).map_err(|why| Refusal(StatusCode::BAD_REQUEST, why));
    let (of_pods, of_series) = (parse(&selectors.label_selector)?, parse(&selectors.metric_label_selector)?);
    if !metrics.caches.pods.is_synced() {
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the controller has not listed the pods yet".into()));
    }
    let name = Some(pod.as_str()).filter(|name| *name != "*");
    // The series have no labels of their own.
    let chosen = if of_series.matches(&Strings::new()) { metrics.choose(&namespace, name, &of_pods) } else { vec![] };
    let loads: HashMap<String, Load> = agents::loads(&namespace, chosen.iter().map(|pod| pod.host).collect()).await;
    let timestamp = now().to_string();
    let item = |pod: &Chosen| {
        let value = value_of(loads.get(&pod.uid)?).filter(|value| value.is_finite())?;
        Some(json!({
            "describedObject": {"kind": "Pod", "apiVersion": "/v1", "namespace": namespace, "name": pod.name},
            "metric": {"name": metric}, "timestamp": timestamp, "value": format!("{:.0}m", value * 1000.0),
        }))
    };
    let items: Vec<_> = chosen.iter().filter_map(item).collect();
    if let Some(name) = name
        && items.is_empty()
    {
        let why = "it is not a managed pod, it is unknown or has no such reading, or its agent does not answer";
        return Err(Refusal(StatusCode::NOT_FOUND, format!("{} has no {metric}: {why}", quoted(name))));
    }
    let mut list = json!({"kind": "MetricValueList", "apiVersion": GROUP_VERSION, "metadata": {}});
    list["items"] = items.into();
    Ok(Json(list))
}

struct Chosen {
    name: String,
    uid: String,
    host: IpAddr,
}

impl CustomMetrics {
    fn choose(&self, namespace: &str, name: Option<&str>, selector: &Selector) -> Vec<Chosen> {
        let pods = self.caches.pods.read();
        let from = pods.range((namespace.to_owned(), name.unwrap_or_default().to_owned())..);
        from.take_while(|((of, own), _)| of == namespace && name.is_none_or(|name| name == own))
            .filter_map(|((_, name), pod)| {
                let located = pod.located.as_ref().filter(|located| selector.matches(&located.labels))?;
                Some(Chosen { name: name.clone(), uid: pod.uid.clone(), host: located.host })
            })
            .collect()
    }
}
