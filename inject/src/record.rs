//! The record in the `keys::INJECTION` annotation. It says what injection wrote and what stood there before, so that
//! injection can be undone. Pods outlive releases, so a later release may only add fields.

use std::collections::BTreeMap;

use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Strings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::json::{is_empty, long_lived, name, restore};

pub const VERSION: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "v")]
    pub version: u32,
    /// The settings that we wrote, by their names without the prefix. A setting that still has this value is ours to
    /// undo. One with another value has been changed by the user, and stays.
    pub wrote: Strings,
    /// The grace periods that we set, in seconds. This map and the next two are keyed by `place`.
    pub grace: BTreeMap<String, u64>,
    /// The memory limits and requests that we raised, with their new amounts in bytes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub memory: BTreeMap<String, u64>,
    /// The old values of the fields that we replaced or filled. A field that is not listed here was absent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub was: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pull_secrets: Vec<String>,
}

/// Gives a field's key in the record: `volumes` for the pod's volumes, and `app/env` for the variables of container
/// `app`.
pub fn place(owner: &str, key: &str) -> String {
    if owner.is_empty() { key.into() } else { format!("{owner}/{key}") }
}

impl Record {
    /// Reads the pod's record. Gives None if it is absent or garbled, and an error if a later release wrote it.
    pub fn of(pod: &Value) -> Result<Option<Self>, Error> {
        let text = pod["metadata"]["annotations"][keys::INJECTION].as_str().unwrap_or_default();
        let stored: Value = serde_json::from_str(text).unwrap_or_default();
        if stored["v"].as_u64().is_some_and(|version| version > VERSION.into()) {
            let field = format!("metadata.annotations[{}]", keys::INJECTION);
            return Err(Error::new(field, "was written by a later release of idlefirst: use that one"));
        }
        Ok(Self::deserialize(stored).ok().filter(|record| record.version == VERSION))
    }

    /// Sets `parent[key]`, and records the value that it replaces.
    pub fn replace(&mut self, parent: &mut Value, owner: &str, key: &str, value: Value) {
        if let Some(old) = parent.get(key) {
            self.was.insert(place(owner, key), old.clone());
        }
        parent[key] = value;
    }

    /// Records which of the lists and maps that injection fills were present but empty. Without this, undoing would
    /// remove an `env: []` that the user wrote.
    pub fn note_empty(&mut self, pod: &Value) {
        for (parent, owner, key) in filled_places(pod) {
            if let Some(value) = pod.pointer(&parent).and_then(|parent| parent.get(key)).filter(|value| is_empty(value))
            {
                self.was.insert(place(&owner, key), value.clone());
            }
        }
    }

    /// Removes the lists and maps that only injection had filled.
    pub fn prune(&self, pod: &mut Value) {
        for (parent, owner, key) in filled_places(pod) {
            if let Some(parent) = pod.pointer_mut(&parent).filter(|parent| parent.get(key).is_some_and(is_empty)) {
                restore(parent, key, self.was.get(&place(&owner, key)).filter(|was| is_empty(was)).cloned());
            }
        }
    }
}

/// Lists the lists and maps that injection may fill. Each is given as its parent's JSON pointer, its container's name
/// (empty for the pod) and its key.
fn filled_places(pod: &Value) -> Vec<(String, String, &'static str)> {
    let mut places = vec![("/metadata".into(), String::new(), "annotations")];
    places.extend(["volumes", "initContainers", "imagePullSecrets"].map(|key| ("/spec".into(), String::new(), key)));
    for (list, index, container) in long_lived(&pod["spec"]) {
        let place = |key| (format!("/spec/{list}/{index}"), name(container).to_owned(), key);
        places.extend(["env", "volumeMounts", "lifecycle"].map(place));
    }
    places
}
