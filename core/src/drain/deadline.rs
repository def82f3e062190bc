//! When a hook stops waiting, whatever is still running. Every deadline counts from the first hook's start, so no clock
//! is compared with the API server's.

use crate::objects::injection::UNDELETED_DRAIN;
use crate::policy::{Origin, Policy, Setting};
use crate::protocol::wire::{Deletion, Outcome};
use std::time::Duration;

/// What the kubelet itself always leaves between TERM and KILL.
pub const LEAST_GRACE: Duration = Duration::from_secs(2);

/// The longest that a pod's hook waits. `injected` is what its grace period was lengthened by, or None before
/// injection. On a running pod the annotation can shorten that, but not lengthen it. `cap` is the chart's, if known.
pub fn drain_timeout(policy: Option<&Policy>, injected: Option<Duration>, cap: Option<Duration>) -> Duration {
    let is_annotated = |policy: &&Policy| {
        policy.values.iter().any(|value| (value.setting, value.origin) == (Setting::DrainTimeout, Origin::Annotation))
    };
    let timeout = match injected {
        Some(injected) => policy.filter(is_annotated).map_or(injected, |policy| policy.drain_timeout.min(injected)),
        None => policy.filter(|policy| policy.wants_hook).map_or(Duration::ZERO, |policy| policy.drain_timeout),
    };
    cap.map_or(timeout, |cap| cap.min(timeout))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub after: Duration,
    pub outcome: Outcome,
}

impl Deadline {
    /// The earlier of the drain timeout and what the deletion allows.
    pub fn of(drain_timeout: Duration, own_grace: Duration, deletion: Deletion) -> Self {
        let timeout = Self { after: drain_timeout, outcome: Outcome::TimedOut };
        let (after, outcome) = match deletion {
            Deletion::Unknown => return timeout,
            Deletion::Forced | Deletion::Deleted { grace_seconds: 0 } => (Duration::ZERO, Outcome::Forced),
            Deletion::NotDeleted => (UNDELETED_DRAIN, Outcome::NotDeleted),
            Deletion::Deleted { grace_seconds } => {
                (Duration::from_secs(grace_seconds).saturating_sub(own_grace), Outcome::Deadline)
            }
        };
        // An ordinary deletion's deadline falls on the timeout, and is reported as the timeout.
        if after < timeout.after { Self { after, outcome } } else { timeout }
    }
}

/// A deletion's grace, counted from the first deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// As the pod shows it.
    shown: u64,
    pub seconds: u64,
}

impl Grant {
    pub fn first(seconds: u64) -> Self {
        Self { shown: seconds, seconds }
    }

    /// A later deletion's grace counts from then, though the API server counts it from the first. Where that would be past
    /// already, the pod shows 1 s. All that is known then is that the grant was no longer than the drain so far.
    pub fn restated(self, shown: u64, elapsed: Duration, own_grace: Duration) -> Self {
        if shown >= self.shown {
            return self;
        }
        let elapsed = elapsed.as_secs() + 1;
        let granted = if shown == 1 { elapsed } else { shown };
        // A deadline leaves the app its own grace. Here the job comes first, and the app only has time to take its TERM.
        let own_grace = own_grace.saturating_sub(LEAST_GRACE).as_secs();
        Self { shown, seconds: self.seconds.min(elapsed.saturating_add(granted).saturating_add(own_grace)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::policy;
    use proptest::prelude::*;

    fn deadline(timeout: u64, cap: Option<u64>, own_grace: u64, deletion: Deletion) -> Deadline {
        let seconds = Duration::from_secs;
        Deadline::of(drain_timeout(None, Some(seconds(timeout)), cap.map(seconds)), seconds(own_grace), deletion)
    }

    #[test]
    fn an_annotation_sets_the_timeout_before_injection_and_can_only_shorten_it_after() {
        for (annotation, injected, cap, expected) in [
            ("", None, None, 14_400),
            ("2m", None, Some(100), 100),
            ("", Some(20_000), None, 20_000),
            ("wrong", Some(20_000), None, 20_000),
            ("2m", Some(600), Some(900), 120),
            ("1h", Some(600), None, 600),
            ("1h", Some(600), Some(60), 60),
        ] {
            let policy = policy("job", &[("drain-timeout", annotation)]);
            let timeout = drain_timeout(Some(&policy), injected.map(Duration::from_secs), cap.map(Duration::from_secs));
            assert_eq!(timeout.as_secs(), expected, "{annotation:?} {injected:?} {cap:?}");
        }
    }

    #[test]
    fn the_earliest_deadline_is_taken_and_named() {
        let deleted = |grace_seconds| Deletion::Deleted { grace_seconds };
        for (found, seconds, outcome) in [
            (deadline(600, None, 30, Deletion::Unknown), 600, Outcome::TimedOut),
            (deadline(600, Some(900), 30, deleted(630)), 600, Outcome::TimedOut),
            (deadline(600, Some(60), 30, deleted(630)), 60, Outcome::TimedOut),
            (deadline(600, None, 30, deleted(100)), 70, Outcome::Deadline),
            (deadline(600, None, 30, deleted(5)), 0, Outcome::Deadline),
            (deadline(600, None, 30, deleted(0)), 0, Outcome::Forced),
            (deadline(600, None, 30, Deletion::Forced), 0, Outcome::Forced),
            (deadline(600, None, 30, Deletion::NotDeleted), 30, Outcome::NotDeleted),
            (deadline(10, None, 30, Deletion::NotDeleted), 10, Outcome::TimedOut),
        ] {
            assert_eq!(found, Deadline { after: Duration::from_secs(seconds), outcome });
        }
    }

    #[test]
    fn a_later_deletion_leaves_what_it_grants_from_then_on() {
        // The first grace; then the seconds into the drain and the grace that the pod shows; and the grant that follows.
        for (first, later, expected) in [
            (14_400, &[][..], 14_400),
            (14_400, &[(32, 41)], 74),
            (14_400, &[(32, 41), (40, 41)], 74),
            (14_400, &[(32, 41), (42, 1)], 74),
            (14_400, &[(70, 1)], 142),
            (50, &[(32, 41)], 50),
        ] {
            let restate = |grant: Grant, (at, shown): &(u64, u64)| {
                grant.restated(*shown, Duration::from_secs(*at), Duration::ZERO)
            };
            assert_eq!(later.iter().fold(Grant::first(first), restate).seconds, expected, "{later:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_app_keeps_as_much_of_its_own_grace_as_the_deletion_allows(
            timeout in 0..500u64, cap in prop::option::of(0..500u64), own in 0..100u64, grace_seconds in 0..700u64,
        ) {
            let after = deadline(timeout, cap, own, Deletion::Deleted { grace_seconds }).after.as_secs();
            prop_assert!(after <= timeout && after <= cap.unwrap_or(u64::MAX));
            prop_assert!(grace_seconds - after >= own.min(grace_seconds));
        }
    }
}
