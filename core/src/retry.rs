//! How long to wait before calling the API server again.

use crate::objects::time::Moment;
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
pub(crate) const LONGEST: Duration = Duration::from_secs(16);
/// Longer than a wait and the call after it, so an outage never passes for over.
const FORGET_AFTER: Duration = Duration::from_secs(60);

pub(crate) fn doubled(times: u32, most: Duration) -> Duration {
    (FIRST * 2u32.pow(times.min(16))).min(most)
}

/// `jitter` is from 0 to 1. It keeps a cluster's agents from coming back in step after an outage.
pub(crate) fn retry_after(failures: u32, jitter: f64) -> Duration {
    doubled(failures, LONGEST).mul_f64(0.25 + 0.75 * jitter.clamp(0.0, 1.0))
}

/// A watch's recent failures. Only time clears them: a watch that works may say nothing for hours.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failures {
    count: u32,
    last: Moment,
}

impl Failures {
    /// Notes one more, and gives the wait before the next try.
    pub fn note(&mut self, now: Moment, jitter: f64) -> Duration {
        let earlier = if now.since(self.last) > FORGET_AFTER { 0 } else { self.count };
        *self = Self { count: earlier + 1, last: now };
        retry_after(earlier, jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn waits_double_through_an_outage_and_start_over_after_it() {
        let mut failures = Failures::default();
        let waits = [0, 1, 2, 4, 8, 16, 42, 68, 200].map(|second| failures.note(at(second), 1.0).as_millis());
        assert_eq!(waits, [500, 1000, 2000, 4000, 8000, 16_000, 16_000, 16_000, 500]);
    }
}
