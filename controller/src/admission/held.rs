//! How long each scale-down may be held.
//!
//! The caller is usually one of the Deployment controller's five workers, which serve every Deployment of the cluster.
//! If we held them all, a workload with no label would wait for us.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The API server waits 2 s for this webhook, and the answer must reach it sooner.
const LONGEST: Duration = Duration::from_millis(1750);
/// Two replicas of the controller then still leave one worker free.
const AT_ONCE: usize = 2;
/// Further ones share this time, which is enough for agents that answer at once.
const CROWD_FOR: Duration = Duration::from_millis(500);
const CROWD_EVERY: Duration = Duration::from_secs(5);
/// An HPA tries again only at its next period, and may then reach another replica.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Held(Mutex<State>);

#[derive(Default)]
struct State {
    /// When each scale-down was first seen. If the ReplicaSet's status changes during the wait, the write ends in a
    /// conflict and is tried again. Were that try held too, a ReplicaSet whose status keeps changing would never shrink.
    seen: BTreeMap<String, Instant>,
    holds: usize,
    crowded_at: Option<Instant>,
}

/// Counts as a hold until it is dropped.
pub struct Hold<'a> {
    held: &'a Held,
    pub lasts: Duration,
}

impl Held {
    /// None if the scale-down must go on at once.
    pub fn begin(&self, scale_down: String, now: Instant) -> Option<Hold<'_>> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.seen.retain(|_, at| now - *at < REMEMBER_FOR);
        if state.seen.contains_key(&scale_down) {
            return None;
        }
        state.seen.insert(scale_down, now);
        let mut lasts = LONGEST;
        if state.holds >= AT_ONCE {
            let crowded_at = state.crowded_at.filter(|at| now - *at < CROWD_EVERY).unwrap_or(now);
            state.crowded_at = Some(crowded_at);
            lasts = CROWD_FOR.checked_sub(now - crowded_at)?;
        }
        state.holds += 1;
        Some(Hold { held: self, lasts })
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.held.0.lock().unwrap_or_else(PoisonError::into_inner).holds -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_down_is_held_once_however_often_it_is_tried() {
        let (held, start) = (Held::default(), Instant::now());
        let is_held = |second| held.begin("a".into(), start + Duration::from_secs(second)).is_some();
        assert_eq!([0, 0, 15, 45, 61].map(is_held), [true, false, false, false, true]);
    }

    #[test]
    fn beyond_two_at_once_scale_downs_share_half_a_second() {
        let (held, start) = (Held::default(), Instant::now());
        let begin = |millis: u64| held.begin(millis.to_string(), start + Duration::from_millis(millis));
        let holds = [0, 1, 100, 400, 700, 5000, 5100].map(begin);
        let lasts = holds.each_ref().map(|hold| hold.as_ref().map_or(0, |hold| hold.lasts.as_millis()));
        assert_eq!(lasts, [1750, 1750, 500, 200, 0, 0, 500]);
        drop(holds);
        assert_eq!(begin(5700).map(|hold| hold.lasts), Some(LONGEST));
    }
}
