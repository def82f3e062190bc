//! Reads from `managedFields` who has set each of the annotations that the agent publishes.

use super::keys;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;

/// Says which of the keys in `keys::PUBLISHED` the agent has applied, and which another manager has set. A key can be
/// in both lists.
#[derive(Clone, Debug, Default)]
pub struct Owners {
    pub(crate) ours: Vec<&'static str>,
    pub(crate) others: Vec<(&'static str, String)>,
}

impl<'de> Deserialize<'de> for Owners {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Entry {
            manager: String,
            operation: String,
            #[serde(rename = "fieldsV1")]
            fields: Fields,
        }
        #[derive(Default, Deserialize)]
        struct Fields {
            #[serde(default, rename = "f:metadata")]
            metadata: MetadataFields,
        }
        #[derive(Default, Deserialize)]
        struct MetadataFields {
            #[serde(default, rename = "f:annotations")]
            annotations: BTreeMap<String, IgnoredAny>,
        }

        let mut owners = Self::default();
        for entry in Option::<Vec<Entry>>::deserialize(deserializer)?.unwrap_or_default() {
            for field in entry.fields.metadata.annotations.keys() {
                let Some(key) = keys::PUBLISHED.into_iter().find(|key| field.strip_prefix("f:") == Some(key)) else {
                    continue;
                };
                if entry.manager == keys::FIELD_MANAGER && entry.operation == "Apply" {
                    owners.ours.push(key);
                } else {
                    owners.others.push((key, entry.manager.clone()));
                }
            }
        }
        Ok(owners)
    }
}
