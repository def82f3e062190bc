//! Builders that this crate's tests share.

use crate::objects::keys;
use crate::objects::pod::{Pod, Strings};
use crate::objects::time::Moment;
use crate::policy::Policy;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9477), failure_persistence: None, ..Config::default() }
}

/// So many seconds into a test.
pub fn at(seconds: u64) -> Moment {
    Moment::from_millis((1_800_000_000 + seconds) * 1000)
}

pub fn strings(pairs: &[(&str, &str)]) -> Strings {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// A pod with one container, `app`. Settings go without their prefix.
pub fn pod(mode: &str, settings: &[(&str, &str)]) -> Pod {
    let annotations: Strings =
        settings.iter().map(|(name, value)| (format!("{}{name}", keys::SETTING_PREFIX), value.to_string())).collect();
    serde_json::from_value(json!({
        "metadata": {"labels": {keys::MODE: mode}, "annotations": annotations},
        "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": 2}}}]},
    }))
    .unwrap()
}

pub fn policy(mode: &str, settings: &[(&str, &str)]) -> Policy {
    Policy::of(&pod(mode, settings)).unwrap()
}
