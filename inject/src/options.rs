//! What injection takes besides the pod.

use std::time::Duration;

use idlefirst_core::drain::deadline::drain_timeout;
use idlefirst_core::objects::limits::Limits;
use idlefirst_core::objects::namespace::Defaults;
use idlefirst_core::policy::Policy;
use serde_json::Value;

#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    pub image: &'a str,
    pub pull_secrets: &'a [String],
    pub max_drain_timeout: Duration,
    /// The template is a Job's or a CronJob's. A pod says so itself, by its owner.
    pub batch: bool,
    /// The namespace's label and settings, which are defaults for its pods.
    pub namespace: Option<&'a Defaults>,
    /// The `spec.limits` items of the namespace's LimitRanges.
    pub limit_ranges: &'a [Value],
    /// Keep the containers and volumes of an earlier injection as they are, with their image and whatever others
    /// have done to them.
    pub keep_parts: bool,
}

impl<'a> Options<'a> {
    /// As with the chart's default values.
    pub fn new(image: &'a str) -> Self {
        Self {
            image,
            pull_secrets: &[],
            max_drain_timeout: Duration::from_secs(24 * 3600),
            batch: false,
            namespace: None,
            limit_ranges: &[],
            keep_parts: false,
        }
    }

    /// What injection adds to the grace period of a pod with this policy.
    pub fn drain_timeout(&self, policy: &Policy) -> Duration {
        drain_timeout(Some(policy), None, Some(self.cap()))
    }

    pub(crate) fn cap(&self) -> Duration {
        Limits { drain: self.max_drain_timeout, protection: Duration::ZERO }.within(self.namespace).drain
    }
}
