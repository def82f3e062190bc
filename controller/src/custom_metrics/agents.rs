//! Asks the agents. One that does not answer leaves its own pods with no value, and no others.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use idlefirst_core::objects::keys::AGENT_PORT;
use idlefirst_core::protocol::wire::{Load, LoadList};
use idlefirst_sources::http::Connection;
use tokio::time::{sleep, timeout};

const AT_ONCE: usize = 128;
const EACH_WITHIN: Duration = Duration::from_secs(2);
/// Many dead nodes must not keep an HPA from the rest.
const ALL_WITHIN: Duration = Duration::from_secs(6);
const MOST_BYTES: usize = 256 << 10;

/// By the pod's UID.
pub async fn loads(namespace: &str, hosts: BTreeSet<IpAddr>) -> HashMap<String, Load> {
    let path = format!("/v1/load/{namespace}");
    let answers = stream::iter(hosts).map(|host| {
        let asked = timeout(EACH_WITHIN, ask(host, path.clone()));
        async move {
            let answer = asked.await.unwrap_or_else(|late| Err(late.into()));
            answer.inspect_err(|error| tracing::debug!(%host, %error, "an agent gave no metrics")).unwrap_or_default()
        }
    });
    let lists: Vec<LoadList> = answers.buffer_unordered(AT_ONCE).take_until(sleep(ALL_WITHIN)).collect().await;
    lists.into_iter().flat_map(|list| list.pods).map(|load| (load.uid.clone(), load)).collect()
}

async fn ask(host: IpAddr, path: String) -> anyhow::Result<LoadList> {
    let mut agent = Connection::open(SocketAddr::new(host, AGENT_PORT)).await?;
    let response = agent.send(Request::get(path).body(Full::default())?).await?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = Limited::new(response.into_body(), MOST_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}
