//! When the agent may kill an app that runs past its own grace after a drain. In doubt it kills nothing.

use crate::objects::time::Moment;
use std::time::Duration;

/// What the kubelet itself always leaves between TERM and KILL.
pub const LEAST_GRACE: Duration = Duration::from_secs(2);
/// The app's grace should count from its TERM, which nobody reports. On a busy node that follows the release by seconds.
const TERM_ALLOWANCE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRY_FAILURE_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Hooked,
    /// A regular container that was added after injection.
    Unhooked,
    NativeSidecar,
}

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub role: Role,
    /// When its hook reported its release.
    pub released: Option<Moment>,
    /// When its processes were seen to have gone.
    pub ended: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overdue {
    /// Native sidecars; else the regular containers.
    pub sidecars: bool,
    /// Every hook reported for itself, rather than ending with its container.
    reported: bool,
}

/// What came of a try at killing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attempt {
    Killed,
    NothingLeft,
    /// The last check found a hook, or a process that may be about to get one.
    CalledOff,
    Failed(String),
}

/// One pod's tries, one at a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    hook_seen: Moment,
    next_at: Moment,
    under_way: bool,
}

impl Schedule {
    /// What to kill now in a deleted pod. The caller reports back with `note`.
    pub fn take(&mut self, own_grace: Duration, containers: &[Ending], now: Moment) -> Option<Overdue> {
        if self.under_way || now < self.next_at {
            return None;
        }
        overdue(own_grace + TERM_ALLOWANCE, containers, self.hook_seen, now).inspect(|_| self.under_way = true)
    }

    pub fn note(&mut self, attempt: &Attempt, now: Moment) {
        let pause = if matches!(attempt, Attempt::Failed(_)) { RETRY_FAILURE_AFTER } else { RETRY_AFTER };
        (self.under_way, self.next_at) = (false, now + pause);
        if *attempt == Attempt::CalledOff {
            self.hook_seen = now;
        }
    }
}

/// `hook_seen` is the last time that a hook process was found.
fn overdue(own_grace: Duration, containers: &[Ending], hook_seen: Moment, now: Moment) -> Option<Overdue> {
    let hooked = || containers.iter().filter(|container| container.role == Role::Hooked);
    hooked().next()?;
    let regular = || containers.iter().filter(|container| container.role != Role::NativeSidecar);
    let sidecars = regular().all(|container| container.ended.is_some());
    let mut last = hook_seen;
    for container in regular().filter(|container| sidecars || container.role == Role::Hooked) {
        last = last.max(if sidecars { container.ended } else { container.released.or(container.ended) }?);
    }
    let lingers = containers.iter().any(|container| container.ended.is_none());
    let reported = hooked().all(|container| container.released.is_some());
    (lingers && now.since(last) >= own_grace.max(LEAST_GRACE)).then_some(Overdue { sidecars, reported })
}

impl Overdue {
    pub fn covers(self, role: Role) -> bool {
        self.sidecars == (role == Role::NativeSidecar)
    }

    /// The last check, on a fresh list of the pod's processes. `unclaimed` are in no container that the agent knows:
    /// the sandbox is one, and more may be a restarted container whose hook has yet to run.
    pub fn is_confirmed(self, hook_runs: bool, unclaimed: usize) -> bool {
        !hook_runs && (self.reported || unclaimed <= 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;
    use Role::{Hooked, NativeSidecar, Unhooked};
    use proptest::prelude::*;

    fn ending(role: Role, released: Option<u64>, ended: Option<u64>) -> Ending {
        Ending { role, released: released.map(at), ended: ended.map(at) }
    }

    /// The first second at which something is overdue, and whether it is the sidecars.
    fn first_kill(own_grace: u64, containers: &[Ending]) -> Option<(u64, bool)> {
        let kill = |second| overdue(Duration::from_secs(own_grace), containers, at(0), at(second));
        (0..200).find_map(|second| Some((second, kill(second)?.sidecars)))
    }

    #[test]
    fn the_apps_own_grace_counts_from_the_last_release() {
        let released = |second| ending(Hooked, Some(second), None);
        assert_eq!(first_kill(30, &[released(10), released(12)]), Some((42, false)));
        assert_eq!(first_kill(0, &[released(10)]), Some((12, false)));
        assert_eq!(first_kill(5, &[released(10), ending(Hooked, None, Some(20))]), Some((25, false)));
        assert_eq!(
            first_kill(5, &[ending(Hooked, Some(10), Some(11)), ending(Unhooked, None, None)]),
            Some((15, false))
        );
    }

    #[test]
    fn native_sidecars_get_the_same_grace_after_the_app() {
        let sidecar = ending(NativeSidecar, None, None);
        assert_eq!(first_kill(5, &[ending(Hooked, Some(10), Some(15)), sidecar]), Some((20, true)));
        assert_eq!(first_kill(5, &[ending(Hooked, Some(10), None), sidecar]), Some((15, false)));
    }

    #[test]
    fn a_pod_with_no_hook_or_nothing_left_is_never_overdue() {
        assert_eq!(first_kill(5, &[ending(Unhooked, None, Some(1)), ending(NativeSidecar, None, None)]), None);
        assert_eq!(first_kill(5, &[ending(Hooked, Some(1), Some(2))]), None);
    }

    #[test]
    fn a_hook_process_or_an_unknown_container_calls_the_kill_off() {
        let (reported, inferred) =
            (Overdue { sidecars: true, reported: true }, Overdue { sidecars: true, reported: false });
        assert!(reported.is_confirmed(false, 3) && inferred.is_confirmed(false, 1));
        assert!(!reported.is_confirmed(true, 0) && !inferred.is_confirmed(false, 2));
    }

    fn any_ending() -> impl Strategy<Value = Ending> {
        let second = || prop::option::of(0..100u64);
        (prop::sample::select(vec![Hooked, Unhooked, NativeSidecar]), second(), second())
            .prop_map(|(role, released, ended)| ending(role, released, ended))
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn nothing_is_killed_in_a_pod_that_still_drains(
            mut containers in prop::collection::vec(any_ending(), 0..4),
            now in 0..100_000u64,
        ) {
            containers.push(ending(Hooked, None, None));
            prop_assert_eq!(overdue(Duration::ZERO, &containers, at(0), at(now)), None);
        }
    }
}
