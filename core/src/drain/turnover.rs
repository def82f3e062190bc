//! What the ups and downs of a count show of jobs that begin and end.

/// So many jobs for each slot must have ended. By then those that ran at the deletion are very likely over.
const ROUNDS: f64 = 3.0;

/// A job that replaces another between two readings shows only in the logs. Without those, `begun` and `ended` may be too low.
#[derive(Clone, Debug, Default)]
pub struct Turnover {
    pub begun: f64,
    pub ended: f64,
    last: Option<f64>,
    last_totals: Option<(u64, u64)>,
    /// The logs showed a job begin since the reading before the last.
    is_fresh: bool,
    most: f64,
    /// Zero is left out, since a drain does not wait for that to come again: any later zero ends it.
    least: f64,
    readings: u64,
    readings_at_least: u64,
}

impl Turnover {
    pub fn observe(&mut self, count: f64, totals: Option<(u64, u64)>) {
        let last = self.last.replace(count).unwrap_or(count);
        let (begun, ended) = match (std::mem::replace(&mut self.last_totals, totals), totals) {
            (Some(before), Some(now)) => (now.0.saturating_sub(before.0), now.1.saturating_sub(before.1)),
            _ => (0, 0),
        };
        self.begun += (count - last).max(begun as f64);
        self.ended += (last - count).max(ended as f64);
        self.is_fresh = begun > 0;
        self.most = self.most.max(count);
        if count > 0.0 && (self.least == 0.0 || count < self.least) {
            self.least = count;
            self.readings_at_least = 0;
        }
        self.readings += 1;
        self.readings_at_least += u64::from(count <= self.least);
    }

    /// Whether jobs always overlap, and this is as little work as there will be. If the least does not come again, one
    /// more job will do after each further round. A count that mostly rests at its least is of long jobs, with short ones
    /// beside them.
    pub fn is_at_least_work(&self) -> bool {
        let further_rounds = (self.ended / self.most.max(1.0)).floor() - ROUNDS;
        // A queue that refills each slot at once keeps the count level. The least work is then just after a job has begun.
        let is_level = self.most <= self.least && self.is_fresh;
        (is_level || self.readings_at_least * 2 <= self.readings)
            && further_rounds >= 0.0
            && self.last.is_some_and(|count| count <= self.least + further_rounds)
    }
}
