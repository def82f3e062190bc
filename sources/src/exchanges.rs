//! The `requests` and `calls` sources: connections that have a request in flight, read from inside the pod.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Ports;
use idlefirst_core::work::Reading;
use idlefirst_core::work::exchange::{Counters, Exchange};

use crate::connections::{CounterFile, gateways};
use crate::probe::{Probe, Read, Target};
use crate::sock_diag::{self, Socket, State};

/// Younger work is a probe or a heartbeat as often as not.
const LEAST_AGE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Inbound,
    Outbound,
}

#[derive(Debug)]
pub(crate) struct ExchangeProbe {
    direction: Direction,
    ports: Ports,
    started: Instant,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    exchanges: BTreeMap<u64, Exchange>,
    /// A server that closes its port to stop its intake still has its clients.
    served: BTreeSet<u16>,
    gateways: Option<Vec<IpAddr>>,
    /// The namespace's count of segments at the last listing, if that showed no work.
    quiet_at: Option<u64>,
}

impl Probe for ExchangeProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.count(&target).into()))
    }
}

impl ExchangeProbe {
    pub fn new(direction: Direction, ports: Ports) -> Self {
        Self { direction, ports, started: Instant::now(), known: Mutex::default() }
    }

    fn count(&self, target: &Target) -> Reading {
        let known = &mut *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        // A listing walks the whole node's sockets, and with no segment since the last one it would show the same.
        let segments =
            CounterFile::open(&target.proc_root, std::process::id()).and_then(|file| Some(file.read()?.segments));
        if segments.is_some() && segments == known.quiet_at {
            return Reading::Count(0.0);
        }
        let sockets = match sock_diag::sockets() {
            Ok(sockets) => sockets,
            Err(error) => return Reading::failed(format!("the pod's sockets cannot be listed: {error}")),
        };
        known
            .served
            .extend(sockets.iter().filter(|socket| socket.state == State::Listening).map(|socket| socket.local_port));
        let is_wanted = |socket: &&Socket| match (self.direction, &self.ports) {
            _ if socket.state == State::Listening => false,
            (Direction::Inbound, Ports::Only(ports)) => ports.contains(&socket.local_port),
            (Direction::Inbound, ports) => {
                known.served.contains(&socket.local_port) && ports.contains(socket.local_port)
            }
            (Direction::Outbound, ports) => {
                socket.state != State::HalfClosed
                    && !known.served.contains(&socket.local_port)
                    && ports.contains(socket.peer.port())
            }
        };
        // A year on, so that any age can be taken from it.
        let now = Moment::from_millis(365 * 86_400_000) + self.started.elapsed();
        let (mut before, mut work) = (std::mem::take(&mut known.exchanges), Vec::new());
        for socket in sockets.iter().filter(is_wanted) {
            let (asked, answered) = if self.direction == Direction::Inbound {
                (socket.received, socket.sent)
            } else {
                (socket.sent, socket.received)
            };
            let mut exchange = before.remove(&socket.cookie).unwrap_or_default();
            let age = exchange.observe(Counters { asked, answered, is_sending: socket.unacknowledged > 0 }, now);
            work.extend(
                age.or((socket.state == State::Connecting).then_some(LEAST_AGE)).map(|age| (socket.peer.ip(), age)),
            );
            known.exchanges.insert(socket.cookie, exchange);
        }
        if self.direction == Direction::Inbound
            && work.is_empty()
            && !known.served.iter().any(|port| self.ports.contains(*port))
        {
            return Reading::failed("nothing listens on those ports");
        }
        known.quiet_at = segments.filter(|_| work.is_empty());
        work.retain(|(_, age)| target.is_drain || *age >= LEAST_AGE);
        let gateways = known.gateways.get_or_insert_with(|| gateways(&target.proc_root, std::process::id()));
        Reading::Count(if self.direction == Direction::Inbound {
            target.probe_sources(gateways).clients(work)
        } else {
            work.len()
        } as f64)
    }
}
