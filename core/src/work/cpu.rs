//! CPU use, averaged over a sliding window.

use super::Reading;
use crate::objects::quantity::Millicores;
use crate::objects::time::Moment;
use crate::policy::Policy;
use std::collections::VecDeque;
use std::time::Duration;

/// How much later than a whole window a sample may come before the reader counts as having slept.
const LATE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct CpuWindow {
    /// Running totals in microseconds, oldest first.
    samples: VecDeque<(Moment, u64)>,
}

impl CpuWindow {
    /// `used` is the CPU time since the last call, or the reading that stands in its place. That empties the window.
    pub fn read(&mut self, used: Result<Duration, Reading>, policy: &Policy, now: Moment) -> Reading {
        match (used, policy.cpu) {
            (Ok(used), Some(threshold)) => self.record(now, used, policy.cpu_window(), threshold),
            (used, _) => {
                *self = Self::default();
                used.err().unwrap_or(Reading::Pending)
            }
        }
    }

    /// Whether the last second alone is above the threshold. The average stays high for a window after the work.
    pub fn is_busy_now(&self, threshold: Millicores) -> bool {
        let Some((now, total)) = self.samples.back() else { return false };
        let earlier = self.samples.iter().rev().find(|(at, _)| now.since(*at) >= Duration::from_secs(1));
        let (start, total_at_start) = earlier.unwrap_or(&self.samples[0]);
        (total - total_at_start) as f64 > threshold.cores() * now.since(*start).as_micros() as f64
    }

    /// Takes the CPU time used since the last call, and gives the average in cores.
    /// Until the window has filled, that is `Pending` unless it is above `threshold` already.
    pub(super) fn record(&mut self, now: Moment, used: Duration, window: Duration, threshold: Millicores) -> Reading {
        let total = self.samples.back().map_or(0, |(_, total)| total.saturating_add(used.as_micros() as u64));
        let slept = self.samples.back().is_some_and(|(at, _)| now.since(*at) > window + LATE);
        self.samples.push_back((now, total));
        while self.samples.get(1).is_some_and(|(at, _)| now.since(*at) >= window) {
            self.samples.pop_front();
        }
        // An idle pod is sampled less often, and most pods are idle.
        self.samples.shrink_to(2 * self.samples.len());
        let (start, total_at_start) = self.samples[0];
        let span = now.since(start);
        let cores = (total - total_at_start) as f64 / span.max(window).as_micros() as f64;
        if slept {
            // An average over so long would hide a job that began near its end.
            self.samples.drain(..self.samples.len() - 1);
        }
        if (span >= window && !slept) || cores > threshold.cores() { Reading::Count(cores) } else { Reading::Pending }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn a_reader_that_slept_does_not_take_a_young_job_for_quiet() {
        let mut cpu = CpuWindow::default();
        let mut record =
            |second, used| cpu.record(at(second), Duration::from_millis(used), Duration::from_secs(10), Millicores(50));
        assert_eq!([record(0, 0), record(10, 0)], [Reading::Pending, Reading::Count(0.0)]);
        assert_eq!([record(70, 2000), record(71, 200)], [Reading::Pending, Reading::Pending]);
        assert_eq!(record(75, 800), Reading::Count(0.1));
        assert_eq!(record(135, 60_000), Reading::Count(1.0));
    }
}
