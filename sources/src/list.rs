//! The list of sources.

use std::sync::Arc;

use idlefirst_core::policy::{Policy, Source};

use crate::connections::ConnectionsProbe;
use crate::exchanges::{Direction, ExchangeProbe};
use crate::exec::ExecProbe;
use crate::gauge::GaugeProbe;
use crate::pool::PoolProbe;
use crate::probe::Probe;
use crate::process::ProcessProbe;

/// None if the policy does not use the source, or if the source is not probed.
pub fn probe(source: Source, policy: &Policy) -> Option<Arc<dyn Probe>> {
    Some(match source {
        Source::Gauge => Arc::new(GaugeProbe::new(policy.gauge.clone()?, policy.gauge_headers.clone())),
        Source::Process => Arc::new(ProcessProbe::new(policy.process.clone()?)),
        Source::Connections => Arc::new(ConnectionsProbe::new(&policy.connections)?),
        Source::Requests => Arc::new(ExchangeProbe::new(Direction::Inbound, policy.requests.clone()?)),
        Source::Calls => Arc::new(ExchangeProbe::new(Direction::Outbound, policy.calls.clone()?)),
        Source::Exec => Arc::new(ExecProbe(policy.exec.clone()?)),
        Source::Pool => Arc::new(PoolProbe::new(policy)?),
        // Only the node's reader can read these, and it has their code.
        Source::Logs | Source::Unfinished => return None,
        // CPU is read in one pass for a whole node, and holds are reported by the pod.
        Source::Cpu | Source::Holds | Source::BusyUntil | Source::Job | Source::Other => return None,
    })
}

/// A probe for each source of the policy that has one.
pub fn probes(policy: &Policy) -> Vec<(Source, Arc<dyn Probe>)> {
    policy.sources().filter_map(|source| Some((source, probe(source, policy)?))).collect()
}
