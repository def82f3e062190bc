//! The label that opts a pod in.

use super::{PolicyError, values};
use crate::invalid::Invalid;
use crate::objects::injection::JOB_DRAIN_TIMEOUT;
use crate::objects::keys;
use crate::text::quoted;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Job,
    Service,
}

impl Mode {
    pub(super) fn usual_drain_timeout(self) -> Duration {
        if self == Self::Job { JOB_DRAIN_TIMEOUT } else { Duration::from_secs(60) }
    }

    /// None for `off`.
    pub fn parse(label: &str) -> Result<Option<Self>, PolicyError> {
        match label.trim().to_lowercase().as_str() {
            "job" => Ok(Some(Self::Job)),
            "service" => Ok(Some(Self::Service)),
            other if other.is_empty() || values::is_off(other) => Ok(None),
            _ => {
                let problem = Invalid::new(format!("{} is not a mode", quoted(label)), "use job, service or off");
                Err(PolicyError { key: keys::MODE.into(), problem })
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Service => "service",
        }
    }
}
