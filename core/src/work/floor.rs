//! Notices a pod whose CPU use has never been below its threshold, and finds the threshold that would suit it.

use super::{Activity, Reading, Readings};
use crate::objects::quantity::Millicores;
use crate::objects::time::Moment;
use crate::policy::{Policy, Source};
use std::time::Duration;

/// In multiples of `idle-after`, and 10 s at least.
const WATCHED_FOR: u32 = 6;
/// A pod that never uses less than this is at work.
const MOST_CORES: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Floor {
    busy_since: Option<Moment>,
    least_cores: Option<f64>,
    has_been_idle: bool,
}

impl Floor {
    /// For an agent that comes to a pod which has changed state before.
    pub fn has_been_idle() -> Self {
        Self { has_been_idle: true, ..Self::default() }
    }

    pub fn observe(&mut self, activity: &Activity, readings: &Readings, policy: &Policy, now: Moment) {
        match (activity, readings.get(Source::Cpu)) {
            (Activity::Quiet, _) => self.has_been_idle = true,
            // Until the window has filled, the average is too low.
            (Activity::Working { source: Source::Cpu, .. }, Some(Reading::Count(cores)))
                if now.since(*self.busy_since.get_or_insert(now)) >= policy.cpu_window() =>
            {
                self.least_cores = Some(self.least_cores.map_or(*cores, |least| least.min(*cores)));
            }
            // Work that is counted explains the use of CPU around it.
            (Activity::Working { source, .. }, _) if *source != Source::Cpu => self.busy_since = None,
            _ => {}
        }
    }

    /// Twice the least that it has used, in steps of 50m.
    pub fn threshold(&self, policy: &Policy, now: Moment) -> Option<Millicores> {
        let is_long = now.since(self.busy_since?) >= (policy.idle_after * WATCHED_FOR).max(Duration::from_secs(10));
        let is_floor = |least: &f64| *least < MOST_CORES && policy.cpu.is_some_and(|now| *least > now.cores());
        if !is_long || self.has_been_idle {
            return None;
        }
        let least = self.least_cores.filter(is_floor)?;
        Some(Millicores((least * 40.0).ceil() as u32 * 50))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, policy};

    fn threshold(cores: impl Fn(u64) -> f64, seconds: u64) -> Option<u32> {
        let (policy, mut floor) = (policy("job", &[]), Floor::default());
        for second in 0..=seconds {
            let readings: Readings = [(Source::Cpu, Reading::Count(cores(second)))].into_iter().collect();
            floor.observe(&readings.activity(&policy), &readings, &policy, at(second));
        }
        floor.threshold(&policy, at(seconds)).map(|threshold| threshold.0)
    }

    #[test]
    fn only_a_low_steady_use_that_never_ends_gets_a_threshold() {
        assert_eq!([threshold(|_| 0.07, 59), threshold(|_| 0.07, 60)], [None, Some(150)]);
        assert_eq!(threshold(|_| 1.0, 600), None);
        assert_eq!(threshold(|second| if second == 20 { 0.01 } else { 0.07 }, 600), None);
    }
}
