//! Waiting for conditions. Deadlines are generous, since a test asserts no speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

pub(crate) const PATIENCE: Duration = Duration::from_secs(240);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// What a check returns: a `bool`, an `Option`, or a `Result` whose error explains a timeout.
pub trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: std::fmt::Debug> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!(": {error:?}"))
    }
}

/// Polls until the check passes, and returns what it found.
#[track_caller]
pub fn eventually<O: Outcome>(what: &str, check: impl FnMut() -> O) -> O::Value {
    eventually_within(PATIENCE, what, check)
}

#[track_caller]
pub fn eventually_within<O: Outcome>(limit: Duration, what: &str, mut check: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match check().into_result() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}{last}"),
        }
        sleep((start.elapsed() / 4).clamp(millis(50), millis(750)));
    }
}

/// Fails as soon as the check does, and checks once more at the end.
#[track_caller]
pub fn holds_for<O: Outcome>(length: Duration, what: &str, mut check: impl FnMut() -> O) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        if let Err(last) = check().into_result() {
            panic!("after {elapsed:.1?} it no longer held that {what}{last}");
        }
        if elapsed >= length {
            return;
        }
        sleep(millis(500));
    }
}
