//! The list of sources.

use std::sync::Arc;

use idlefirst_core::policy::{Policy, Source};

use crate::connections::ConnectionsProbe;
use crate::gauge::GaugeProbe;
use crate::probe::Probe;
use crate::process::ProcessProbe;

/// None if the policy does not use the source, or if the source is not probed.
pub fn probe(source: Source, policy: &Policy) -> Option<Arc<dyn Probe>> {
    Some(match source {
        Source::Gauge => Arc::new(GaugeProbe(policy.gauge.clone()?)),
        Source::Process => Arc::new(ProcessProbe(policy.process.clone()?)),
        Source::Connections => Arc::new(ConnectionsProbe::new(&policy.connections)?),
        // CPU is read in one pass for a whole node, and holds are reported by the pod.
        Source::Cpu | Source::Holds | Source::Job | Source::Other => return None,
    })
}

/// A probe for each source of the policy that has one.
pub fn probes(policy: &Policy) -> Vec<(Source, Arc<dyn Probe>)> {
    policy.sources().filter_map(|source| Some((source, probe(source, policy)?))).collect()
}
