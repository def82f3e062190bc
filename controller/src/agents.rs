//! Calls the agents. One that does not answer leaves out its own pods, and no others.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Method, Request};
use idlefirst_core::objects::keys::AGENT_PORT;
use idlefirst_core::protocol::wire::{Load, LoadList};
use idlefirst_sources::http::Connection;
use tokio::time::{Instant, sleep, timeout};

const AT_ONCE: usize = 128;
const EACH_WITHIN: Duration = Duration::from_secs(2);
/// Many dead nodes must not keep an HPA from the rest.
const LOADS_WITHIN: Duration = Duration::from_secs(6);
/// The ReplicaSet controller hears of pods and of ReplicaSets on separate watches, and the costs must reach it first.
const CACHE_LAG: Duration = Duration::from_millis(250);
const STALE_AFTER: Duration = Duration::from_millis(300);
const MOST_BYTES: usize = 256 << 10;

/// By the pod's UID.
pub async fn loads(namespace: &str, hosts: BTreeSet<IpAddr>) -> HashMap<String, Load> {
    loads_by_host(namespace, hosts).await.into_values().flatten().map(|load| (load.uid.clone(), load)).collect()
}

/// Only the agents that have answered are in it.
pub async fn loads_by_host(namespace: &str, hosts: BTreeSet<IpAddr>) -> HashMap<IpAddr, Vec<Load>> {
    let answers = call_all(hosts, Method::GET, format!("/v1/load/{namespace}"), LOADS_WITHIN).await;
    let parse = |(host, body): (IpAddr, Bytes)| Some((host, serde_json::from_slice::<LoadList>(&body).ok()?.pods));
    answers.into_iter().filter_map(parse).collect()
}

/// Returns once the agents have written the costs of the ReplicaSet's pods afresh, or have had their time.
pub async fn prepare_scale_down(namespace: &str, replica_set: &str, hosts: BTreeSet<IpAddr>, within: Duration) {
    let path = format!("/v1/scale-down/{namespace}/{replica_set}");
    let ask = || call_all(hosts.clone(), Method::POST, path.clone(), EACH_WITHIN);
    let settle = async {
        ask().await;
        // Pods change during any wait, and one that is not yet Ready may take a job. So a quick round comes last.
        loop {
            sleep(CACHE_LAG).await;
            let began = Instant::now();
            ask().await;
            if began.elapsed() < STALE_AFTER {
                break;
            }
        }
    };
    let _ = timeout(within, settle).await;
}

async fn call_all(hosts: BTreeSet<IpAddr>, method: Method, path: String, within: Duration) -> Vec<(IpAddr, Bytes)> {
    let answers = stream::iter(hosts).map(|host| {
        let called = timeout(EACH_WITHIN, call(host, method.clone(), path.clone()));
        async move {
            let answer = called.await.unwrap_or_else(|late| Err(late.into()));
            let answer = answer.inspect_err(|error| tracing::debug!(%host, %error, "an agent did not answer"));
            (host, answer.unwrap_or_default())
        }
    });
    answers.buffer_unordered(AT_ONCE).take_until(sleep(within)).collect().await
}

async fn call(host: IpAddr, method: Method, path: String) -> anyhow::Result<Bytes> {
    let mut agent = Connection::open(SocketAddr::new(host, AGENT_PORT)).await?;
    let response = agent.send(Request::builder().method(method).uri(path).body(Full::default())?).await?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    Ok(Limited::new(response.into_body(), MOST_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}
