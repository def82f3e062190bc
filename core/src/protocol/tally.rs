//! `GET /v1/workloads`: what has happened to each workload's pods on a node.

use crate::history::{Batch, Counts, WorkloadKey};
use crate::objects::time::Moment;
use crate::work::Coverage;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TallyList {
    /// When the agent started.
    pub since: Moment,
    pub dry_run: bool,
    pub workloads: Vec<Tally>,
    /// None from an agent that keeps no history.
    pub recent: Option<Recent>,
}

/// What the stored history cannot tell yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recent {
    pub unsaved: Vec<Batch>,
    /// The pods that have been deleted and have not ended, by `pod_id`.
    pub ending: BTreeSet<String>,
    /// The weakest coverage among each workload's pods that run now.
    pub running: BTreeMap<WorkloadKey, Coverage>,
    /// Why the last write of the history failed, if it did.
    pub failure: Option<String>,
}

/// What has happened to one workload's pods. `Counts` explains the fields that it shares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// The weakest among its pods that run now, or else that of the last one to end.
    pub coverage: Option<Coverage>,
    pub clean: u64,
    pub saved: u64,
    pub cut: u64,
    pub cut_in_dry_run: u64,
    pub unverified: u64,
    pub deleted_while_busy: u64,
    pub drain_seconds: f64,
    pub work_lost_seconds: f64,
    /// A node that several workloads hold counts for each.
    pub node_held_seconds: f64,
    pub permanent_protection_seconds: f64,
}

impl Tally {
    pub fn new(workload: &WorkloadKey) -> Self {
        let [namespace, kind, name] = workload.parts().map(String::from);
        Self { namespace, kind, name, ..Self::default() }
    }

    pub fn key(&self) -> WorkloadKey {
        WorkloadKey::new(&self.namespace, &self.kind, &self.name)
    }

    pub fn with(mut self, counts: &Counts) -> Self {
        self.add(counts);
        self
    }

    pub fn add(&mut self, counts: &Counts) {
        let seconds = |millis: u64| millis as f64 / 1000.0;
        self.coverage = counts.coverage.or(self.coverage);
        self.clean += counts.clean;
        self.saved += counts.saved;
        self.cut += counts.cut;
        self.cut_in_dry_run += counts.cut_in_dry_run;
        self.unverified += counts.unverified;
        self.deleted_while_busy += counts.deleted_while_busy;
        self.drain_seconds += seconds(counts.drain_ms);
        self.work_lost_seconds += seconds(counts.lost_ms);
        self.node_held_seconds += seconds(counts.held_ms);
        self.permanent_protection_seconds += seconds(counts.permanent_ms);
    }

    /// `dry_run` is that of the agent that counted it.
    pub fn counts(&self, dry_run: bool) -> Counts {
        let millis = |seconds: f64| (seconds * 1000.0) as u64;
        Counts {
            coverage: self.coverage,
            dry_run,
            clean: self.clean,
            saved: self.saved,
            cut: self.cut,
            cut_in_dry_run: if dry_run { self.cut } else { 0 },
            unverified: self.unverified,
            deleted_while_busy: self.deleted_while_busy,
            drain_ms: millis(self.drain_seconds),
            lost_ms: millis(self.work_lost_seconds),
            held_ms: millis(self.node_held_seconds),
            permanent_ms: millis(self.permanent_protection_seconds),
            awaited: BTreeSet::new(),
        }
    }
}
