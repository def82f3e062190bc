//! Asks the kernel for the TCP sockets of a network namespace, with their counters.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use idlefirst_core::work::exchange::Flow;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

/// Following more would take over the share of one pod.
const MOST_SOCKETS: usize = 20_000;

// From the kernel's `netlink.h`, `inet_diag.h` and `tcp.h`.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_DUMP: u16 = 0x301;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const MESSAGE_BYTES: usize = 72;
const INET_DIAG_INFO: u16 = 2;
const IPPROTO_TCP: u8 = 6;
const INET: u8 = 2;
const INET6: u8 = 10;
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;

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
    for family in [INET, INET6] {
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
                None if family == INET6 => break,
                None => return Err(io::Error::other("the kernel does not list sockets")),
            }
        }
    }
    Ok(found)
}

fn request(family: u8) -> Vec<u8> {
    let states: u32 = [ESTABLISHED, SYN_SENT, CLOSE_WAIT, LISTEN].iter().map(|state| 1 << state).sum();
    let header = [
        &(REQUEST_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &REQUEST_DUMP.to_ne_bytes(),
        &[0; 8],
    ];
    let mut request =
        [&header.concat()[..], &[family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0], &states.to_ne_bytes()].concat();
    request.resize(REQUEST_BYTES, 0);
    request
}

pub enum Dump {
    More,
    Done,
}

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// None for an error, or for bytes that are no answer.
pub fn parse(mut bytes: &[u8], found: &mut Vec<Socket>) -> Option<Dump> {
    while !bytes.is_empty() {
        let length = u32::from_ne_bytes(at(bytes, 0)?) as usize;
        let body = bytes.get(HEADER_BYTES..length)?;
        match u16::from_ne_bytes(at(bytes, 4)?) {
            DONE => return (i32::from_ne_bytes(at(body, 0)?) == 0).then_some(Dump::Done),
            ERROR => return None,
            _ => found.push(socket(body)?),
        }
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Dump::More)
}

fn socket(message: &[u8]) -> Option<Socket> {
    let [family, state] = at(message, 0)?;
    let address: IpAddr = if family == INET { at::<4>(message, 24)?.into() } else { at::<16>(message, 24)?.into() };
    let (mut attributes, mut info) = (message.get(MESSAGE_BYTES..)?, &[][..]);
    while let Some(length) = at(attributes, 0).map(u16::from_ne_bytes).map(usize::from) {
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes(at(attributes, 2)?) == INET_DIAG_INFO {
            info = value;
        }
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    let word = |offset| at(info, offset).map(u32::from_ne_bytes);
    // Offsets into `tcp_info`, which has had all of these since Linux 4.19.
    let flow = |bytes, segments, last| {
        Some(Flow {
            bytes: u64::from_ne_bytes(at(info, bytes)?),
            segments: word(segments)?,
            silent_for: Duration::from_millis(word(last)?.into()),
        })
    };
    // The kernel counts the peer's FIN as a byte, which would pass for a request.
    let received = flow(128, 152, 52)?;
    Some(Socket {
        cookie: u64::from_ne_bytes(at(message, 44)?),
        state: match state {
            LISTEN => State::Listening,
            SYN_SENT => State::Connecting,
            CLOSE_WAIT => State::HalfClosed,
            _ => State::Open,
        },
        local_port: u16::from_be_bytes(at(message, 4)?),
        peer: SocketAddr::new(address.to_canonical(), u16::from_be_bytes(at(message, 6)?)),
        sent: flow(200, 156, 44)?,
        received: Flow { bytes: received.bytes.saturating_sub((state == CLOSE_WAIT).into()), ..received },
        unacknowledged: u32::from_ne_bytes(at(message, 60)?),
    })
}
