//! What a pod's readings show of its jobs: when one ends, how long they take, and which of them its protection is for.

use crate::objects::time::Moment;
use crate::work::{JobStarts, Tracker};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    /// When the oldest running job began.
    began: Option<Moment>,
    /// As they last were. A change to either shows that a job has ended.
    quiet_at: Option<Moment>,
    oldest: Option<Moment>,
    starts: Option<JobStarts>,
    longest: Duration,
    /// A job has been protected and has ended, so something is known of how long the pod's long jobs take.
    has_sample: bool,
    protected_ended_at: Option<Moment>,
    /// The start of the newest job that the protection is for, by the source's own clock.
    newest_protected: Option<Moment>,
}

impl Jobs {
    /// `had_sample` says that an earlier agent let the pod go without protection.
    pub fn resume(had_sample: bool) -> Self {
        Self { has_sample: had_sample, ..Self::default() }
    }

    pub fn observe(
        &mut self,
        tracker: &Tracker,
        starts: Option<JobStarts>,
        protected_since: Option<Moment>,
        now: Moment,
    ) {
        let is_working = tracker.is_unfinished() && !tracker.is_quiet();
        let oldest_is_over = self.oldest.zip(starts).is_some_and(|(before, starts)| starts.oldest > before);
        if let Some(began) = self.began {
            self.longest = self.longest.max(now.since(began));
            if !is_working || oldest_is_over || tracker.quiet_at() != self.quiet_at {
                self.began = None;
                if protected_since.is_some() {
                    self.has_sample = true;
                    self.protected_ended_at = Some(now);
                }
            }
        }
        // One reading may fail to show the starts, and the next must still be compared with the one before.
        let earlier = if self.began.is_some() { self.oldest } else { None };
        self.oldest = starts.map(|starts| starts.oldest).or(earlier);
        if is_working && self.began.is_none() {
            let known = starts.map(|starts| starts.oldest).or(tracker.quiet_at());
            // A new agent finds a pod that may have been busy for days, through many short jobs.
            self.began = Some(known.or(protected_since).unwrap_or(now));
        }
        self.quiet_at = tracker.quiet_at();
        self.starts = starts;
    }

    pub fn is_running(&self) -> bool {
        self.began.is_some()
    }

    pub fn protected_ended_at(&self) -> Option<Moment> {
        self.protected_ended_at
    }

    /// Whether a drain would have had twice the time for every job so far. Protection may last longer than a drain, so a
    /// pod whose jobs need that must keep it.
    pub fn fit_in(&self, drain_timeout: Duration) -> bool {
        self.has_sample && self.longest <= drain_timeout / 2
    }

    /// Whether every job that the protection was for is over, in a pod whose count may never reach zero.
    /// `covers_new_jobs` is false while the pod is to begin no new protection.
    pub fn follow_protection(&mut self, is_protected: bool, covers_new_jobs: bool) -> bool {
        if !is_protected {
            self.newest_protected = None;
        } else if covers_new_jobs || self.newest_protected.is_none() {
            self.newest_protected = self.starts.map(|starts| starts.newest);
        }
        self.starts.zip(self.newest_protected).is_some_and(|(starts, newest)| starts.oldest > newest)
    }
}
