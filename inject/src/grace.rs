//! The fields that hold a grace period.

use std::time::Duration;

pub const GRACE: &str = "terminationGracePeriodSeconds";
/// The probes whose failure stops a container.
pub const PROBES: [&str; 2] = ["livenessProbe", "startupProbe"];

pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_millis().div_ceil(1000) as u64
}
