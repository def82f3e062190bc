//! The API client of a long-running part.

use anyhow::Context;
use kube::{Client, Config};
use std::time::Duration;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Just past the longest watch. It ends a watch's list, which kube would wait for for ever if the peer vanished.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(310);

/// It retries nothing by itself, because a write that waits goes stale.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = Config::infer().await.context("finding the cluster")?;
    config.default_retry = false;
    config.connect_timeout = Some(CALL_TIMEOUT);
    (config.read_timeout, config.reset_reader_on_write) = (Some(SILENCE_TIMEOUT), true);
    Client::try_from(config).context("setting up the API client")
}

/// kube puts no limit on a call.
pub async fn timed<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
}
