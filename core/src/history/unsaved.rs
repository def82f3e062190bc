//! What an agent has yet to add to the history, and when it does. Time that passes at rest causes no write: it goes
//! with the next one.

use super::batch::{Batch, PodNews};
use super::counts::{Counts, WorkloadKey};
use super::day::{Date, KEPT};
use crate::objects::time::Moment;
use crate::retry::Failures;
use std::collections::BTreeMap;
use std::time::Duration;

/// The pods of one scale-down share a write.
const GATHER: Duration = Duration::from_secs(2);
/// How often the time that work holds the node is written, if nothing else is.
const HELD_EVERY: Duration = Duration::from_secs(3600);
/// After this many rounds in quick succession, each waits for its turn.
const BURST: u32 = 10;
const SHORTEST_TURN: Duration = Duration::from_secs(60);

/// How the writes of the batches that `Unsaved::seal` gave have gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Written,
    /// Another agent wrote first.
    Conflict,
    Failed,
}

pub struct Unsaved {
    writer: String,
    numbered: u64,
    /// These may have been written, so they no longer change. Each is sent until it is known to be stored.
    sealed: BTreeMap<Date, Batch>,
    open: BTreeMap<Date, Batch>,
    /// Since when an open batch has been worth a write.
    news_at: Option<Moment>,
    sealed_at: Moment,
    retry_at: Moment,
    failures: Failures,
    /// When all the rounds so far will have had their turns.
    turns_end: Moment,
    turn: Duration,
}

impl Unsaved {
    pub fn new(writer: String, now: Moment) -> Self {
        Self {
            writer,
            numbered: 0,
            sealed: BTreeMap::new(),
            open: BTreeMap::new(),
            news_at: None,
            sealed_at: now,
            retry_at: now,
            failures: Failures::default(),
            turns_end: now,
            turn: SHORTEST_TURN,
        }
    }

    fn batch(&mut self, at: Moment, now: Moment) -> &mut Batch {
        for batches in [&mut self.sealed, &mut self.open] {
            batches.retain(|date, _| *date >= Date::of(now - KEPT));
        }
        self.open.entry(Date::of(at)).or_insert_with(|| {
            self.numbered += 1;
            let writer = self.writer.clone();
            Batch { writer, number: self.numbered, since: at, workloads: BTreeMap::new(), pods: BTreeMap::new() }
        })
    }

    pub fn note_time(&mut self, workload: &WorkloadKey, time: &Counts, now: Moment) {
        self.batch(now, now).add(workload, time);
        if time.held_ms > 0 && now.since(self.sealed_at) >= HELD_EVERY {
            self.hurry(now);
        }
    }

    /// `at` gives the day that the pod counts for. Every agent must give the same one for the same pod.
    pub fn note_pod(&mut self, id: String, news: PodNews, at: Moment, now: Moment) {
        self.batch(at.max(now - KEPT), now).add_pod(id, news);
        self.hurry(now);
    }

    /// Makes all that there is worth a write.
    pub fn hurry(&mut self, now: Moment) {
        if !self.open.is_empty() {
            self.news_at.get_or_insert(now);
        }
    }

    /// A node that is leaving may be gone at any moment, and takes no new pods. So it waits for no turn.
    pub fn is_due(&self, node_is_leaving: bool, now: Moment) -> bool {
        if now < self.retry_at || (self.sealed.is_empty() && self.news_at.is_none()) {
            return false;
        }
        let has_gathered = !self.sealed.is_empty() || self.news_at.is_some_and(|at| now.since(at) >= GATHER);
        node_is_leaving || (has_gathered && self.turns_end.since(now) <= self.turn * (BURST - 1))
    }

    /// The batches to write, the latest day first. A day's next batch waits until the one before it is stored.
    pub fn seal(&mut self, now: Moment) -> Vec<Batch> {
        let ready: Vec<_> = self.open.extract_if(.., |date, _| !self.sealed.contains_key(date)).collect();
        self.sealed.extend(ready);
        if self.open.is_empty() {
            self.news_at = None;
        }
        self.sealed_at = now;
        self.sealed.values().rev().cloned().collect()
    }

    pub fn note_stored(&mut self, batch: &Batch) {
        self.sealed.remove(&Date::of(batch.since));
    }

    /// With a second of each turn for each agent that writes, a large cluster writes about once a second.
    pub fn note_writers(&mut self, writers: usize) {
        self.turn = SHORTEST_TURN.max(Duration::from_secs(writers as u64));
    }

    /// `jitter` is from 0 to 1.
    pub fn note_round(&mut self, round: Round, now: Moment, jitter: f64) {
        if round != Round::Conflict {
            self.turns_end = (self.turns_end.max(now) + self.turn).min(now + self.turn * BURST);
        }
        if round != Round::Written {
            self.retry_at = now + self.failures.note(now, jitter);
        }
    }

    /// Each day's in the order of their numbers.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.sealed.values().chain(self.open.values())
    }
}
