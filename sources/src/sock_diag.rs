//! Asks the kernel for the TCP sockets of a network namespace, with their counters.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use idlefirst_core::work::exchange::Flow;
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage, TCP_CLOSE_WAIT, TCP_LISTEN, TCP_SYN_SENT,
};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

/// Following more would take over the share of one pod.
const MOST_SOCKETS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Listening,
    Connecting,
    Open,
    /// The other end has finished sending, or has gone.
    HalfClosed,
}

#[derive(Clone, Copy, Debug)]
pub struct Socket {
    /// Never given to another socket.
    pub cookie: u64,
    pub state: State,
    pub local_port: u16,
    pub peer: SocketAddr,
    pub sent: Flow,
    pub received: Flow,
    pub unacknowledged: u32,
}

/// The way to ask about the caller's network namespace.
pub fn open() -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?)
}

pub fn sockets(link: &OwnedFd) -> io::Result<Vec<Socket>> {
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
    for family in [AF_INET, AF_INET6] {
        send(link, &request(family), SendFlags::empty())?;
        loop {
            let (length, _) = recv(link, &mut buffer[..], RecvFlags::empty())?;
            match parse(&buffer[..length], &mut found) {
                Some(Dump::More) if found.len() > MOST_SOCKETS => {
                    return Err(io::Error::other(format!("there are over {MOST_SOCKETS}")));
                }
                Some(Dump::More) => {}
                Some(Dump::Done) => break,
                // A kernel may have no IPv6.
                None if family == AF_INET6 => break,
                None => return Err(io::Error::other("the kernel does not list sockets")),
            }
        }
    }
    Ok(found)
}

fn request(family: u8) -> Vec<u8> {
    let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::INFO,
        states: StateFlags::ESTABLISHED | StateFlags::SYN_SENT | StateFlags::CLOSE_WAIT | StateFlags::LISTEN,
        socket_id: if family == AF_INET { SocketId::new_v4() } else { SocketId::new_v6() },
    }));
    message.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    bytes
}

pub enum Dump {
    More,
    Done,
}

/// None for an error, or for bytes that are no answer.
pub fn parse(mut bytes: &[u8], found: &mut Vec<Socket>) -> Option<Dump> {
    while !bytes.is_empty() {
        let message = NetlinkMessage::deserialize(bytes).ok()?;
        match message.payload {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => found.push(socket(&response)?),
            NetlinkPayload::Done(done) if done.code == 0 => return Some(Dump::Done),
            _ => return None,
        }
        bytes = bytes.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Dump::More)
}

fn socket(InetResponse { header, nlas }: &InetResponse) -> Option<Socket> {
    let info = nlas.iter().find_map(|nla| if let Nla::TcpInfo(info) = nla { Some(info) } else { None })?;
    let flow =
        |bytes, segments, millis: u32| Flow { bytes, segments, silent_for: Duration::from_millis(millis.into()) };
    // The kernel counts the peer's FIN as a byte, which would pass for a request.
    let received = info.bytes_received.saturating_sub((header.state == TCP_CLOSE_WAIT).into());
    let id = &header.socket_id;
    Some(Socket {
        cookie: u64::from_ne_bytes(id.cookie),
        state: match header.state {
            TCP_LISTEN => State::Listening,
            TCP_SYN_SENT => State::Connecting,
            TCP_CLOSE_WAIT => State::HalfClosed,
            _ => State::Open,
        },
        local_port: id.source_port,
        peer: SocketAddr::new(id.destination_address.to_canonical(), id.destination_port),
        sent: flow(info.bytes_sent, info.data_segs_out, info.last_data_sent),
        received: flow(received, info.data_segs_in, info.last_data_recv),
        unacknowledged: header.send_queue,
    })
}
