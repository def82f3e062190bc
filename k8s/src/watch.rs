//! A watch that never ends, with its events reduced to the changes that a cache needs.

use futures::{Stream, StreamExt, stream};
use idlefirst_core::retry::Failures;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;
use tokio::time::{Instant, sleep_until};

#[derive(Debug)]
pub enum Change<K, Key> {
    Applied(K),
    /// The object was deleted, or no longer matches the selector.
    Deleted(K),
    /// A list has been read to its end, and these are the keys of its objects. A cached object that is not among them
    /// was deleted while the watch was down.
    Listed(HashSet<Key>),
    /// The list or the watch failed. It is retried, so the caller need do nothing.
    Failed(watcher::Error),
}

struct Reducer<K, Key> {
    key: fn(&K) -> Key,
    listed: HashSet<Key>,
    failing: bool,
}

impl<K: Resource<DynamicType = ()>, Key: Eq + Hash> Reducer<K, Key> {
    fn reduce(&mut self, event: watcher::Result<Event<K>>) -> Option<Change<K, Key>> {
        let change = match event {
            // kube sends `Init` before it tries a list, so this event does not show that the watch works again.
            Ok(Event::Init) => {
                self.listed.clear();
                return None;
            }
            Ok(Event::InitApply(object)) => {
                self.listed.insert((self.key)(&object));
                Change::Applied(object)
            }
            Ok(Event::InitDone) => Change::Listed(std::mem::take(&mut self.listed)),
            Ok(Event::Apply(object)) => Change::Applied(object),
            Ok(Event::Delete(object)) => Change::Deleted(object),
            Err(error) => Change::Failed(error),
        };
        let kind = &*K::kind(&());
        match (&change, std::mem::replace(&mut self.failing, matches!(change, Change::Failed(_)))) {
            (Change::Failed(error), false) => tracing::warn!(kind, %error, "the watch failed, and is being retried"),
            (Change::Failed(_), true) | (_, false) => {}
            (_, true) => tracing::info!(kind, "the watch is back"),
        }
        Some(change)
    }
}

/// Watches the objects, and waits ever longer between tries while that fails. kube's own backoff will not do: it starts
/// over at the `Init` that comes before each list, so a list that keeps failing would be retried at full pace.
///
/// After any failure this lists again, and does not resume. If etcd has been restored from a backup, a watch from the
/// last known version would be silent until the versions had caught up.
pub fn watch<K, Key>(
    api: Api<K>,
    config: Config,
    key: fn(&K) -> Key,
) -> impl Stream<Item = Change<K, Key>> + Send + Unpin
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    Key: Eq + Hash + Send,
{
    let begin = move || watcher(api.clone(), config.clone()).boxed();
    let start = (begin(), begin, Failures::default(), None);
    let events = stream::unfold(start, |(mut events, begin, mut failures, resume_at)| async move {
        if let Some(resume_at) = resume_at {
            sleep_until(resume_at).await;
            events = begin();
        }
        let event = events.next().await?;
        let resume_at = event.is_err().then(|| Instant::now() + failures.note(crate::process::now(), fastrand::f64()));
        Some((event, (events, begin, failures, resume_at)))
    });
    let mut reducer = Reducer { key, listed: HashSet::new(), failing: false };
    Box::pin(events.filter_map(move |event| std::future::ready(reducer.reduce(event))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::Namespace;
    use kube::ResourceExt;

    #[test]
    fn a_list_that_broke_off_leaves_nothing_in_the_next() {
        let named = |name: &str| serde_json::from_value(serde_json::json!({"metadata": {"name": name}})).unwrap();
        let mut reducer = Reducer { key: Namespace::name_any, listed: HashSet::new(), failing: false };
        let events = [
            Ok(Event::Init),
            Ok(Event::InitApply(named("a"))),
            Err(watcher::Error::NoResourceVersion),
            Ok(Event::Init),
            Ok(Event::InitApply(named("b"))),
            Ok(Event::InitDone),
            Ok(Event::Delete(named("b"))),
        ];
        let changes = events.into_iter().filter_map(|event| reducer.reduce(event)).map(|change| match change {
            Change::Applied(object) => format!("+{}", object.name_any()),
            Change::Deleted(object) => format!("-{}", object.name_any()),
            Change::Listed(names) => format!("{names:?}"),
            Change::Failed(_) => "failed".into(),
        });
        assert_eq!(changes.collect::<Vec<_>>(), ["+a", "failed", "+b", r#"{"b"}"#, "-b"]);
    }
}
