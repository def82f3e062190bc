//! Hooks release together, so that a proxy outlives the work.

use super::hook_state::HookState;
use crate::objects::time::Moment;
use std::time::Duration;

/// A hook whose lock has been free this long has ended with its container.
const GONE_AFTER: Duration = Duration::from_secs(1);
/// A pod's hooks start up to 2 s apart on a busy node.
pub const START_SPREAD: Duration = Duration::from_secs(2);
/// A hook that has not shown itself by then has no running container.
const ABSENT_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    Draining,
    /// It waits only for other hooks.
    Clear,
    /// It does not run, but may be about to.
    Awaited,
    Released,
    /// Its container has ended, or never ran.
    Down,
}

/// Another container's hook, in a container whose work counts.
#[derive(Clone, Debug)]
pub struct Peer {
    drain_began: Moment,
    gone_at: Moment,
}

impl Peer {
    pub fn new(drain_began: Moment, now: Moment) -> Self {
        Self { drain_began, gone_at: now + ABSENT_AFTER }
    }

    /// `working` is the agent's word on the pod, which counts only where no hook speaks for the container.
    pub fn observe(&mut self, state: Option<&HookState>, lives: bool, working: bool, now: Moment) -> PeerState {
        if lives {
            self.gone_at = now + GONE_AFTER;
            return if state.is_some_and(|state| state.clear) { PeerState::Clear } else { PeerState::Draining };
        }
        let of_this_drain = |state: &HookState| {
            state.released_at.is_some_and(|at| state.deleted || at.0 + START_SPREAD >= self.drain_began)
        };
        if state.is_some_and(of_this_drain) {
            PeerState::Released
        } else if now >= self.gone_at && !working {
            PeerState::Down
        } else {
            PeerState::Awaited
        }
    }
}

impl PeerState {
    /// Measured containers agree among themselves, and the others leave after them.
    pub fn lets_go(self, asker_is_measured: bool) -> bool {
        matches!(self, Self::Released | Self::Down) || (self == Self::Clear && asker_is_measured)
    }
}

#[cfg(test)]
mod tests {
    use super::PeerState::{Awaited, Clear, Down, Draining, Released};
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment::from_millis(millis)
    }

    fn peer() -> Peer {
        Peer::new(at(100_000), at(100_000))
    }

    #[test]
    fn a_hook_that_never_shows_is_awaited_for_five_seconds_or_while_the_pod_works() {
        assert_eq!(peer().observe(None, false, false, at(104_999)), Awaited);
        assert_eq!(peer().observe(None, false, false, at(105_000)), Down);
        assert_eq!(peer().observe(None, false, true, at(900_000)), Awaited);
    }

    #[test]
    fn a_hook_that_died_is_awaited_for_a_second() {
        let (mut peer, state) = (peer(), HookState::default());
        assert_eq!(peer.observe(Some(&state), true, false, at(200_000)), Draining);
        assert_eq!(peer.observe(Some(&state), false, false, at(200_999)), Awaited);
        assert_eq!(peer.observe(Some(&state), false, false, at(201_000)), Down);
    }

    #[test]
    fn only_a_release_of_this_drain_counts() {
        for (released_at, deleted, expected) in
            [(99_000, false, Released), (50_000, false, Awaited), (50_000, true, Released)]
        {
            let state =
                HookState { released_at: Some(released_at.into()), clear: true, deleted, ..HookState::default() };
            assert_eq!(peer().observe(Some(&state), false, true, at(100_000)), expected, "{released_at}");
        }
    }

    #[test]
    fn a_proxy_leaves_after_the_measured_hooks_and_not_with_them() {
        let clear = HookState { clear: true, ..HookState::default() };
        assert_eq!(peer().observe(Some(&clear), true, false, at(100_000)), Clear);
        assert!(Clear.lets_go(true) && !Clear.lets_go(false));
    }
}
