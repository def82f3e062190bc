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
    /// Whether the template belongs to a Job or a CronJob. A pod does not need this, since its owner reference tells.
    pub batch: bool,
    /// The namespace's label and settings, which are defaults for its pods.
    pub namespace: Option<&'a Defaults>,
    /// The `spec.limits` items of the namespace's LimitRanges.
    pub limit_ranges: &'a [Value],
    /// Whether to keep the containers and volumes of an earlier injection, with their image and any changes that others
    /// have made to them.
    pub keep_parts: bool,
}

impl<'a> Options<'a> {
    /// Gives the options that match the chart's default values.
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

    /// The longest drain that the chart and the namespace allow.
    pub(crate) fn cap(&self) -> Duration {
        Limits { drain: self.max_drain_timeout, protection: Duration::ZERO }.within(self.namespace).drain
    }
}
