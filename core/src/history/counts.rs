//! What is counted of one workload.

use crate::work::Coverage;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// `NAMESPACE/KIND/NAME`. With no kind and name it stands for the workloads that there was no room to list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadKey(String);

/// Anyone can name an owner, and the name goes into a metric's label and a terminal.
fn name_like(text: &str) -> String {
    text.chars().take(253).map(|c| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' }).collect()
}

impl WorkloadKey {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self([namespace, kind, name].map(name_like).join("/"))
    }

    /// The namespace, the kind and the name.
    pub fn parts(&self) -> [&str; 3] {
        let mut parts = self.0.splitn(3, '/');
        [(); 3].map(|()| parts.next().unwrap_or_default())
    }

    pub fn is_others(&self) -> bool {
        self.parts()[2].is_empty()
    }

    /// Where its counts go when there is no room for it: its namespace's others, and from there the cluster's.
    pub(super) fn others(&self) -> Self {
        Self::new(if self.is_others() { "" } else { self.parts()[0] }, "", "")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    /// As it was last seen.
    #[serde(skip_serializing_if = "is_default")]
    pub coverage: Option<Coverage>,
    /// Some of this was counted in a dry run.
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub clean: u64,
    /// Those of the clean pods that had the hook, and were deleted with work in flight.
    #[serde(skip_serializing_if = "is_default")]
    pub saved: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cut: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cut_in_dry_run: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub unverified: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub deleted_while_busy: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub drain_ms: u64,
    /// How long the cut pods had been working with no break.
    #[serde(skip_serializing_if = "is_default")]
    pub lost_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub held_ms: u64,
    /// The node time that protection would have held if it were never lifted.
    #[serde(skip_serializing_if = "is_default")]
    pub permanent_ms: u64,
    /// The pods that were deleted, and have no result yet.
    #[serde(skip_serializing_if = "is_default")]
    pub awaited: BTreeSet<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Counts {
    pub fn add(&mut self, later: &Self) {
        self.coverage = later.coverage.or(self.coverage);
        self.dry_run |= later.dry_run;
        self.awaited.extend(later.awaited.iter().cloned());
        for (sum, more) in [
            (&mut self.clean, later.clean),
            (&mut self.saved, later.saved),
            (&mut self.cut, later.cut),
            (&mut self.cut_in_dry_run, later.cut_in_dry_run),
            (&mut self.unverified, later.unverified),
            (&mut self.deleted_while_busy, later.deleted_while_busy),
            (&mut self.drain_ms, later.drain_ms),
            (&mut self.lost_ms, later.lost_ms),
            (&mut self.held_ms, later.held_ms),
            (&mut self.permanent_ms, later.permanent_ms),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}
