//! The `connections` source: a pod's inbound TCP connections, from the socket tables of its network namespace.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use idlefirst_core::work::Reading;
use procfs_core::net::{RouteEntries, TcpNetEntries, TcpState};
use procfs_core::{ExplicitSystemInfo, FromBufRead, FromBufReadSI};

use crate::kernel_file::has_vanished;
use crate::probe::{Probe, Read, Target, TargetError};

const BUSY_TABLE_LIFE: Duration = Duration::from_secs(5);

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

/// The peers of the established connections to `ports` in the network namespace of `pid`, accepted or not.
///
/// The kernel walks the whole node's sockets to answer, so callers run this off their main thread.
pub fn peers(proc_root: &Path, pid: u32, ports: &[u16]) -> Result<Vec<SocketAddr>, ConnectionsError> {
    let table = |name: &str| fs::read(proc_root.join(format!("{pid}/net/{name}")));
    // tcp6 is absent without IPv6. It is read first, so that a process that ends in between is not taken for that.
    let tcp6 = match table("tcp6") {
        Err(error) if has_vanished(&error) => None,
        read => Some(read?),
    };
    let (mut peers, mut listening) = (Vec::new(), false);
    for table in std::iter::once(table("tcp")?).chain(tcp6) {
        // Even a table with no socket has its heading.
        let sockets =
            if table.is_empty() { None } else { TcpNetEntries::from_buf_read(table.as_slice(), &THIS_MACHINE).ok() };
        let TcpNetEntries(sockets) = sockets.ok_or(ConnectionsError::Garbled)?;
        for socket in sockets.iter().filter(|socket| ports.contains(&socket.local_address.port())) {
            listening |= socket.state == TcpState::Listen;
            peers.extend((socket.state == TcpState::Established).then_some(socket.remote_address));
        }
    }
    if !peers.is_empty() || listening { Ok(peers) } else { Err(ConnectionsError::NotListening) }
}

/// Of one network namespace, for IPv4 and IPv6 together. They cost a hundredth of its socket table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TcpCounters {
    accepted: u64,
    established: u64,
    pub segments: u64,
}

/// The file of those counters. Opening it costs as much as reading it, so it stays open.
#[derive(Debug)]
pub(crate) struct CounterFile(fs::File);

impl CounterFile {
    pub fn open(proc_root: &Path, pid: u32) -> Option<Self> {
        fs::File::open(proc_root.join(format!("{pid}/net/snmp"))).ok().map(Self)
    }

    /// procfs builds maps of every counter, which would be most of the source's cost in `make bench`.
    pub fn read(&self) -> Option<TcpCounters> {
        let mut page = [0; 4096];
        let length = self.0.read_at(&mut page, 0).ok()?;
        let mut lines = str::from_utf8(&page[..length]).ok()?.lines().filter(|line| line.starts_with("Tcp:"));
        let (names, values) = (lines.next()?, lines.next()?);
        let get = |name| names.split(' ').zip(values.split(' ')).find(|(own, _)| *own == name)?.1.parse::<u64>().ok();
        Some(TcpCounters {
            accepted: get("PassiveOpens")?,
            established: get("CurrEstab")?,
            segments: get("InSegs")? + get("OutSegs")?,
        })
    }
}

/// Counts for one server over time.
#[derive(Debug)]
pub struct ConnectionsProbe {
    ports: Vec<u16>,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    gateways: Option<Vec<IpAddr>>,
    counters: Option<CounterFile>,
    /// The last reading of the table. Once there is one the ports are known to be right, so when the server closes them
    /// to stop its intake, no connection means no work.
    table: Option<(Instant, Option<TcpCounters>)>,
    /// Each with when it was first seen.
    peers: BTreeMap<SocketAddr, Instant>,
}

impl Probe for ConnectionsProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.count(&target).unwrap_or_else(Reading::failed).into()))
    }
}

impl ConnectionsProbe {
    /// None with no ports.
    pub fn new(ports: &[u16]) -> Option<Self> {
        (!ports.is_empty()).then(|| Self { ports: ports.to_vec(), known: Mutex::default() })
    }

    fn count(&self, target: &Target) -> Result<Reading, TargetError> {
        let known = &mut *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        // With no client, and none accepted since, the pod's processes need not even be listed.
        if let Some(((_, Some(then)), file)) = known.table.zip(known.counters.as_ref())
            && known.peers.is_empty()
            && file.read().is_some_and(|now| now.accepted == then.accepted)
        {
            return Ok(Reading::Count(0.0));
        }
        let mut counts = target.network_pids()?.into_iter().map(|pid| self.count_by(pid, known, target));
        let counted = counts.find(|count| *count != Err(ConnectionsError::ProcessGone));
        Ok(counted.ok_or(TargetError::NoProcess)?.map(|count| count as f64).into())
    }

    fn count_by(&self, pid: u32, known: &mut Known, target: &Target) -> Result<usize, ConnectionsError> {
        let sources = target.probe_sources(known.gateways.get_or_insert_with(|| gateways(&target.proc_root, pid)));
        let clients = |peers: &BTreeMap<SocketAddr, Instant>| {
            sources.clients(peers.iter().map(|(peer, since)| (peer.ip(), since.elapsed())))
        };
        known.counters = known.counters.take().or_else(|| CounterFile::open(&target.proc_root, pid));
        let counters = known.counters.as_ref().and_then(CounterFile::read);
        match (known.table, counters) {
            (Some((at, _)), Some(now)) if now.established == 0 => {
                known.table = Some((at, counters));
                known.peers = BTreeMap::new();
            }
            // A connection that its client has closed still counts as established, so only the segments tell of that.
            (Some((_, Some(then))), Some(now)) if then == now => {}
            // Under load the table changes all the time, and it is enough to know that clients are left.
            (Some((at, Some(then))), Some(now))
                if at.elapsed() < BUSY_TABLE_LIFE
                    && !target.is_drain
                    && clients(&known.peers) > 0
                    && now.established + known.peers.len() as u64 > then.established => {}
            _ => {
                let peers = match peers(&target.proc_root, pid, &self.ports) {
                    Err(ConnectionsError::NotListening) if known.table.is_some() => Vec::new(),
                    peers => peers?,
                };
                let now = Instant::now();
                known.peers =
                    peers.into_iter().map(|peer| (peer, known.peers.get(&peer).copied().unwrap_or(now))).collect();
                known.table = Some((now, counters));
            }
        }
        Ok(clients(&known.peers))
    }
}

/// The gateways of the pod that `pid` is in. With most network plugins the kubelet's probes come from one of them.
pub fn gateways(proc_root: &Path, pid: u32) -> Vec<IpAddr> {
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
