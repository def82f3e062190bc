//! A watch, reduced to a map of small values.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use futures::StreamExt;
use idlefirst_k8s::watch::{Change, watch};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// A namespace, empty for a cluster-wide object, and a name.
pub type Key = (String, String);

/// The names and values of one namespace.
pub fn within<'a, V>(entries: &'a BTreeMap<Key, V>, namespace: &'a str) -> impl Iterator<Item = (&'a str, &'a V)> {
    let from = entries.range((namespace.to_owned(), String::new())..);
    from.map_while(move |((of, name), value)| (of == namespace).then_some((name.as_str(), value)))
}

pub struct Store<V> {
    entries: RwLock<BTreeMap<Key, V>>,
    synced: AtomicBool,
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self { entries: RwLock::default(), synced: AtomicBool::new(false) }
    }
}

impl<V> Store<V> {
    pub fn read(&self) -> RwLockReadGuard<'_, BTreeMap<Key, V>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Until then it has only some of the objects.
    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Relaxed)
    }

    /// Never ends. `left` is given each entry whose object is deleted, or no longer matches the selector.
    pub async fn follow<K>(&self, api: Api<K>, config: Config, reduce: impl Fn(&K) -> V, left: impl Fn(Key, V))
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let write = || self.entries.write().unwrap_or_else(PoisonError::into_inner);
        let mut changes = watch(api, config, key);
        while let Some(change) = changes.next().await {
            match change {
                Change::Applied(object) => drop(write().insert(key(&object), reduce(&object))),
                Change::Deleted(object) => {
                    write().remove(&key(&object));
                    left(key(&object), reduce(&object));
                }
                Change::Listed(listed) => {
                    write().extract_if(.., |key, _| !listed.contains(key)).for_each(|(key, old)| left(key, old));
                    self.synced.store(true, Ordering::Relaxed);
                }
                Change::Failed(_) => {}
            }
        }
    }
}
