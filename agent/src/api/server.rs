//! Accepts connections. Anything on the node's network can call, so no caller may use up the agent.

use super::calls::Caller;
use super::routes::router;
use crate::Config;
use crate::shared::Agent;
use anyhow::Context;
use axum::Extension;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 16 * 1024;
const CONNECTIONS_PER_CALLER: usize = 64;
/// The node's own address speaks for every host-network pod.
const CONNECTIONS_FROM_NODE: usize = 512;

pub async fn listen(config: &Config) -> anyhow::Result<Vec<TcpListener>> {
    let mut addresses = vec![IpAddr::from(Ipv4Addr::LOCALHOST), config.node_ip];
    if config.node_ip.is_ipv6() {
        addresses.push(Ipv6Addr::LOCALHOST.into());
    }
    addresses.dedup();
    let mut listeners = Vec::new();
    for address in addresses {
        let listener = TcpListener::bind((address, config.port)).await;
        listeners.push(listener.with_context(|| format!("listening on port {} of {address}", config.port))?);
    }
    Ok(listeners)
}

pub async fn serve(listener: TcpListener, agent: Arc<Agent>) {
    let node_ip = agent.config.node_ip;
    let router = router(agent);
    let mut open: HashMap<IpAddr, VecDeque<JoinHandle<()>>> = HashMap::new();
    loop {
        let (stream, caller) = match listener.accept().await {
            Ok((stream, peer)) => (stream, peer.ip().to_canonical()),
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        open.values_mut().for_each(|own| own.retain(|connection| !connection.is_finished()));
        open.retain(|_, own| !own.is_empty());
        let own = open.entry(caller).or_default();
        let most =
            if caller == node_ip || caller.is_loopback() { CONNECTIONS_FROM_NODE } else { CONNECTIONS_PER_CALLER };
        // The oldest makes room, or a host-network pod's connections would shut out the kubelet's probes.
        if own.len() >= most
            && let Some(oldest) = own.pop_front()
        {
            oldest.abort();
        }
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(Caller(caller)), router.clone()));
        own.push_back(tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
            if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
                tracing::debug!(%caller, %error, "a connection failed");
            }
        }));
    }
}
