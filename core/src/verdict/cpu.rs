//! CPU use, averaged over a sliding window.

use super::Reading;
use crate::quantity::Millicores;
use crate::time::Moment;
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct CpuWindow {
    /// Running totals in microseconds, oldest first.
    samples: VecDeque<(Moment, u64)>,
}

impl CpuWindow {
    /// Takes the CPU time used since the last call, and gives the average in cores.
    /// Until the window has filled, that is `Pending` unless it is above `threshold` already.
    pub fn record(&mut self, now: Moment, used: Duration, window: Duration, threshold: Millicores) -> Reading {
        let total = self.samples.back().map_or(0, |(_, total)| total.saturating_add(used.as_micros() as u64));
        self.samples.push_back((now, total));
        while self.samples.get(1).is_some_and(|(at, _)| now.since(*at) >= window) {
            self.samples.pop_front();
        }
        let (start, total_at_start) = self.samples[0];
        let span = now.since(start);
        let cores = (total - total_at_start) as f64 / span.max(window).as_micros() as f64;
        if span >= window || cores > threshold.cores() { Reading::Count(cores) } else { Reading::Pending }
    }
}
