//! Which scale-downs have just been held.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Costs that were brought up to date this lately will do for another try of the same scale-down.
const FRESH_FOR: Duration = Duration::from_secs(3);

/// When each scale-down was last held, by the ReplicaSet's name and generation.
///
/// If the ReplicaSet's status changes during the wait, the write ends in a conflict and is tried again. Were that try held
/// too, a ReplicaSet whose status keeps changing would never shrink.
#[derive(Default)]
pub struct Held(Mutex<BTreeMap<String, Instant>>);

impl Held {
    pub(super) fn lately<T>(&self, act: impl FnOnce(&mut BTreeMap<String, Instant>) -> T) -> T {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|_, at| at.elapsed() < FRESH_FOR);
        act(&mut held)
    }
}
