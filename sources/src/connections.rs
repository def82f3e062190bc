//! The `connections` source: a pod's inbound TCP connections, from the socket tables of its network namespace.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use idlefirst_core::work::Reading;
use procfs_core::net::{RouteEntries, TcpNetEntries, TcpState};
use procfs_core::{ExplicitSystemInfo, FromBufRead, FromBufReadSI};

use crate::kernel_file::has_vanished;
use crate::probe::{Probe, Read, Target, TargetError};

/// A socket table depends on the byte order alone.
const THIS_MACHINE: ExplicitSystemInfo = ExplicitSystemInfo {
    is_little_endian: cfg!(target_endian = "little"),
    boot_time_secs: 0,
    ticks_per_second: 0,
    page_size: 0,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionsError {
    /// Another process of the pod will do.
    #[error("the process whose sockets were being read has ended")]
    ProcessGone,
    /// The port is wrong, or the server has yet to start, or has stopped and has no connection left.
    #[error("nothing listens on the ports in `connections`")]
    NotListening,
    #[error("the socket table is garbled")]
    Garbled,
    #[error("the socket table cannot be read: {0}")]
    Unreadable(io::ErrorKind),
}

impl From<io::Error> for ConnectionsError {
    fn from(error: io::Error) -> Self {
        if has_vanished(&error) { Self::ProcessGone } else { Self::Unreadable(error.kind()) }
    }
}

/// Established connections to `ports` in the network namespace of `pid`, accepted or not, less those from `ignore`.
///
/// The kernel walks the whole node's sockets to answer, so callers run this off their main thread.
pub fn count(proc_root: &Path, pid: u32, ports: &[u16], ignore: &[IpAddr]) -> Result<u32, ConnectionsError> {
    let table = |name: &str| fs::read(proc_root.join(format!("{pid}/net/{name}")));
    // tcp6 is absent without IPv6. It is read first, so that a process that ends in between is not taken for that.
    let tcp6 = match table("tcp6") {
        Err(error) if has_vanished(&error) => None,
        read => Some(read?),
    };
    let (mut established, mut listening) = (0, false);
    for table in std::iter::once(table("tcp")?).chain(tcp6) {
        // Even a table with no socket has its heading.
        let sockets = TcpNetEntries::from_buf_read(table.as_slice(), &THIS_MACHINE).ok().filter(|_| !table.is_empty());
        let TcpNetEntries(sockets) = sockets.ok_or(ConnectionsError::Garbled)?;
        for socket in sockets.iter().filter(|socket| ports.contains(&socket.local_address.port())) {
            let is_ignored = ignore.iter().any(|ip| ip.to_canonical() == socket.remote_address.ip().to_canonical());
            listening |= socket.state == TcpState::Listen;
            established += u32::from(socket.state == TcpState::Established && !is_ignored);
        }
    }
    if established > 0 || listening { Ok(established) } else { Err(ConnectionsError::NotListening) }
}

/// Counts for one server over time. Once it has listened its ports are known to be right, so when it closes them to
/// stop its intake, no connection means no work.
#[derive(Debug)]
pub struct ConnectionsProbe {
    ports: Vec<u16>,
    has_listened: AtomicBool,
}

impl Probe for ConnectionsProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.count_in(&target).unwrap_or_else(Reading::failed).into()))
    }
}

impl ConnectionsProbe {
    /// None with no ports.
    pub fn new(ports: &[u16]) -> Option<Self> {
        (!ports.is_empty()).then(|| Self { ports: ports.to_vec(), has_listened: AtomicBool::new(false) })
    }

    fn count_in(&self, target: &Target) -> Result<Reading, TargetError> {
        let pids = target.network_pids()?;
        let mut counts = pids.into_iter().map(|pid| self.count(&target.proc_root, pid, &target.node_addresses));
        let count = counts.find(|count| *count != Err(ConnectionsError::ProcessGone)).ok_or(TargetError::NoProcess)?;
        Ok(count.map(f64::from).into())
    }

    /// As [`count`], leaving out the pod's gateways as well as `node`.
    pub fn count(&self, proc_root: &Path, pid: u32, node: &[IpAddr]) -> Result<u32, ConnectionsError> {
        match count(proc_root, pid, &self.ports, &[node, &node_addresses(proc_root, pid)].concat()) {
            Err(ConnectionsError::NotListening) if self.has_listened.load(Ordering::Relaxed) => Ok(0),
            counted => counted.inspect(|_| self.has_listened.store(true, Ordering::Relaxed)),
        }
    }
}

/// The gateways of the pod that `pid` is in. With most network plugins the kubelet's probes come from one of them.
pub fn node_addresses(proc_root: &Path, pid: u32) -> Vec<IpAddr> {
    let table = |name: &str| fs::read_to_string(proc_root.join(format!("{pid}/net/{name}"))).unwrap_or_default();
    let (v4, v6) = (RouteEntries::from_buf_read(table("route").as_bytes()), table("ipv6_route"));
    let v4 = v4.into_iter().flat_map(|routes| routes.0).map(|route| IpAddr::V4(route.gateway));
    // procfs has no reader for this table.
    let v6 = v6.lines().filter_map(|route| u128::from_str_radix(route.split_whitespace().nth(4)?, 16).ok());
    let mut gateways: Vec<IpAddr> = v4.chain(v6.map(|bits| Ipv6Addr::from_bits(bits).into())).collect();
    gateways.retain(|gateway| !gateway.is_unspecified());
    gateways.sort_unstable();
    gateways.dedup();
    gateways
}
