//! When to look for a well-known program in a pod, and what was found.

use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Preset;
use std::time::Duration;

const LOOK_EVERY_AT_LEAST: Duration = Duration::from_millis(500);
const LOOK_EVERY_AT_MOST: Duration = Duration::from_secs(300);

/// What a container's processes show.
#[derive(Clone, Copy)]
pub struct Look {
    pub program: Option<&'static Preset>,
    pub may_start_more: bool,
    pub finishes_on_term: bool,
}

#[derive(Default)]
pub struct Recognition {
    pub program: Option<&'static Preset>,
    /// When the container was first looked at, and when it is next. None once there is nothing to look for.
    looks: Option<(Moment, Moment)>,
}

impl Recognition {
    pub fn resume(program: Option<&'static Preset>) -> Self {
        Self { program, looks: None }
    }

    /// A container that restarts runs the same program, so only one with none is looked at afresh.
    pub fn start(&mut self, now: Moment) {
        self.looks = self.program.is_none().then_some((now, now));
    }

    /// An entrypoint may take minutes to start the program, so the gaps grow.
    pub fn take_look(&mut self, now: Moment) -> bool {
        let Some((since, next)) = self.looks.as_mut().filter(|(_, next)| *next <= now) else { return false };
        *next = now + (now.since(*since) / 4).clamp(LOOK_EVERY_AT_LEAST, LOOK_EVERY_AT_MOST);
        true
    }

    pub fn note(&mut self, program: Option<&'static Preset>, may_start_more: bool, now: Moment) {
        self.program = program;
        // A program that starts no other is what it will be, once it has had the time to set its title.
        self.looks
            .take_if(|(since, _)| program.is_some() || (!may_start_more && now.since(*since) > Duration::from_secs(5)));
    }
}
