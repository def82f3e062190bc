//! What has happened to each workload's pods on this node: since the agent started, and since it last wrote the history.

use idlefirst_core::history::{Counts, PodNews, Unsaved, WorkloadKey, pod_id};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::wire::Tally;
use std::collections::BTreeMap;

/// Jobs and bare pods bring new names without end. Past this, the one that was used longest ago goes.
const MOST: usize = 1000;

pub struct Tallies {
    /// Each with when it was last used.
    all: BTreeMap<WorkloadKey, (u64, Tally)>,
    uses: u64,
    pub unsaved: Unsaved,
    /// Why the last write of the history failed, if it did.
    pub failure: Option<String>,
}

/// What must be remembered of a pod until it ends, for its result to be counted.
#[derive(Default)]
pub struct Counting {
    pub deletion: Option<Deletion>,
    /// When its latest unbroken stretch of work began, and when that was last seen.
    pub work: Option<(Moment, Moment)>,
}

#[derive(Clone, Copy)]
pub struct Deletion {
    /// By the API server's clock, so that the next agent counts the pod for the same day.
    pub at: Moment,
    pub seen_at: Moment,
    pub was_busy: bool,
}

pub fn key_of(pod: &Pod) -> WorkloadKey {
    let (kind, name) = pod.workload();
    WorkloadKey::new(&pod.metadata.namespace, kind, name)
}

impl Tallies {
    pub fn new(started: Moment) -> Self {
        let writer = format!("{:016x}", fastrand::u64(..) ^ started.millis());
        Self { all: BTreeMap::new(), uses: 0, unsaved: Unsaved::new(writer, started), failure: None }
    }

    /// What is added here alone does not reach the history.
    pub fn of(&mut self, pod: &Pod) -> &mut Tally {
        self.by_key(key_of(pod))
    }

    pub fn by_key(&mut self, key: WorkloadKey) -> &mut Tally {
        if self.all.len() >= MOST && !self.all.contains_key(&key) {
            let oldest = self.all.values().map(|(used, _)| *used).min();
            self.all.retain(|_, (used, _)| Some(*used) != oldest);
        }
        self.uses += 1;
        let (used, tally) = self.all.entry(key).or_insert_with_key(|key| (0, Tally::new(key)));
        *used = self.uses;
        tally
    }

    pub fn note_time(&mut self, pod: &Pod, time: &Counts, now: Moment) {
        let key = key_of(pod);
        self.unsaved.note_time(&key, time, now);
        self.by_key(key).add(time);
    }

    /// `at` gives the day that the pod counts for.
    pub fn note_pod(&mut self, pod: &Pod, deleted_while_busy: bool, result: Option<Counts>, at: Moment, now: Moment) {
        let news = PodNews { workload: key_of(pod), deleted_while_busy, result };
        self.unsaved.note_pod(pod_id(&pod.metadata.uid), news, at, now);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tally> {
        self.all.values().map(|(_, tally)| tally)
    }
}
