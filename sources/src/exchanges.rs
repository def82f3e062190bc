//! The `requests` and `calls` sources: connections that have a request in flight.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::Ports;
use idlefirst_core::work::exchange::{Counters, Exchange};
use idlefirst_core::work::fetches::Fetches;
use idlefirst_core::work::greeting::Greeting;
use idlefirst_core::work::polls::{Call, FirstCalls, Polls};
use idlefirst_core::work::{Measurement, Reading};

use crate::connections::{CounterFile, gateways};
use crate::network;
use crate::probe::{Probe, Read, Target, TargetError};
use crate::sock_diag::{self, Socket, State};

/// Younger work is a probe or a heartbeat as often as not.
const LEAST_AGE: Duration = Duration::from_millis(100);
/// A worker that has not fetched by then has its jobs brought to it.
const START_UP: Duration = Duration::from_secs(120);
/// A crawler calls ever new servers.
const MOST_SERVERS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Inbound,
    Outbound,
}

#[derive(Debug)]
pub struct ExchangeProbe {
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
    namespace: Option<Namespace>,
    polls: Polls,
    /// Only for a worker that nobody has described.
    first_calls: Option<FirstCalls>,
    fetches: Fetches,
    /// Since when that worker has had no handler for the signal that it got.
    no_handler_since: Option<Instant>,
    /// By the server's address, if that is not the pod, and its port.
    greetings: BTreeMap<(Option<IpAddr>, u16), Greeting>,
    /// The namespace's count of segments at the last listing, if that showed no work.
    quiet_at: Option<u64>,
    /// The last listing showed a request that was too young to count.
    has_young_request: bool,
}

/// The pod's network namespace. What is opened in it goes on working after the process that led to it has gone.
#[derive(Debug)]
struct Namespace {
    link: OwnedFd,
    counters: Option<CounterFile>,
    gateways: Vec<IpAddr>,
}

impl Namespace {
    fn open(target: &Target) -> Result<Self, String> {
        let pid = *target
            .network_pids()
            .map_err(|error| error.to_string())?
            .first()
            .ok_or(TargetError::NoProcess.to_string())?;
        let link = network::within(&target.proc_root, pid, sock_diag::open).map_err(cannot_list)?;
        Ok(Self {
            link,
            counters: CounterFile::open(&target.proc_root, pid),
            gateways: gateways(&target.proc_root, pid),
        })
    }
}

fn cannot_list(error: std::io::Error) -> String {
    let refused = matches!(error.kind(), std::io::ErrorKind::PermissionDenied);
    let by = if refused { ". SELinux, AppArmor or seccomp on this node refuses it" } else { "" };
    format!("the pod's sockets cannot be listed: {error}{by}")
}

impl Probe for ExchangeProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || {
            let reading = self.count(&target).unwrap_or_else(Reading::Failed);
            let has_young_request = self.known.lock().unwrap_or_else(PoisonError::into_inner).has_young_request;
            Measurement { is_early: has_young_request && reading == Reading::Count(0.0), ..reading.into() }
        }))
    }
}

impl ExchangeProbe {
    pub(crate) fn new(direction: Direction, ports: Ports) -> Self {
        Self { direction, ports, started: Instant::now(), known: Mutex::default() }
    }

    /// The calls of a worker that nobody has described, less those that it makes at rest.
    pub fn of_unknown_worker(is_service: bool) -> Self {
        let mut first_calls = FirstCalls::default();
        // A service has its work brought to it, so there is no poll to find.
        if is_service {
            first_calls.settle();
        }
        let known = Mutex::new(Known { first_calls: Some(first_calls), ..Known::default() });
        Self { known, ..Self::new(Direction::Outbound, Ports::all_calls()) }
    }

    /// Whether it is still to be seen how the worker fetches its jobs. That is given up once its start-up is over.
    pub fn is_learning(&self) -> bool {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(first_calls) = &mut known.first_calls else { return false };
        if self.started.elapsed() > START_UP {
            first_calls.settle();
        }
        !first_calls.is_settled()
    }

    /// How many jobs a worker that nobody has described has fetched, over the readings that were made for a drain.
    pub fn fetches(&self) -> u64 {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).fetches.count
    }

    /// Such a worker may be deaf and go on taking jobs, so from now on only the calls that it has already begun count.
    pub fn note_no_handler(&self) {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).no_handler_since.get_or_insert_with(Instant::now);
    }

    pub fn count(&self, target: &Target) -> Result<Reading, String> {
        let known = &mut *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        // A listing that fails halfway leaves its rest in the link, so the namespace is put back only after one that worked.
        let namespace = known.namespace.take().map_or_else(|| Namespace::open(target), Ok)?;
        // A listing walks the whole node's sockets, and with no segment since the last one it would show the same.
        let segments = namespace.counters.as_ref().and_then(|file| Some(file.read()?.segments));
        if segments.is_some() && segments == known.quiet_at {
            known.namespace = Some(namespace);
            return Ok(Reading::Count(0.0));
        }
        let sockets = sock_diag::sockets(&namespace.link).map_err(cannot_list)?;
        let probe_sources = target.probe_sources(&namespace.gateways);
        known.namespace = Some(namespace);
        known
            .served
            .extend(sockets.iter().filter(|socket| socket.state == State::Listening).map(|socket| socket.local_port));
        if known.first_calls.is_some() && target.is_drain {
            let opened = sockets.iter().filter(|socket| !known.served.contains(&socket.local_port));
            known.fetches.observe(opened.map(|own| {
                (own.cookie, own.peer, Counters { asked: own.sent, answered: own.received, is_sending: false })
            }));
        }
        let is_wanted = |socket: &&Socket| match (self.direction, &self.ports) {
            _ if socket.state == State::Listening => false,
            (Direction::Inbound, Ports::Only(ports)) => ports.contains(&socket.local_port),
            (Direction::Inbound, ports) => {
                let is_proxys = target.meshed && Ports::is_mesh_proxys(socket.local_port);
                known.served.contains(&socket.local_port) && ports.contains(socket.local_port) && !is_proxys
            }
            (Direction::Outbound, ports) => {
                socket.state != State::HalfClosed
                    && !known.served.contains(&socket.local_port)
                    && ports.contains(socket.peer.port())
            }
        };
        // A year on, so that any age can be taken from it.
        let now = Moment::from_millis(365 * 86_400_000) + self.started.elapsed();
        if known.greetings.len() > MOST_SERVERS {
            known.greetings.clear();
        }
        let (mut before, mut work, mut calls) = (std::mem::take(&mut known.exchanges), Vec::new(), Vec::new());
        for socket in sockets.iter().filter(is_wanted) {
            let (asked, answered, fresh) = match self.direction {
                Direction::Inbound => (socket.received, socket.sent, Exchange::default()),
                Direction::Outbound if known.first_calls.is_some() => {
                    (socket.sent, socket.received, Exchange::of_unknown_worker())
                }
                Direction::Outbound => (socket.sent, socket.received, Exchange::of_call()),
            };
            let server = match self.direction {
                Direction::Inbound => (None, socket.local_port),
                Direction::Outbound => (Some(socket.peer.ip()), socket.peer.port()),
            };
            let greeting = known.greetings.entry(server).or_default();
            let mut exchange = before.remove(&socket.cookie).unwrap_or(fresh);
            if known.no_handler_since.is_some() {
                exchange.doubt_handshake();
            }
            let age =
                exchange.observe(Counters { asked, answered, is_sending: socket.unacknowledged > 0 }, now, greeting);
            match age.or((socket.state == State::Connecting).then_some(LEAST_AGE)) {
                // A stream has no age, and is no poll.
                Some(age) if self.direction == Direction::Outbound && age != Duration::MAX => calls.push(Call {
                    connection: socket.cookie,
                    port: socket.peer.port(),
                    bytes: exchange.asked_bytes,
                    began: now - age,
                }),
                Some(age) => work.push((socket.peer.ip(), age)),
                None => {}
            }
            known.exchanges.insert(socket.cookie, exchange);
        }
        if self.direction == Direction::Inbound
            && work.is_empty()
            && !known.served.iter().any(|port| self.ports.contains(*port))
        {
            return Err("nothing listens on those ports".into());
        }
        known.quiet_at = if work.is_empty() && calls.is_empty() { segments } else { None };
        // An unknown worker's quick polls would otherwise lengthen its drain.
        let counts_young_work = target.is_drain && known.first_calls.is_none();
        let is_old_enough = |age: Duration| match known.no_handler_since {
            // A stream has no age, so it may have begun later.
            Some(since) => age > since.elapsed() && age != Duration::MAX,
            None => counts_young_work || age >= LEAST_AGE,
        };
        known.has_young_request = work.iter().any(|(_, age)| !is_old_enough(*age));
        work.retain(|(_, age)| is_old_enough(*age));
        let count = match self.direction {
            Direction::Inbound => probe_sources.clients(work),
            Direction::Outbound => {
                let mut calls = known.polls.work_among(calls, now);
                if let Some(first_calls) = &mut known.first_calls {
                    let fetches_otherwise = sockets.iter().any(|socket| Ports::is_brokers(socket.peer.port()))
                        || known.exchanges.values().any(Exchange::is_polled_quickly);
                    calls = first_calls.work_among(calls, fetches_otherwise, now);
                }
                work.len() + calls.iter().filter(|call| is_old_enough(now.since(call.began))).count()
            }
        };
        Ok(Reading::Count(count as f64))
    }
}
