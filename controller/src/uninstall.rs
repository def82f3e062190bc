//! `uninstall`: the chart's post-delete hook. It needs neither an agent nor a controller.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::protection::sweep::published_keys;
use idlefirst_k8s::client::{connect, timed};
use idlefirst_k8s::slim::Slim;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::release::release;

const AGENTS: &str = "app.kubernetes.io/name=idlefirst,app.kubernetes.io/component=agent";
/// The pod of a dead node never goes. Its agent has lost its permissions, so it can publish no more.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const PODS_PER_PAGE: u32 = 250;
const WRITES_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace that the agents ran in
    #[arg(long)]
    namespace: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect().await?;
    wait_for_agents(&client, &args.namespace).await;
    crate::nodes::lift_all(client.clone()).await.context("lifting the nodes' protection")?;
    let marked = pods_where(&client, |pod| !published_keys(pod).is_empty()).await?;
    let releases = stream::iter(&marked).map(async |(namespace, name)| {
        let result = release(&client, namespace, name, published_keys).await;
        result.inspect_err(|error| tracing::warn!(namespace, pod = name, %error, "cannot remove the keys")).is_ok()
    });
    let done = releases.buffer_unordered(WRITES_AT_ONCE).filter(|done| std::future::ready(*done)).count().await;
    tracing::info!(pods = done, "removed the published keys");
    ensure!(done == marked.len(), "{} pods still have published keys", marked.len() - done);
    end_bursts(&client).await
}

async fn end_bursts(client: &Client) -> anyhow::Result<()> {
    let raised = pods_where(client, |pod| pod.annotation(keys::BURST).is_some()).await?;
    let endings = stream::iter(&raised).map(async |(namespace, name)| {
        let Err(error) = crate::bursts::end(client, namespace, name, |_| true).await else { return true };
        tracing::warn!(namespace, pod = name, %error, "cannot put the CPU request back");
        // A refusal will not change, and the request goes when the pod does: that must not fail an uninstall.
        matches!(error, kube::Error::Api(status) if matches!(status.code, 403 | 422))
    });
    let failed = endings.buffer_unordered(WRITES_AT_ONCE).filter(|done| std::future::ready(!done)).count().await;
    ensure!(failed == 0, "{failed} pods still have a raised CPU request");
    Ok(())
}

/// Of every pod, since one may have lost its label while its agent was down.
async fn pods_where(client: &Client, is_chosen: impl Fn(&Pod) -> bool) -> anyhow::Result<Vec<(String, String)>> {
    let pods = Api::<Slim<Pod>>::all(client.clone());
    let mut page = ListParams::default().limit(PODS_PER_PAGE);
    let mut chosen = Vec::new();
    loop {
        let list = timed(pods.list(&page)).await.context("listing pods")?;
        let of_page = list.items.into_iter().map(|pod| pod.object).filter(&is_chosen);
        chosen.extend(of_page.map(|pod| (pod.metadata.namespace, pod.metadata.name)));
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(chosen);
        }
    }
}

async fn wait_for_agents(client: &Client, namespace: &str) {
    let pods = Api::<Slim<Pod>>::namespaced(client.clone(), namespace);
    let (one_agent, started) = (ListParams::default().labels(AGENTS).limit(1), Instant::now());
    while started.elapsed() < LONGEST_WAIT {
        if timed(pods.list(&one_agent)).await.is_ok_and(|agents| agents.items.is_empty()) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    tracing::warn!("some agents' pods have not gone; going on without them");
}
