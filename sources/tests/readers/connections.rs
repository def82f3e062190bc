//! Counting connections.

use std::net::{IpAddr, TcpListener, TcpStream};
use std::path::Path;

use idlefirst_sources::connections::{ConnectionsError, gateways, peers};

use crate::fixtures::{Tree, sample};

fn addresses(texts: &[&str]) -> Vec<IpAddr> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn count(proc_root: &Path, pid: u32, ports: &[u16]) -> Result<usize, ConnectionsError> {
    peers(proc_root, pid, ports).map(|peers| peers.len())
}

#[test]
#[cfg(target_endian = "little")]
fn the_sample_tables_give_their_counts() {
    let proc = Tree::new();
    proc.write("7/net/tcp", sample("proc-net-tcp.txt")).write("7/net/tcp6", sample("proc-net-tcp6.txt"));
    for (ports, answer) in [
        (&[8080][..], Ok(3)),
        (&[8443], Ok(3)),
        (&[8080, 8443], Ok(6)),
        (&[6379], Ok(1)),
        (&[9090], Ok(0)),
        (&[9999], Err(ConnectionsError::NotListening)),
        (&[9090, 9999], Ok(0)),
    ] {
        assert_eq!(count(proc.root(), 7, ports), answer, "{ports:?}");
    }
}

#[test]
fn only_the_ipv6_table_may_be_missing() {
    let proc = Tree::new();
    assert_eq!(count(proc.root(), 7, &[8080]), Err(ConnectionsError::ProcessGone));
    proc.write("7/net/tcp", sample("proc-net-tcp.txt"));
    assert_eq!(count(proc.root(), 7, &[8080]), Ok(3));
    for garbage in ["", "sl local_address\n0: 0100007F:1F90\n"] {
        proc.write("7/net/tcp6", garbage);
        assert_eq!(count(proc.root(), 7, &[8080]), Err(ConnectionsError::Garbled));
    }
}

#[test]
fn real_connections_count_even_after_the_listener_has_closed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let counted = || count(Path::new("/proc"), std::process::id(), &[address.port()]);
    assert_eq!(counted(), Ok(0));
    let _client = TcpStream::connect(address).unwrap();
    let _accepted = listener.accept().unwrap();
    drop(listener);
    assert_eq!(counted(), Ok(1));
}

#[test]
#[cfg(target_endian = "little")]
fn the_nodes_addresses_are_the_pods_gateways() {
    let proc = Tree::new();
    assert_eq!(gateways(proc.root(), 7), addresses(&[]));
    let any = "0".repeat(32);
    let route = |to, by| format!("eth0\t{to}\t{by}\t0003\t0\t0\t0\t00000000\t0\t0\t0\n");
    let routes = [route("00000000", "0101F40A"), route("0000F40A", "0101F40A"), route("0001F40A", "00000000")].concat();
    let routes = format!("Iface\tDestination\tGateway \tFlags\n{routes}");
    let routes6 = format!("{any} 00 {any} 00 fd000000000000000000000000000001 0 eth0\n{any} 00 {any} 00 {any} 0 lo\n");
    proc.write("7/net/route", routes).write("7/net/ipv6_route", routes6);
    assert_eq!(gateways(proc.root(), 7), addresses(&["10.244.1.1", "fd00::1"]));
}
