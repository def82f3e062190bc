//! Publishes a flapping pod's idle later and later, so that its writes die down.

use crate::objects::time::Moment;
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_secs(5);
/// The longest delay. A pod that starts work again sooner than this after its last start is flapping.
const CALM: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Damper {
    delay: Duration,
    last_rise: Option<Moment>,
}

impl Damper {
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// A state above the published one is being published.
    pub fn note_rise(&mut self, now: Moment) {
        let flaps = self.last_rise.replace(now).is_some_and(|last| now.since(last) < CALM);
        self.delay = if flaps { (self.delay * 2).clamp(FIRST_DELAY, CALM) } else { self.delay / 2 };
    }

    /// A long job or a long rest ends the damping.
    pub fn note_steady_for(&mut self, time: Duration) {
        if time > CALM {
            self.delay = Duration::ZERO;
        }
    }
}
