//! GPUs, huge pages and other extended resources, in a container's requests or a Node's allocatable.

use crate::objects::quantity::Quantity;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;

/// Most pods have none, and then it takes no memory on the heap.
#[derive(Clone, Debug, Default)]
pub struct Extended(Box<[(String, Quantity)]>);

impl Extended {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, amount)| *amount)
    }
}

impl<'de> Deserialize<'de> for Extended {
    /// An amount that cannot be read is left out, since only the node's rank depends on it.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = BTreeMap::<String, serde_json::Value>::deserialize(deserializer)?;
        let extended = all.into_iter().filter(|(name, _)| name.contains('/') || name.starts_with("hugepages-"));
        Ok(Self(extended.filter_map(|(name, amount)| Some((name, Quantity::deserialize(amount).ok()?))).collect()))
    }
}
