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
    /// The pod may have used CPU since the last look. No program starts without that.
    pub has_run: bool,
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
        let gap = (now.since(self.first_look) / 4).clamp(LOOK_EVERY_AT_LEAST, LOOK_EVERY_AT_MOST);
        // A young container is looked at anyway, in case a look has failed.
        if !std::mem::take(&mut self.has_run) && gap == LOOK_EVERY_AT_MOST {
            return None;
        }
        self.next_look = now + gap;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_container_is_looked_at_only_after_it_has_run() {
        let at = |seconds| Moment::default() + Duration::from_secs(seconds);
        let mut recognition = Recognition::default();
        recognition.start(at(0));
        let mut looks = |seconds: std::ops::Range<u64>, has_run| {
            let looks = |second: &u64| {
                recognition.has_run |= has_run;
                recognition.take_look(at(*second)).is_some()
            };
            seconds.filter(looks).collect::<Vec<_>>()
        };
        assert_eq!(looks(0..5, false), [0, 1, 2, 3, 4]);
        assert!(looks(5..600, false).iter().all(|second| *second < 60));
        assert_eq!(looks(600..605, true), [600]);
        assert_eq!(looks(605..700, false), [615]);
    }
}
