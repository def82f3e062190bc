//! Tells clients from the kubelet's probes. Some networks give both the same address, so that alone is not enough.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

/// Istio's ambient mode sends all of the node's traffic from here.
const AMBIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 7, 127));
/// A pod has a liveness and a readiness probe at once, at most.
const PROBES_AT_ONCE: usize = 2;
const PROBE_LASTS: Duration = Duration::from_secs(2);
/// Linkerd's proxy carries probes, and keeps their connection for 3 s.
const CARRIED_PROBE_LASTS: Duration = Duration::from_secs(5);

/// Where probes may come from.
#[derive(Clone, Debug, Default)]
pub struct ProbeSources {
    /// The node's addresses, and the pod's gateways.
    pub node: Vec<IpAddr>,
    /// The pod's own, if a mesh's proxy runs in it.
    pub proxy: Vec<IpAddr>,
}

impl ProbeSources {
    /// Counts those connections, each with its peer and its age, that probes cannot explain.
    pub fn clients(&self, connections: impl IntoIterator<Item = (IpAddr, Duration)>) -> usize {
        let (mut sure, mut unsure) = (0, 0);
        for (peer, age) in connections {
            let is_among = |addresses: &[IpAddr]| addresses.iter().any(|own| own.to_canonical() == peer.to_canonical());
            let may_be_probe = ((is_among(&self.node) || is_among(&[AMBIENT])) && age < PROBE_LASTS)
                || (is_among(&self.proxy) && age < CARRIED_PROBE_LASTS);
            *(if may_be_probe { &mut unsure } else { &mut sure }) += 1;
        }
        if unsure > PROBES_AT_ONCE { sure + unsure } else { sure }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_from_where_probes_come_counts_once_it_is_too_old_or_one_too_many() {
        let sources = ProbeSources { node: vec![[10, 0, 0, 1].into()], proxy: vec![[10, 0, 0, 9].into()] };
        for (connections, clients) in [
            (&[("10.0.1.5", 0)][..], 1),
            (&[("::ffff:10.0.0.1", 1), ("169.254.7.127", 0)], 0),
            (&[("10.0.0.1", 2)], 1),
            (&[("10.0.0.1", 0); 3], 3),
            (&[("10.0.0.9", 4)], 0),
            (&[("10.0.0.9", 5)], 1),
        ] {
            let parsed = connections.iter().map(|(peer, age)| (peer.parse().unwrap(), Duration::from_secs(*age)));
            assert_eq!(sources.clients(parsed), clients, "{connections:?}");
        }
    }
}
