//! A namespace's label and settings, which are defaults for its pods.

use crate::objects::keys;
use crate::objects::pod::{Metadata, Strings};
use crate::objects::time::parse_duration;
use crate::text::quoted;
use serde::Deserialize;
use std::time::Duration;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Namespace {
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    pub mode: Option<String>,
    /// Keys that do not start with `keys::SETTING_PREFIX` are ignored.
    pub annotations: Strings,
}

impl Defaults {
    /// Reads the cap with this key, which is one of `keys::CAPS`. For a value that is no duration, the error is a
    /// sentence for the user, and nothing is capped.
    pub fn cap(&self, key: &str) -> Result<Option<Duration>, String> {
        let Some(text) = self.annotations.get(key).filter(|text| !text.trim().is_empty()) else { return Ok(None) };
        parse_duration(text).map(Some).map_err(|why| format!("the namespace's {key}: {} {why}", quoted(text)))
    }

    /// Reads the defaults from a Namespace in JSON.
    pub fn of(namespace: &serde_json::Value) -> Self {
        Namespace::deserialize(namespace).unwrap_or_default().defaults()
    }
}

impl Namespace {
    pub fn defaults(self) -> Defaults {
        let Metadata { mut labels, mut annotations, .. } = self.metadata;
        annotations.retain(|key, _| key.starts_with(keys::SETTING_PREFIX));
        Defaults { mode: labels.remove(keys::MODE), annotations }
    }
}
