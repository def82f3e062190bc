//! The jobs in flight, from the lines of a log that begin and end them. No text of the log is kept.

use super::JobStarts;
use crate::objects::time::Moment;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// More than this many are a pattern's fault, and would take memory without end.
const MOST_OPEN: usize = 10_000;
/// The runtime reads stdout and stderr apart, so a quick job's end may stand just before its start.
const OUT_OF_ORDER: Duration = Duration::from_millis(250);
const MOST_EARLY_ENDS: usize = 64;
/// An app that keeps its lines in a buffer writes those of several jobs at one moment.
const ONE_WRITE: Duration = Duration::from_millis(1);
const JOBS_IN_A_BUFFER: u32 = 3;

/// A hash of the job's id. None where the patterns capture none.
pub type JobId = Option<u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    LinesLost,
    NeverEnded,
}

#[derive(Clone, Debug, Default)]
pub struct OpenJobs {
    /// When each began.
    named: BTreeMap<u64, Moment>,
    /// An end closes the newest, so that a job whose end was missed grows old and is noticed.
    unnamed: Vec<Moment>,
    early_ends: VecDeque<(JobId, Moment)>,
    /// A job that began before this may have gone unseen.
    lost_until: Option<Moment>,
    /// How many jobs in a row have ended as they began.
    written_at_once: u32,
    pub begun: u64,
    pub ended: u64,
}

impl OpenJobs {
    pub fn start(&mut self, id: JobId, at: Moment) {
        self.begun += 1;
        let is_its_end = |(own, ended): &(JobId, Moment)| *own == id && at.since(*ended) < OUT_OF_ORDER;
        if let Some(index) = self.early_ends.iter().position(is_its_end) {
            self.early_ends.remove(index);
            self.ended += 1;
        } else if self.named.len() + self.unnamed.len() >= MOST_OPEN {
            self.lose_lines(at);
        } else if let Some(id) = id {
            self.named.insert(id, at);
        } else {
            self.unnamed.push(at);
        }
    }

    pub fn end(&mut self, id: JobId, at: Moment) {
        let started = match id {
            Some(id) => self.named.remove(&id),
            None => self.unnamed.pop(),
        };
        if let Some(started) = started {
            self.ended += 1;
            self.written_at_once =
                if at.since(started) <= ONE_WRITE { self.written_at_once.saturating_add(1) } else { 0 };
        } else if id.is_some() {
            // With no id, one end too many would cancel the next start, that job's end the one after, and so on.
            self.early_ends.push_front((id, at));
            self.early_ends.truncate(MOST_EARLY_ENDS);
        }
    }

    /// The lines before `until` were not all read. Any job that was open may have ended among them.
    pub fn lose_lines(&mut self, until: Moment) {
        self.named.clear();
        self.unnamed.clear();
        self.lost_until = Some(until);
    }

    /// When the open jobs began. One that began among lost lines may be older than any of them.
    pub fn starts(&self, longest: Duration, now: Moment) -> Option<JobStarts> {
        let lost = self.lost_until.filter(|at| now.since(*at) < longest).map(|_| Moment::default());
        JobStarts::of(self.named.values().chain(&self.unnamed).copied().chain(lost))
    }

    /// `longest` is the most that a job may take. Work that is seen counts, whatever else is in doubt.
    pub fn count(&mut self, longest: Duration, now: Moment) -> Result<usize, Doubt> {
        // A doubt must end too, or one missed line would leave the pod unknown for the rest of its life.
        let is_remembered = |began: &Moment| now.since(*began) < longest * 2;
        let before = self.named.len() + self.unnamed.len();
        self.named.retain(|_, began| is_remembered(began));
        self.unnamed.retain(is_remembered);
        let after = self.named.len() + self.unnamed.len();
        if after < before || (after == 0 && self.written_at_once >= JOBS_IN_A_BUFFER) {
            // A job that was forgotten may still run, and so may one whose start is in the app's buffer. So a zero is
            // no evidence until the log has shown another job.
            self.begun = 0;
            self.ended = 0;
        }
        let open = || self.named.values().chain(&self.unnamed);
        match open().filter(|began| now.since(**began) < longest).count() {
            0 if open().next().is_some() => Err(Doubt::NeverEnded),
            0 if self.lost_until.is_some_and(|at| now.since(at) < longest) => Err(Doubt::LinesLost),
            jobs => Ok(jobs),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, seeded};
    use proptest::prelude::*;

    const LONGEST: Duration = Duration::from_secs(100);

    /// One line a second: `+a` and `-a` begin and end the job `a`, a bare sign has no id, and `!` loses lines.
    fn count_after(lines: &str, second: u64) -> Result<usize, Doubt> {
        let mut jobs = OpenJobs::default();
        for (second, line) in (0..).zip(lines.split_whitespace()) {
            let id = line.as_bytes().get(1).copied().map(u64::from);
            match &line[..1] {
                "+" => jobs.start(id, at(second)),
                "-" => jobs.end(id, at(second)),
                _ => jobs.lose_lines(at(second)),
            }
        }
        jobs.count(LONGEST, at(second))
    }

    #[test]
    fn jobs_in_flight_are_the_open_ids_or_starts_less_ends() {
        for (lines, second, expected) in [
            ("", 9, Ok(0)),
            ("+a +b -a", 9, Ok(1)),
            ("+a +a -a", 9, Ok(0)),
            ("-a +a", 9, Ok(1)),
            ("+ + -", 9, Ok(1)),
            ("- - +", 9, Ok(1)),
            ("+a", 150, Err(Doubt::NeverEnded)),
            ("+ + - + -", 100, Err(Doubt::NeverEnded)),
            ("+a", 250, Ok(0)),
            ("+a !", 9, Err(Doubt::LinesLost)),
            ("+a ! +b", 9, Ok(1)),
            ("+a !", 150, Ok(0)),
        ] {
            assert_eq!(count_after(lines, second), expected, "{lines:?} at {second}");
        }
    }

    #[test]
    fn an_end_that_overtook_its_start_still_ends_it() {
        let mut jobs = OpenJobs::default();
        jobs.end(Some(1), at(5));
        jobs.start(Some(1), at(5) + Duration::from_millis(2));
        assert_eq!(jobs.count(LONGEST, at(6)), Ok(0));
        jobs.end(None, at(7));
        jobs.start(None, at(7));
        assert_eq!(jobs.count(LONGEST, at(8)), Ok(1), "an end with no id may be one too many");
        assert_eq!(
            (jobs.count(LONGEST, at(999)), jobs.begun),
            (Ok(0), 0),
            "a job that is forgotten leaves the log unproven"
        );
    }

    #[test]
    fn a_log_that_comes_a_buffer_at_a_time_does_not_prove_that_no_job_runs() {
        let mut jobs = OpenJobs::default();
        let mut begun_after = |ids: std::ops::Range<u64>, start, end| {
            for id in ids {
                jobs.start(Some(id), at(start));
                jobs.end(Some(id), at(end));
            }
            assert_eq!(jobs.count(LONGEST, at(end)), Ok(0));
            jobs.begun
        };
        assert_eq!(begun_after(0..2, 1, 1), 2, "a job or two may well be that quick");
        assert_eq!(begun_after(2..20, 5, 5), 0);
        assert_eq!(begun_after(20..21, 6, 8), 1);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn jobs_that_overlap_in_any_order_are_counted_exactly(steps in prop::collection::vec(0..6u64, 0..80), has_ids: bool) {
            let (mut jobs, mut running) = (OpenJobs::default(), std::collections::BTreeSet::new());
            for (second, slot) in (0..).zip(steps) {
                if running.insert(slot) {
                    jobs.start(has_ids.then_some(slot), at(second));
                } else {
                    running.remove(&slot);
                    jobs.end(has_ids.then_some(slot), at(second));
                }
                prop_assert_eq!(jobs.count(LONGEST, at(second)), Ok(running.len()));
            }
        }
    }
}
