//! Keeps something from being done again too soon.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_secs(3600);
/// Bounds its memory, and the Events that a flood of requests can cause.
const MOST: usize = 4096;

#[derive(Default)]
pub struct Recent(Mutex<HashMap<u64, Instant>>);

impl Recent {
    /// True once an hour at most for each key.
    pub fn is_new(&self, key: impl Hash) -> bool {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = seen.hasher().hash_one(key);
        if seen.get(&key).is_some_and(|at| at.elapsed() < QUIET) {
            return false;
        }
        seen.retain(|_, at| at.elapsed() < QUIET);
        let has_room = seen.len() < MOST;
        if has_room {
            seen.insert(key, Instant::now());
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_new_once_and_a_flood_is_cut_off() {
        let recent = Recent::default();
        assert_eq!(["a", "b", "a"].map(|key| recent.is_new(key)), [true, true, false]);
        assert_eq!((0..MOST + 10).filter(|key| recent.is_new(key)).count(), MOST - 2);
    }
}
