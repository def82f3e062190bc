//! CPU demand: the time that a pod's threads ran, plus the time that they waited for a core.

use crate::objects::time::Moment;
use std::collections::VecDeque;
use std::time::Duration;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// An HPA reads one value every 15 s, so that value must not be one second's luck.
const SAMPLES_AVERAGED: usize = 10;
/// In cores. Below it a pod's threads are not read, and its demand is its use.
const WORTH_READING_THREADS: f64 = 0.004;
/// Threads that were read stand for those that were not, but a few sleepy ones must not stand for a whole workload.
const MOST_EXTRAPOLATION: f64 = 8.0;

/// What the threads that could be read did since they were last read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadTime {
    pub ran: Duration,
    pub waited: Duration,
}

impl ThreadTime {
    /// The wait of all threads, given all that they `used`. Some ended unseen, or were past the bound on reads.
    pub fn whole_wait(self, used: Duration) -> Duration {
        if self.ran.is_zero() {
            return self.waited;
        }
        self.waited.mul_f64(used.div_duration_f64(self.ran).clamp(1.0, MOST_EXTRAPOLATION))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub cores: f64,
    pub span: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Meter {
    since: Option<Moment>,
    used: Duration,
    /// Use and demand in cores, oldest first.
    recent: VecDeque<(f32, f32)>,
}

impl Meter {
    pub fn add_use(&mut self, used: Duration) {
        self.used += used;
    }

    /// Whether the pod's threads should be read before the next `close`.
    pub fn wants_threads(&self, now: Moment) -> bool {
        let so_far = self.since.map_or(0.0, |since| self.used.div_duration_f64(now.since(since).max(SAMPLE_EVERY)));
        let before = self.recent.back().map_or(0.0, |(_, demand)| f64::from(*demand));
        so_far.max(before) >= WORTH_READING_THREADS
    }

    /// Ends one sample and begins the next. The first call only begins one.
    pub fn close(&mut self, waited: Duration, now: Moment) -> Option<Sample> {
        let used = std::mem::take(&mut self.used);
        let span = Some(now.since(self.since.replace(now)?)).filter(|span| !span.is_zero())?;
        let cores = (used + waited).div_duration_f64(span);
        if self.recent.len() == SAMPLES_AVERAGED {
            self.recent.pop_front();
        }
        self.recent.push_back((used.div_duration_f64(span) as f32, cores as f32));
        Some(Sample { cores, span })
    }

    /// Use and demand in cores, averaged and to the millicore. None until there is a sample.
    pub fn average(&self) -> Option<(f64, f64)> {
        let mean = |of: fn(&(f32, f32)) -> f32| {
            let sum: f64 = self.recent.iter().map(of).map(f64::from).sum();
            (sum / self.recent.len() as f64 * 1000.0).round() / 1000.0
        };
        (!self.recent.is_empty()).then(|| (mean(|sample| sample.0), mean(|sample| sample.1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// Each second's use and wait, in milliseconds.
    fn meter(seconds: &[(u64, u64)]) -> Meter {
        let mut meter = Meter::default();
        meter.close(ms(0), at(0));
        for (second, (used, waited)) in (1..).zip(seconds) {
            meter.add_use(ms(*used));
            meter.close(ms(*waited), at(second));
        }
        meter
    }

    #[test]
    fn demand_is_use_plus_waiting_over_the_last_ten_seconds_and_absent_before_a_sample() {
        assert_eq!(meter(&[]).average(), None);
        assert_eq!(meter(&[(2000, 2000)]).average(), Some((2.0, 4.0)));
        assert_eq!(meter(&[&[(900, 900); 7][..], &[(0, 0); 5]].concat()).average(), Some((0.45, 0.9)));
    }

    #[test]
    fn threads_are_read_only_while_the_pod_uses_or_waits_for_cpu() {
        for (last, used_since, wanted) in [((2, 0), 2, false), ((2, 0), 8, true), ((2, 900), 2, true)] {
            let mut meter = meter(&[last]);
            meter.add_use(ms(used_since));
            assert_eq!(meter.wants_threads(at(2)), wanted, "{last:?} {used_since}");
        }
    }

    #[test]
    fn unseen_threads_are_taken_to_wait_like_the_rest_within_a_bound() {
        for (ran, waited, used, whole) in
            [(1000, 500, 1000, 500), (500, 500, 1000, 1000), (1, 10, 1000, 80), (1000, 500, 900, 500), (0, 0, 900, 0)]
        {
            assert_eq!(ThreadTime { ran: ms(ran), waited: ms(waited) }.whole_wait(ms(used)), ms(whole));
        }
    }
}
