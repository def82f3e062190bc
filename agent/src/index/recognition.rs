//! When to look for a well-known program in a pod, and what was found.

use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{Mode, Preset};
use std::time::Duration;

const LOOK_EVERY_AT_LEAST: Duration = Duration::from_millis(500);
const LOOK_EVERY_AT_MOST: Duration = Duration::from_secs(15);

/// What a container's processes show.
#[derive(Clone, Copy)]
pub struct Look {
    pub program: Option<&'static Preset>,
    pub finishes_on_term: bool,
    /// A hash of the command lines.
    pub commands: u64,
}

#[derive(Default)]
pub struct Recognition {
    pub program: Option<&'static Preset>,
    /// When the container was first looked at, and when it is next.
    first_look: Moment,
    next_look: Moment,
    seen: u64,
}

impl Recognition {
    pub fn resume(program: Option<&'static Preset>) -> Self {
        Self { program, ..Self::default() }
    }

    pub fn start(&mut self, now: Moment) {
        self.first_look = now;
        self.next_look = now;
    }

    /// Gives `Look::commands` of the last look, if another is due.
    ///
    /// An entrypoint may take minutes to start its worker, and may start a server first. So only a worker ends the search.
    pub fn take_look(&mut self, now: Moment) -> Option<u64> {
        if now < self.next_look || self.program.is_some_and(|program| program.mode == Mode::Job && !program.last_resort)
        {
            return None;
        }
        self.next_look = now + (now.since(self.first_look) / 4).clamp(LOOK_EVERY_AT_LEAST, LOOK_EVERY_AT_MOST);
        Some(self.seen)
    }

    /// True if another program has been found. One that has gone may only be restarting, so it is kept.
    pub fn note(&mut self, look: Look) -> bool {
        self.seen = look.commands;
        let is_new = look.program.is_some() && look.program != self.program;
        if is_new {
            self.program = look.program;
        }
        is_new
    }
}
