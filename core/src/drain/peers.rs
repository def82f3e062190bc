//! A pod's hooks leave together, so that a proxy outlives the work.

use super::hook_state::HookState;
use super::machine::ALLOWANCE;
use crate::objects::time::Moment;
use crate::protocol::wire::Outcome;
use std::time::Duration;

/// How long to wait for a kubelet or an agent that may be restarting. A node whose kubelet is down for this long is no
/// longer ready.
pub const RESTART_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    /// Its hook waits for work, or may be about to start.
    Draining,
    /// Its hook waits only for other hooks.
    Clear,
    /// Its hook has left a worker to finish its jobs. Only the agent can see when they are over.
    Finishing,
    Released,
    /// Its container has ended, or never ran.
    Down,
}

/// The hook of another measured container.
#[derive(Clone, Debug)]
pub struct Peer {
    drain_began: Moment,
    seen_at: Moment,
}

impl Peer {
    pub fn new(drain_began: Moment, now: Moment) -> Self {
        Self { drain_began, seen_at: now }
    }

    pub fn observe(&mut self, state: Option<&HookState>, lives: bool, now: Moment) -> PeerState {
        // A hook that has released its container may stay on, to send a signal.
        if lives && state.is_none_or(|state| state.released_at.is_none()) {
            self.seen_at = now;
            return if state.is_some_and(|state| state.clear) { PeerState::Clear } else { PeerState::Draining };
        }
        // A pod's hooks start some seconds apart on a busy node, so one may have left before this one began.
        let of_this_drain = |state: &&HookState| {
            state.released_at.is_some_and(|at| state.deleted || at.0 + ALLOWANCE >= self.drain_began)
        };
        match state.filter(of_this_drain) {
            Some(state) if state.outcome == Some(Outcome::Signalled) => PeerState::Finishing,
            Some(_) => PeerState::Released,
            None if now.since(self.seen_at) < ALLOWANCE => PeerState::Draining,
            None => PeerState::Down,
        }
    }
}

impl PeerState {
    /// Measured containers agree among themselves, and the others leave after them.
    pub fn holds_back(self, asker_is_measured: bool) -> bool {
        self == Self::Draining || (self == Self::Clear && !asker_is_measured)
    }
}

#[cfg(test)]
mod tests {
    use super::PeerState::{Clear, Down, Draining, Finishing, Released};
    use super::*;
    use crate::testing::at;

    fn peer() -> Peer {
        Peer::new(at(100), at(100))
    }

    #[test]
    fn a_hook_that_never_shows_or_has_died_is_awaited_briefly() {
        assert_eq!([102, 103].map(|second| peer().observe(None, false, at(second))), [Draining, Down]);
        let (mut peer, state) = (peer(), HookState::default());
        let seen = [(true, 200), (false, 202), (false, 203)];
        assert_eq!(
            seen.map(|(lives, second)| peer.observe(Some(&state), lives, at(second))),
            [Draining, Draining, Down]
        );
    }

    #[test]
    fn only_a_release_of_this_drain_counts() {
        for (second, deleted, outcome, expected) in [
            (99, false, Outcome::Idle, Released),
            (50, false, Outcome::Idle, Draining),
            (50, true, Outcome::Idle, Released),
            (99, true, Outcome::Signalled, Finishing),
        ] {
            let released_at = Some(at(second).millis().into());
            let state = HookState { released_at, outcome: Some(outcome), deleted, ..HookState::default() };
            assert_eq!(peer().observe(Some(&state), false, at(100)), expected, "{second}");
        }
    }

    #[test]
    fn a_proxy_leaves_after_the_measured_hooks_and_not_with_them() {
        let clear = HookState { clear: true, ..HookState::default() };
        assert_eq!(peer().observe(Some(&clear), true, at(100)), Clear);
        assert!(!Clear.holds_back(true) && Clear.holds_back(false));
    }
}
