//! The stored days and the agents' unsaved batches, summed by workload.

use super::batch::Batch;
use super::counts::{Counts, WorkloadKey};
use super::day::{Date, Day};
use crate::objects::time::Moment;
use std::collections::{BTreeMap, BTreeSet, HashSet};

pub struct History {
    from: Date,
    days: Vec<Day>,
}

impl History {
    /// It leaves out all that is older than `from`.
    pub fn new(from: Date, days: impl IntoIterator<Item = Day>) -> Self {
        Self { from, days: days.into_iter().filter(|day| day.date() >= from).collect() }
    }

    /// The batch must have been fetched before the days were. One that was written in between is then among them.
    pub fn add(&mut self, batch: &Batch) {
        let date = Date::of(batch.since);
        if date < self.from || self.days.iter().any(|day| day.date() == date && day.has(batch)) {
            return;
        }
        let at = self.days.iter().position(|day| day.date() == date).unwrap_or_else(|| {
            self.days.push(Day::new(batch.since));
            self.days.len() - 1
        });
        self.days[at].add(batch);
    }

    /// The first moment that it covers.
    pub fn since(&self) -> Option<Moment> {
        self.days.iter().map(|day| day.since).min()
    }

    /// `ending` are the deleted pods that an agent still follows. Any other that is awaited has ended unseen, with its
    /// node or while its agent was away, and so is unverified.
    pub fn sum(mut self, ending: &BTreeSet<String>) -> BTreeMap<WorkloadKey, Counts> {
        self.days.sort_by_key(|day| day.since);
        let ended: HashSet<_> = self.days.iter().flat_map(|day| &day.ended).collect();
        let mut sums = BTreeMap::<_, Counts>::new();
        for (workload, counts) in self.days.iter().flat_map(|day| &day.workloads) {
            sums.entry(workload.clone()).or_default().add(counts);
        }
        for counts in sums.values_mut() {
            let awaited = std::mem::take(&mut counts.awaited);
            let unseen = awaited.iter().filter(|id| !ending.contains(*id) && !ended.contains(id)).count();
            counts.unverified = counts.unverified.saturating_add(unseen as u64);
        }
        sums
    }
}
