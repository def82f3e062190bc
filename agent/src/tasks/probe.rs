//! Reads one source of one pod, for as long as the index wants it. Each has a task of its own, so none delays another.

use crate::index::Probing;
use crate::shared::Agent;
use idlefirst_core::work::{Measurement, Reading};
use idlefirst_sources::probe::Read;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout};

const READ_EVERY: Duration = Duration::from_secs(1);
/// While a hook waits for a reading.
const HURRIED_EVERY: Duration = Duration::from_millis(250);

pub async fn run(agent: Arc<Agent>, Probing { uid, source, probe, target, mut wanted }: Probing) {
    while wanted.has_changed().is_ok() {
        let (began, started) = (Instant::now(), agent.now());
        let record = |result: Measurement| {
            agent.with_pod(&uid, |entry, context| {
                // A probe that has been replaced may have read another container.
                if wanted.has_changed().is_ok() {
                    entry.note_measurement(source, result, started, context);
                }
            });
        };
        match probe.clone().read(target.clone()) {
            Read::Async(read) => record(read.await),
            Read::Blocking(read) => {
                let mut thread = tokio::task::spawn_blocking(read);
                match timeout(target.timeout, &mut thread).await {
                    Ok(result) => record(result.unwrap_or_else(|_| Reading::failed("the reader failed").into())),
                    Err(_) => {
                        record(Reading::failed("reading /proc is blocked").into());
                        // One stuck thread for a pod is enough.
                        let _ = thread.await;
                    }
                }
            }
        }
        tokio::select! {
            () = sleep_until(began + READ_EVERY) => {}
            _ = wanted.changed() => sleep_until(began + HURRIED_EVERY).await,
        }
    }
}
