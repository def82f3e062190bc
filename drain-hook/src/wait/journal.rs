//! This container's record: in the shared volume where that works, and in memory whatever happens.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::time::Duration;

use idlefirst_core::drain::record::{Arrival, Record};
use idlefirst_core::injection::HookSpec;
use idlefirst_core::time::Moment;
use idlefirst_sources::holds::Records;

use crate::container;

const TURN_RETRY: Duration = Duration::from_millis(50);

pub struct Journal {
    records: Records,
    container: String,
    latest: RefCell<Record>,
    /// The last change is in memory alone.
    unsaved: Cell<bool>,
    /// An earlier hook of this container life had let go.
    pub released_before: bool,
    _alive: Option<File>,
}

impl Journal {
    pub fn open(records: Records, spec: &HookSpec, life: u64, now: Moment) -> Self {
        let arrival = Arrival {
            now,
            life,
            hook_ticks: container::this_process().map_or(u64::MAX, |hook| hook.start_ticks),
            own_grace: spec.own_grace,
            another_copy_lives: records.hook_lives(&spec.container),
        };
        let mut latest = Record::resume(None, arrival);
        let saved = records.update(&spec.container, |stored| {
            latest = Record::resume(stored, arrival);
            latest.clone()
        });
        Self {
            // After the record, so that nobody takes an earlier drain's for a living hook's.
            _alive: records.announce(&spec.container).ok(),
            records,
            container: spec.container.clone(),
            released_before: latest.outcome.is_some(),
            latest: RefCell::new(latest),
            unsaved: Cell::new(saved.is_err()),
        }
    }

    pub fn get(&self) -> Record {
        self.latest.borrow().clone()
    }

    /// Writes only if `change` changes something, or an earlier write failed.
    pub fn change(&self, change: impl Fn(&mut Record)) {
        let mut changed = self.get();
        change(&mut changed);
        if (self.latest.replace(changed.clone()) != changed || self.unsaved.get()) && self.save(change).is_err() {
            self.unsaved.set(true);
        }
    }

    /// Takes in what another copy of the hook has done.
    pub fn refresh(&self) {
        if let Some(stored) = self.records.read(&self.container).filter(|_| !self.unsaved.get()) {
            self.latest.replace(stored);
        }
    }

    pub fn is_saved(&self) -> bool {
        !self.unsaved.get()
    }

    /// Waits until no other copy of the hook is in the middle of a step that must happen once.
    pub async fn take_turn(&self) -> Option<File> {
        loop {
            match self.records.try_turn(&self.container) {
                Ok(None) => tokio::time::sleep(TURN_RETRY).await,
                turn => {
                    self.refresh();
                    return turn.ok().flatten();
                }
            }
        }
    }

    fn save(&self, change: impl Fn(&mut Record)) -> io::Result<()> {
        self.records.update(&self.container, |stored| {
            if let Some(mut stored) = stored.filter(|_| !self.unsaved.get()) {
                change(&mut stored);
                self.latest.replace(stored);
            }
            self.get()
        })?;
        self.unsaved.set(false);
        Ok(())
    }
}
