//! One day of the whole cluster, as it is stored.

use super::batch::{Batch, PodNews};
use super::counts::{Counts, WorkloadKey};
use crate::objects::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// An agent drops the fields that it does not know when it writes, so a release that adds one must raise this.
const VERSION: u32 = 1;
const DAY_MS: u64 = 24 * 3600 * 1000;
pub const KEPT: Duration = Duration::from_millis(30 * DAY_MS);
/// Half of what a ConfigMap may hold.
pub(super) const MOST_BYTES: usize = 512 << 10;
/// Of writers, of pods that have ended, and of pods that are awaited. A repeat follows its first telling closely.
const MOST_REMEMBERED: usize = 1000;

/// Days since the Unix epoch, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub(super) u64);

impl Date {
    pub fn of(moment: Moment) -> Self {
        Self(moment.millis() / DAY_MS)
    }

    pub fn start(self) -> Moment {
        Moment::from_millis(self.0 * DAY_MS)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Day {
    #[serde(rename = "v")]
    version: u32,
    /// The first moment that it covers.
    pub(super) since: Moment,
    pub(super) workloads: BTreeMap<WorkloadKey, Counts>,
    /// The pods that have their result, the latest last.
    pub(super) ended: VecDeque<String>,
    /// Each writer with the number of its last batch, the latest last.
    writers: VecDeque<(String, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("is damaged")]
    Damaged,
    #[error("has format {0}, from a later release")]
    Later(u32),
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    latest.push_back(item);
    latest.drain(..latest.len().saturating_sub(MOST_REMEMBERED));
}

impl Day {
    pub fn new(since: Moment) -> Self {
        Self { version: VERSION, since, workloads: BTreeMap::new(), ended: VecDeque::new(), writers: VecDeque::new() }
    }

    pub fn parse(text: &str) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        if let Ok(day @ Self { version: VERSION, .. }) = serde_json::from_str(text) {
            return Ok(day);
        }
        match serde_json::from_str(text) {
            Ok(Versioned { v }) if v > VERSION => Err(Unreadable::Later(v)),
            _ => Err(Unreadable::Damaged),
        }
    }

    pub fn date(&self) -> Date {
        Date::of(self.since)
    }

    pub fn writers(&self) -> usize {
        self.writers.len()
    }

    pub(super) fn has(&self, batch: &Batch) -> bool {
        self.writers.iter().any(|(writer, number)| *writer == batch.writer && *number >= batch.number)
    }

    pub fn add(&mut self, batch: &Batch) {
        self.since = self.since.min(batch.since);
        for (workload, counts) in &batch.workloads {
            self.workloads.entry(workload.clone()).or_default().add(counts);
        }
        for (id, news) in &batch.pods {
            self.add_pod(id, news);
        }
        self.writers.retain(|(writer, _)| *writer != batch.writer);
        remember(&mut self.writers, (batch.writer.clone(), batch.number));
    }

    fn add_pod(&mut self, id: &String, news: &PodNews) {
        if self.ended.contains(id) {
            return;
        }
        // Its workload may have been folded into the others since the deletion.
        let was_awaited = self.workloads.values_mut().any(|counts| counts.awaited.remove(id));
        let awaited: usize = self.workloads.values().map(|counts| counts.awaited.len()).sum();
        if news.result.is_none() && awaited >= MOST_REMEMBERED {
            return;
        }
        let counts = self.workloads.entry(news.workload.clone()).or_default();
        if news.deleted_while_busy && !was_awaited {
            counts.add(&Counts { deleted_while_busy: 1, ..Counts::default() });
        }
        match &news.result {
            Some(result) => {
                counts.add(result);
                remember(&mut self.ended, id.clone());
            }
            None => drop(counts.awaited.insert(id.clone())),
        }
    }

    /// What is stored. It folds workloads together until the text fits, and so loses names but no counts.
    pub fn into_text(mut self) -> String {
        loop {
            let text = serde_json::to_string(&self).unwrap_or_default();
            if text.len() <= MOST_BYTES || !self.fold() {
                return text;
            }
        }
    }

    /// Folds the tenth that matters least. False if there is nothing left to fold.
    fn fold(&mut self) -> bool {
        let rank = |(workload, counts): (&WorkloadKey, &Counts)| {
            // Jobs and bare pods bring new names without end, and must not crowd out the workloads that stay.
            let stays = !matches!(workload.parts()[1], "Job" | "Pod");
            (workload.is_others(), stays, counts.cut, counts.saved, workload.clone())
        };
        let mut ranked: Vec<_> = self.workloads.iter().filter(|(key, _)| key.others() != **key).map(rank).collect();
        ranked.sort_unstable();
        for (.., workload) in &ranked[..ranked.len().div_ceil(10)] {
            let counts = self.workloads.remove(workload).unwrap_or_default();
            self.workloads.entry(workload.others()).or_default().add(&Counts { coverage: None, ..counts });
        }
        !ranked.is_empty()
    }
}
