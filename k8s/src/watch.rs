//! A watch that never ends, and that backs off while it fails.

use futures::{Stream, StreamExt, stream};
use idlefirst_core::retry::Failures;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use std::fmt::Debug;
use tokio::time::{Instant, sleep_until};

/// kube's own backoff starts over at the `Init` that announces each list, so a list that fails is retried at full pace.
pub fn watch<K>(api: Api<K>, config: Config) -> impl Stream<Item = watcher::Result<Event<K>>> + Send + Unpin
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = (watcher(api, config).boxed(), Failures::default(), None);
    Box::pin(stream::unfold(start, |(mut events, mut failures, resume_at)| async move {
        if let Some(resume_at) = resume_at {
            sleep_until(resume_at).await;
        }
        let event = events.next().await?;
        let resume_at = event.is_err().then(|| Instant::now() + failures.note(crate::process::now(), fastrand::f64()));
        Some((event, (events, failures, resume_at)))
    }))
}
