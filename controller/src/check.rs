//! `check`: the chart's post-install hook.
//!
//! It asks to evict a pod that does not exist, as a dry run. One webhook matches just that request and refuses it, so
//! the refusal proves the route, the certificate and the configuration, and takes no permission that could do harm.

use std::time::{Duration, Instant};

use anyhow::bail;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_k8s::client::{connect, timed};
use kube::api::PostParams;
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::json;

const POD: &str = "idlefirst-startup-check";
pub const ANSWER: &str = "the idlefirst webhook answers";

#[derive(clap::Args)]
pub struct Args {
    /// How long to keep trying
    #[arg(long, default_value = "4m", value_parser = parse_duration)]
    timeout: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect().await?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": POD}}).to_string();
    let (pods, started) = (Request::new("/api/v1/namespaces/default/pods"), Instant::now());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    loop {
        let request = pods.create_subresource("eviction", POD, &dry_run, eviction.clone().into_bytes())?;
        let last = match timed(client.request::<IgnoredAny>(request)).await {
            Err(kube::Error::Api(status)) if status.message.contains(ANSWER) => break,
            Err(kube::Error::Api(status)) if status.code != 404 => status.message,
            Ok(_) | Err(kube::Error::Api(_)) => "it went on without the webhook".into(),
            Err(error) => error.to_string(),
        };
        if started.elapsed() > args.timeout {
            bail!(
                "the API server does not reach the idlefirst webhook ({last}), so pods are not injected. Check that \
                 the controller's pods are ready, and that no firewall or NetworkPolicy blocks their webhook port"
            );
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    tracing::info!("the API server reaches the webhook");
    Ok(())
}
