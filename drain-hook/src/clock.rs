//! The time of day, read once: a later step of the node's clock moves no deadline.

use std::time::{Instant, SystemTime};

use idlefirst_core::objects::time::Moment;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Moment,
    at_origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: wall_time(), at_origin: Instant::now() }
    }

    pub fn now(self) -> Moment {
        self.origin + self.at_origin.elapsed()
    }
}

pub fn wall_time() -> Moment {
    SystemTime::now().into()
}
