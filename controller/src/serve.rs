//! `serve`: wires the parts together, and runs them until SIGTERM.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use clap::ArgAction;
use idlefirst_core::invalid::Invalid;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_k8s::events::Events;
use idlefirst_k8s::{client, process};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::admission::{self, Admission, Settings};
use crate::bursts::{Bursts, lower_unscheduled};
use crate::cache::Caches;
use crate::custom_metrics::{self, Access, CustomMetrics, FrontProxy};
use crate::metrics::Metrics;
use crate::names::NAME;
use crate::recent::Recent;
use crate::server;
use crate::sweeper::Sweeper;
use crate::tls::{Issuer, Rotator, Served};

/// The name of both webhook configurations.
const CONFIGURATION: &str = "idlefirst";
/// After SIGTERM, calls keep coming until every API server and proxy has seen the endpoint go.
const ENDPOINT_WAIT: Duration = Duration::from_secs(5);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The namespace that the controller runs in
    #[arg(long)]
    namespace: String,
    /// This replica's name in Events
    #[arg(long, env = "POD_NAME", default_value = NAME)]
    pod_name: String,
    /// The image that injected pods take the hook from
    #[arg(long)]
    image: String,
    /// A pull secret to add to injected pods. May be repeated
    #[arg(long = "image-pull-secret")]
    pull_secrets: Vec<String>,
    /// The cap on any pod's drain-timeout
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    max_drain_timeout: Duration,
    /// Count what it would do, but change no pod and refuse no eviction
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    dry_run: bool,
    /// For the webhooks, over TLS
    #[arg(long, default_value_t = 9443)]
    webhook_port: u16,
    /// For /metrics, /healthz, /readyz and /v1/in-flight
    #[arg(long, default_value_t = 9479)]
    metrics_port: u16,
    /// Admit the new pods of a bursting workload at their burst-cpu
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    bursts: bool,
    /// Serve custom.metrics.k8s.io on this port, over TLS
    #[arg(long)]
    custom_metrics_port: Option<u16>,
    /// The Secret that holds the certificate
    #[arg(long, default_value = "idlefirst-controller-tls")]
    tls_secret: String,
    /// Who makes the certificate
    #[arg(long, value_enum, default_value = "controller")]
    tls_issuer: Issuer,
    /// Of a certificate that the controller makes
    #[arg(long, default_value = "90d", value_parser = lifetime)]
    tls_lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, Invalid> {
    let lifetime = parse_duration(text)?;
    if lifetime < SHORTEST_LIFETIME {
        Err(Invalid::because(format!("is shorter than the limit of {SHORTEST_LIFETIME:?}")))
    } else {
        Ok(lifetime)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = process::shutdown()?;
    let client = client::connect().await?;
    let listen = async |port| server::listen(port).await.with_context(|| format!("listening on port {port}"));
    let (webhook_listener, metrics_listener) = (listen(args.webhook_port).await?, listen(args.metrics_port).await?);
    let (caches, metrics) = (Arc::new(Caches::default()), Arc::new(Metrics::new()));
    let served = Arc::new(Served::default());
    let events = Events::start(client.clone(), NAME, &args.pod_name);

    let mut loops = JoinSet::new();
    loops.spawn(caches.clone().follow(client.clone(), args.namespace.clone(), args.custom_metrics_port.is_some()));
    loops.spawn(crate::nodes::run(client.clone(), caches.clone(), args.dry_run));
    let rotator = Rotator {
        client: client.clone(),
        dns_name: format!("{NAME}.{}.svc", args.namespace),
        namespace: args.namespace,
        secret: args.tls_secret,
        configuration: CONFIGURATION.into(),
        api_service: args.custom_metrics_port.map(|_| custom_metrics::API_SERVICE),
        issuer: args.tls_issuer,
        lifetime: args.tls_lifetime,
        served: served.clone(),
        metrics: metrics.clone(),
    };
    loops.spawn(rotator.run());
    if !args.dry_run {
        let sweeper = Sweeper {
            client: client.clone(),
            caches: caches.clone(),
            events: events.clone(),
            metrics: metrics.clone(),
        };
        loops.spawn(sweeper.run());
    }

    let (stop, stopped) = watch::channel(());
    let status =
        status_routes(caches.clone(), served.clone(), metrics.clone()).merge(crate::in_flight::routes(caches.clone()));
    loops.spawn(server::serve(metrics_listener, None, status, stopped.clone()));
    let bursts = (args.bursts && !args.dry_run).then(|| Arc::new(Bursts::new(caches.clone())));
    if let Some(bursts) = &bursts {
        loops.spawn(bursts.clone().follow_quotas(client.clone()));
    }
    loops.spawn(lower_unscheduled(client.clone(), caches.clone(), events.clone()));
    if let Some(port) = args.custom_metrics_port {
        let front_proxy = Arc::new(FrontProxy::default());
        loops.spawn(front_proxy.clone().follow(client.clone()));
        let access = Access::new(client.clone(), front_proxy.clone());
        let routes = custom_metrics::routes(CustomMetrics { caches: caches.clone(), access });
        let tls = front_proxy.acceptor(served.clone())?;
        loops.spawn(server::serve(listen(port).await?, Some(tls), routes, stopped.clone()));
    }
    let Args { image, pull_secrets, max_drain_timeout, dry_run, .. } = args;
    let settings = Settings { image, pull_secrets, max_drain_timeout, dry_run };
    let routes = admission::routes(Admission {
        settings,
        client,
        caches,
        bursts,
        events,
        metrics,
        reported: Recent::default(),
        held: Default::default(),
    });
    let tls = served.acceptor()?;
    let mut webhooks = tokio::spawn(server::serve(webhook_listener, Some(tls), routes, stopped));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), dry_run, "started");

    tokio::select! {
        () = shutdown => {}
        // A replica that looks healthy with one part dead would be worse than a restart.
        ended = loops.join_next() => bail!("a part of the controller has stopped: {ended:?}"),
        ended = &mut webhooks => bail!("the webhooks' server has stopped: {ended:?}"),
    }
    tracing::info!("stopping");
    tokio::time::sleep(ENDPOINT_WAIT).await;
    drop(stop);
    Ok(webhooks.await?)
}

fn status_routes(caches: Arc<Caches>, served: Arc<Served>, metrics: Arc<Metrics>) -> Router {
    let counted = caches.clone();
    let ready = async move || match (served.is_set(), caches.are_synced()) {
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "no certificate yet\n"),
        (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "the caches have not synced yet\n"),
        _ => (StatusCode::OK, "ok\n"),
    };
    let scrape = async move || {
        let content_type = "text/plain; version=0.0.4; charset=utf-8";
        ([(header::CONTENT_TYPE, content_type)], metrics.encode(&counted))
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape))
}
