//! The API client of the programs that keep running: the agent and the controller.

use anyhow::Context;
use kube::{Client, Config};
use std::time::Duration;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that is silent for this long is given up. This is a little longer than the longest watch. Without it,
/// kube would wait for ever for a watch's list if the API server vanished in the middle.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(310);

/// Builds a client that retries nothing by itself. A write that has waited may be out of date, so the caller must
/// decide whether to send it again.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = Config::infer().await.context("finding the cluster")?;
    config.default_retry = false;
    config.connect_timeout = Some(CALL_TIMEOUT);
    config.read_timeout = Some(SILENCE_TIMEOUT);
    config.reset_reader_on_write = true;
    Client::try_from(config).context("setting up the API client")
}

/// Fails a call that takes longer than `CALL_TIMEOUT`. kube itself puts no time limit on a call.
pub async fn timed<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
}
