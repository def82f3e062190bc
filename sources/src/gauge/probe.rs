//! Reads a pod's gauge: with its headers, and from whichever of its addresses answers.

use std::sync::Arc;

use idlefirst_core::objects::downward_api::expand;
use idlefirst_core::policy::gauge::Gauge;
use idlefirst_core::text::quoted;
use idlefirst_core::work::{Measurement, Reading};

use super::error::GaugeError;
use super::http::Fetch;
use super::keep_alive::KeepAlive;
use crate::probe::{Probe, Read, Target};

#[derive(Debug)]
pub(crate) struct GaugeProbe {
    gauge: Gauge,
    /// The headers, with each `$(NAME)` still in them. They are filled in at each read, so that no secret is kept here.
    headers: Vec<(String, String)>,
    keep_alive: KeepAlive,
}

impl GaugeProbe {
    pub fn new(gauge: Gauge, headers: Vec<(String, String)>) -> Self {
        Self { gauge, headers, keep_alive: KeepAlive::default() }
    }
}

impl Probe for GaugeProbe {
    /// Reads the gauge from the first of the pod's addresses that answers.
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Async(Box::pin(async move {
            let (mut first_refusal, mut headers, mut lacking) = (None, Vec::new(), None);
            for (name, value) in &self.headers {
                match expand(value, |variable| std::env::var(variable).ok()) {
                    Ok(value) => headers.push((name.as_str(), value)),
                    // A header whose variable is not set is left out, since the server may need no token. The variable
                    // is named only if the server then refuses.
                    Err(variable) => lacking = Some(variable),
                }
            }
            for address in &target.addresses {
                match self.keep_alive.read(&Fetch::new(*address, &self.gauge, &headers, target.timeout)).await {
                    Err(error @ GaugeError::Status(401 | 403)) if lacking.is_some() => {
                        let variable = quoted(&lacking.unwrap_or_default());
                        return Reading::failed(format!(
                            "{error}, and the container's environment has no variable {variable}"
                        ))
                        .into();
                    }
                    Err(error) if error.is_unreachable() => first_refusal = first_refusal.or(Some(error)),
                    answer => return Reading::from(answer).into(),
                }
            }
            let reading = first_refusal.map_or_else(|| Reading::failed("the pod has no address"), Reading::failed);
            Measurement { unreachable: first_refusal.is_some(), ..reading.into() }
        }))
    }

    fn allow_keep_alive(&self, is_allowed: bool) {
        self.keep_alive.allow(is_allowed);
    }
}
