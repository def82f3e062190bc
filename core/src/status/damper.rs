//! Publishes a flapping pod's idle later and later, so that its writes die down.

use crate::objects::time::Moment;
use crate::work::State;
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_secs(5);
/// The longest delay. A pod that starts work again sooner than this after its last start is flapping.
const CALM: Duration = Duration::from_secs(120);
/// Karpenter needs a node to be unprotected for this long.
const USEFUL_REST: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Default)]
pub struct Damper {
    delay: Duration,
    last_rise: Option<Moment>,
    /// Grows only after rests that were too short for a node to go in.
    delay_if_protected: Duration,
    /// The live state, and since when.
    live: Option<(State, Moment)>,
}

fn doubled(delay: Duration, most: Duration) -> Duration {
    (delay * 2).clamp(FIRST_DELAY, most)
}

impl Damper {
    pub fn delay(&self, is_protected: bool) -> Duration {
        if is_protected { self.delay.min(self.delay_if_protected) } else { self.delay }
    }

    /// A state above the published one is being published.
    pub fn note_rise(&mut self, now: Moment) {
        let flaps = self.last_rise.replace(now).is_some_and(|last| now.since(last) < CALM);
        self.delay = if flaps { doubled(self.delay, CALM) } else { self.delay / 2 };
    }

    /// A long job or a long rest ends the damping.
    pub fn note_live(&mut self, state: State, since: Moment, now: Moment) {
        if let Some((_, began)) = self.live.replace((state, since)).filter(|(before, _)| *before < state) {
            let was_useful = since.since(began) >= USEFUL_REST;
            self.delay_if_protected =
                if was_useful { Duration::ZERO } else { doubled(self.delay_if_protected, USEFUL_REST) };
        }
        if now.since(since) > CALM {
            self.delay = Duration::ZERO;
        }
    }
}
