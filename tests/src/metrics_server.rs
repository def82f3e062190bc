//! A stand-in for metrics-server, so that real CPU HPAs run on the local cluster.
//!
//! It serves pods' `metrics.k8s.io` from each kubelet's `/metrics/resource`, with a rate from a counter's last two
//! samples. It runs in the test's process, and checks no caller.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use idlefirst_core::objects::time::Moment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::{Node, Pod, Test, eventually, secs};

const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";
const NAME: &str = "metrics-server";

/// A namespace, a pod and a container.
type Id = (String, String, String);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Point {
    millis: u64,
    cpu_seconds: f64,
    memory_bytes: f64,
}

/// Each container's last point, and the one before it.
type Points = BTreeMap<Id, (Point, Option<Point>)>;

#[derive(Clone)]
struct Server {
    client: Client,
    points: Arc<Mutex<Points>>,
}

impl Test {
    /// Serves `metrics.k8s.io` until the test ends.
    #[track_caller]
    pub fn metrics_server(&self) {
        self.require_private();
        let server = Server { client: self.client.clone(), points: Arc::default() };
        let tcp = self.block_on(TcpListener::bind((self.ledger_address().ip(), 0))).unwrap();
        let address = tcp.local_addr().unwrap();
        let pods =
            json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["list"]});
        let resources =
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": [pods]});
        let routes = Router::new()
            .route(&format!("/apis/{GROUP_VERSION}"), get(Json(resources)))
            .route(&format!("/apis/{GROUP_VERSION}/namespaces/{{namespace}}/pods"), get(list));
        self.spawn(axum::serve(Tls(tcp, self_signed()), routes.with_state(server.clone())).into_future());
        self.spawn(scrape(server));
        self.register_api(NAME, GROUP_VERSION, address);
    }

    /// Has the API server pass a group's calls on to `address`, and waits until it does.
    #[track_caller]
    pub(crate) fn register_api(&self, service: &str, group_version: &str, address: SocketAddr) {
        let (metadata, (group, version)) = (json!({"name": service}), group_version.split_once('/').unwrap());
        self.apply_object(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 443}]}}),
        );
        self.apply_object(json!({
            "apiVersion": "v1", "kind": "Endpoints", "metadata": metadata,
            "subsets": [{"addresses": [{"ip": address.ip()}], "ports": [{"port": address.port()}]}],
        }));
        self.apply_object(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("{version}.{group}")},
            "spec": {
                "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"namespace": self.namespace, "name": service}, "insecureSkipTLSVerify": true,
            },
        }));
        eventually(&format!("{group} answers"), || {
            self.call_api("GET", &format!("/apis/{group_version}"), "").is_ok_and(|reply| reply.status == 200)
        });
    }
}

#[allow(deprecated, reason = "ring is the provider that kube links")]
fn self_signed() -> TlsAcceptor {
    let made = rcgen::generate_simple_self_signed([NAME.to_owned()]).unwrap();
    let config = ServerConfig::builder().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![made.cert.into()], made.signing_key.into()).unwrap()).into()
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, peer) = axum::serve::Listener::accept(&mut self.0).await;
            if let Ok(Ok(stream)) = tokio::time::timeout(secs(10), self.1.accept(socket)).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// A kubelet takes a sample every 10 to 15 s.
async fn scrape(Server { client, points }: Server) {
    loop {
        for node in Api::<Node>::all(client.clone()).list_metadata(&ListParams::default()).await.into_iter().flatten() {
            let request = http::Request::get(format!("/api/v1/nodes/{}/proxy/metrics/resource", node.name_any()));
            if let Ok(Ok(page)) =
                tokio::time::timeout(secs(10), client.request_text(request.body(vec![]).unwrap())).await
            {
                record(&mut points.lock().unwrap(), &page);
            }
        }
        tokio::time::sleep(secs(3)).await;
    }
}

fn record(points: &mut Points, page: &str) {
    let memory: BTreeMap<_, _> =
        series(page, "container_memory_working_set_bytes").map(|(id, bytes, _)| (id, bytes)).collect();
    for (id, cpu_seconds, millis) in series(page, "container_cpu_usage_seconds_total") {
        let point = Point { millis, cpu_seconds, memory_bytes: memory.get(&id).copied().unwrap_or_default() };
        let (last, before) = points.entry(id).or_insert((point, None));
        if point.millis > last.millis {
            // A counter that fell is a restarted container's.
            *before = Some(std::mem::replace(last, point)).filter(|before| before.cpu_seconds <= cpu_seconds);
        }
    }
}

/// Each sample's container, value and time.
fn series(page: &str, name: &str) -> impl Iterator<Item = (Id, f64, u64)> {
    page.lines().filter_map(move |line| {
        let (labels, sample) = line.strip_prefix(name)?.strip_prefix('{')?.split_once("} ")?;
        let label = |key: &str| {
            labels
                .split(',')
                .find_map(|pair| Some(pair.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"').to_owned()))
        };
        let (value, millis) = sample.split_once(' ')?;
        Some(((label("namespace")?, label("pod")?, label("container")?), value.parse().ok()?, millis.parse().ok()?))
    })
}

async fn list(
    State(server): State<Server>,
    Path(namespace): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Result<Json<Value>, http::StatusCode> {
    let selector = ListParams::default().labels(query.get("labelSelector").map_or("", String::as_str));
    let pods = Api::<Pod>::namespaced(server.client, &namespace).list(&selector).await;
    let (pods, points) = (pods.map_err(|_| http::StatusCode::BAD_GATEWAY)?, server.points.lock().unwrap());
    let items: Vec<_> = pods.iter().filter_map(|pod| pod_metrics(pod, &points)).collect();
    Ok(Json(json!({"kind": "PodMetricsList", "apiVersion": GROUP_VERSION, "metadata": {}, "items": items})))
}

/// None until every running container has a rate.
fn pod_metrics(pod: &Pod, points: &Points) -> Option<Value> {
    let (status, mut containers, mut taken) = (pod.status.as_ref()?, Vec::new(), None);
    let all = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    for container in all.filter(|container| container.state.as_ref().is_some_and(|state| state.running.is_some())) {
        let (last, before) = points.get(&(pod.namespace()?, pod.name_any(), container.name.clone()))?;
        let window = last.millis - before.as_ref()?.millis;
        let nanocores = (last.cpu_seconds - before.as_ref()?.cpu_seconds) / window as f64 * 1e12;
        let usage = json!({"cpu": format!("{nanocores:.0}n"), "memory": format!("{:.0}", last.memory_bytes)});
        containers.push(json!({"name": container.name, "usage": usage}));
        taken = Some((Moment::from_millis(last.millis), format!("{window}ms")));
    }
    let ((timestamp, window), metadata) = (taken?, json!({"name": pod.name_any(), "namespace": pod.namespace()}));
    Some(json!({"metadata": metadata, "timestamp": timestamp, "window": window, "containers": containers}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_takes_two_samples_of_one_container_life() {
        let status = json!({"containerStatuses": [
            {"name": "c", "image": "", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}},
        ]});
        let pod =
            serde_json::from_value(json!({"metadata": {"name": "p", "namespace": "n"}, "status": status})).unwrap();
        let mut points = Points::new();
        let rates = ["1 10000", "1 10000", "3.5 20000", "3.5 20000", "0.1 30000"].map(|sample| {
            record(
                &mut points,
                &format!(r#"container_cpu_usage_seconds_total{{container="c",namespace="n",pod="p"}} {sample}"#),
            );
            pod_metrics(&pod, &points).map(|metrics| metrics["containers"][0]["usage"]["cpu"].clone())
        });
        assert_eq!(rates, [None, None, Some(json!("250000000n")), Some(json!("250000000n")), None]);
    }
}
