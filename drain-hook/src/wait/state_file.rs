//! This container's state: in the shared volume where that works, and in memory whatever happens.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::time::Duration;

use idlefirst_core::drain::hook_state::{HookStart, HookState};
use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::time::Moment;
use idlefirst_sources::holds::HookStates;

use crate::container;

const TURN_RETRY: Duration = Duration::from_millis(50);

pub struct StateFile {
    states: HookStates,
    container: String,
    latest: RefCell<HookState>,
    /// The last change is in memory alone.
    unsaved: Cell<bool>,
    /// An earlier hook of this container life had stopped waiting.
    pub released_before: bool,
    _alive: Option<File>,
}

impl StateFile {
    pub fn open(states: HookStates, spec: &HookSpec, life: u64, now: Moment) -> Self {
        let hook = HookStart {
            now,
            life,
            hook_ticks: container::this_process().map_or(u64::MAX, |hook| hook.start_ticks),
            own_grace: spec.own_grace,
            another_copy_lives: states.hook_lives(&spec.container),
        };
        let mut latest = HookState::resume(None, hook);
        let saved = states.update(&spec.container, |stored| {
            latest = HookState::resume(stored, hook);
            latest.clone()
        });
        Self {
            // After the state, so that nobody takes an earlier drain's for a living hook's.
            _alive: states.announce(&spec.container).ok(),
            states,
            container: spec.container.clone(),
            released_before: latest.outcome.is_some(),
            latest: RefCell::new(latest),
            unsaved: Cell::new(saved.is_err()),
        }
    }

    pub fn get(&self) -> HookState {
        self.latest.borrow().clone()
    }

    /// Writes only if `change` changes something, or an earlier write failed.
    pub fn change(&self, change: impl Fn(&mut HookState)) {
        let mut changed = self.get();
        change(&mut changed);
        if (self.latest.replace(changed.clone()) != changed || self.unsaved.get()) && self.save(change).is_err() {
            self.unsaved.set(true);
        }
    }

    /// Takes in what another copy of the hook has done.
    pub fn refresh(&self) {
        if let Some(stored) = self.states.read(&self.container)
            && !self.unsaved.get()
        {
            self.latest.replace(stored);
        }
    }

    pub fn is_saved(&self) -> bool {
        !self.unsaved.get()
    }

    /// Waits until no other copy of the hook is in the middle of a step that must happen once.
    pub async fn take_turn(&self) -> Option<File> {
        loop {
            match self.states.try_turn(&self.container) {
                Ok(None) => tokio::time::sleep(TURN_RETRY).await,
                turn => {
                    self.refresh();
                    return turn.ok().flatten();
                }
            }
        }
    }

    fn save(&self, change: impl Fn(&mut HookState)) -> io::Result<()> {
        self.states.update(&self.container, |stored| {
            if let Some(mut stored) = stored
                && !self.unsaved.get()
            {
                change(&mut stored);
                self.latest.replace(stored);
            }
            self.get()
        })?;
        self.unsaved.set(false);
        Ok(())
    }
}
