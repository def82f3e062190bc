//! Counts a pod's inbound TCP connections, from the socket tables of its network namespace.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::kernel_file::has_vanished;

const ESTABLISHED: &str = "01";
const LISTENING: &str = "0A";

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
    let net = proc_root.join(format!("{pid}/net"));
    // tcp6 is absent without IPv6. It is opened first, so that a process that ends in between is not taken for that.
    let tcp6 = match File::open(net.join("tcp6")) {
        Err(error) if has_vanished(&error) => None,
        opened => Some(opened?),
    };
    let tcp = File::open(net.join("tcp"))?;

    let (mut established, mut listening) = (0, false);
    let mut line = String::new();
    for table in std::iter::once(tcp).chain(tcp6) {
        let mut table = BufReader::new(table);
        table.read_line(&mut line)?;
        if !line.contains("local_address") {
            return Err(ConnectionsError::Garbled);
        }
        line.clear();
        while table.read_line(&mut line)? > 0 {
            let (port, peer, state) = socket(&line).ok_or(ConnectionsError::Garbled)?;
            if ports.contains(&port) {
                listening |= state == LISTENING;
                established += u32::from(state == ESTABLISHED && !ignore.iter().any(|ip| ip.to_canonical() == peer));
            }
            line.clear();
        }
    }
    if established > 0 || listening { Ok(established) } else { Err(ConnectionsError::NotListening) }
}

/// Counts for one server over time. Once it has listened its ports are known to be right, so when it closes them to
/// stop its intake, no connection means no work.
#[derive(Debug, Default)]
pub struct Counter {
    has_listened: AtomicBool,
}

impl Counter {
    /// As [`count`], leaving out the pod's gateways as well as `node`.
    pub fn count(&self, proc_root: &Path, pid: u32, ports: &[u16], node: &[IpAddr]) -> Result<u32, ConnectionsError> {
        match count(proc_root, pid, ports, &[node, &node_addresses(proc_root, pid)].concat()) {
            Err(ConnectionsError::NotListening) if self.has_listened.load(Ordering::Relaxed) => Ok(0),
            counted => counted.inspect(|_| self.has_listened.store(true, Ordering::Relaxed)),
        }
    }
}

/// The gateways of the pod that `pid` is in. With most network plugins the kubelet's probes come from one of them.
pub fn node_addresses(proc_root: &Path, pid: u32) -> Vec<IpAddr> {
    let column = |table: &str, index: usize| {
        let text = fs::read_to_string(proc_root.join(format!("{pid}/net/{table}"))).unwrap_or_default();
        text.lines().filter_map(|line| line.split_whitespace().nth(index).map(str::to_owned)).collect::<Vec<_>>()
    };
    let v4 = column("route", 2).into_iter().filter_map(|hex| address(&hex));
    // Unlike the other tables, this one is in network order.
    let v6 = column("ipv6_route", 4).into_iter().filter_map(|hex| u128::from_str_radix(&hex, 16).ok());
    let mut gateways: Vec<IpAddr> = v4.chain(v6.map(|bits| Ipv6Addr::from_bits(bits).into())).collect();
    gateways.retain(|gateway| !gateway.is_unspecified());
    gateways.sort_unstable();
    gateways.dedup();
    gateways
}

/// The local port, peer and state in a row such as `2: 0100007F:1F90 0100007F:870A 01 …`.
fn socket(row: &str) -> Option<(u16, IpAddr, &str)> {
    let mut columns = row.split_ascii_whitespace().skip(1);
    let port = u16::from_str_radix(columns.next()?.split_once(':')?.1, 16).ok()?;
    let peer = address(columns.next()?.split_once(':')?.0)?;
    Some((port, peer, columns.next()?))
}

/// An address printed as 32-bit words in the machine's byte order.
fn address(hex: &str) -> Option<IpAddr> {
    let word = |index: usize| Some(u32::from_str_radix(hex.get(index * 8..index * 8 + 8)?, 16).ok()?.to_ne_bytes());
    match hex.len() {
        8 => Some(Ipv4Addr::from(word(0)?).into()),
        32 => {
            let octets: [u8; 16] = [word(0)?, word(1)?, word(2)?, word(3)?].as_flattened().try_into().ok()?;
            Some(Ipv6Addr::from(octets).to_canonical())
        }
        _ => None,
    }
}
