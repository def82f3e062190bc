//! When a hook gives way, whatever is still running. Every bound counts from the first hook's start, so no clock is
//! compared with the API server's.

use crate::injection::UNDELETED_DRAIN;
use crate::wire::{Deletion, Outcome};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub drain_timeout: Duration,
    /// The chart's cap, once the agent has told it.
    pub cap: Option<Duration>,
    pub own_grace: Duration,
    pub deletion: Deletion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    pub after: Duration,
    pub outcome: Outcome,
}

impl Limits {
    pub fn bound(&self) -> Bound {
        let after = self.cap.map_or(self.drain_timeout, |cap| cap.min(self.drain_timeout));
        let timeout = Bound { after, outcome: Outcome::TimedOut };
        let (after, outcome) = match self.deletion {
            Deletion::Unknown => return timeout,
            Deletion::Forced | Deletion::Deleted { grace_seconds: 0 } => (Duration::ZERO, Outcome::Forced),
            Deletion::NotDeleted => (UNDELETED_DRAIN, Outcome::NotDeleted),
            Deletion::Deleted { grace_seconds } => {
                (Duration::from_secs(grace_seconds).saturating_sub(self.own_grace), Outcome::Deadline)
            }
        };
        // An ordinary deletion's deadline falls on the timeout, and is reported as the timeout.
        if after < timeout.after { Bound { after, outcome } } else { timeout }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn limits(drain_timeout: u64, cap: Option<u64>, own_grace: u64, deletion: Deletion) -> Limits {
        let seconds = Duration::from_secs;
        Limits { drain_timeout: seconds(drain_timeout), cap: cap.map(seconds), own_grace: seconds(own_grace), deletion }
    }

    #[test]
    fn the_earliest_bound_is_taken_and_named() {
        let deleted = |grace_seconds| Deletion::Deleted { grace_seconds };
        for (limits, seconds, outcome) in [
            (limits(600, None, 30, Deletion::Unknown), 600, Outcome::TimedOut),
            (limits(600, Some(900), 30, deleted(630)), 600, Outcome::TimedOut),
            (limits(600, Some(60), 30, deleted(630)), 60, Outcome::TimedOut),
            (limits(600, None, 30, deleted(100)), 70, Outcome::Deadline),
            (limits(600, None, 30, deleted(5)), 0, Outcome::Deadline),
            (limits(600, None, 30, deleted(0)), 0, Outcome::Forced),
            (limits(600, None, 30, Deletion::Forced), 0, Outcome::Forced),
            (limits(600, None, 30, Deletion::NotDeleted), 30, Outcome::NotDeleted),
            (limits(10, None, 30, Deletion::NotDeleted), 10, Outcome::TimedOut),
        ] {
            assert_eq!(limits.bound(), Bound { after: Duration::from_secs(seconds), outcome }, "{limits:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_app_keeps_as_much_of_its_own_grace_as_the_deletion_allows(
            timeout in 0..500u64, cap in prop::option::of(0..500u64), own in 0..100u64, grace_seconds in 0..700u64,
        ) {
            let after = limits(timeout, cap, own, Deletion::Deleted { grace_seconds }).bound().after.as_secs();
            prop_assert!(after <= timeout && after <= cap.unwrap_or(u64::MAX));
            prop_assert!(grace_seconds - after >= own.min(grace_seconds));
        }
    }
}
