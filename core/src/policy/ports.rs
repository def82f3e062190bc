//! The ports of `requests` and `calls`.

use super::values;
use crate::invalid::Invalid;
use crate::objects::keys::{AGENT_PORT, SIDECAR_PORT};

/// An idle worker's long poll of its broker looks like a call: Redis, AMQP, Kafka, NATS, Temporal and beanstalkd.
const BROKERS: [u16; 9] = [6379, 6380, 26379, 5671, 5672, 9092, 4222, 7233, 11300];
/// Nobody answers a line that is sent to syslog, Graphite, Logstash, Fluentd, StatsD or Graylog.
const LOG_SINKS: [u16; 11] = [514, 601, 1514, 6514, 2003, 5044, 5140, 5170, 24224, 8125, 12201];
/// The proxies of Linkerd, Istio, Kuma and Consul. What they accept there includes the app's own polls and log lines.
const MESH_PROXIES: [u16; 10] = [4140, 4143, 4191, 15001, 15006, 15010, 15020, 15021, 15090, 20000];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ports {
    Only(Vec<u16>),
    AllBut(Vec<u16>),
}

impl Ports {
    pub(super) fn parse(text: &str) -> Result<Self, Invalid> {
        let text = text.to_lowercase();
        let Some(rest) = text.strip_prefix("all") else { return values::ports(&text).map(Self::Only) };
        let but = match ["but", "except"].iter().find_map(|word| rest.trim_start().strip_prefix(word)) {
            Some(ports) => values::ports(ports)?,
            None if rest.is_empty() => Vec::new(),
            None => {
                return Err(Invalid::new("is not a list of ports", "write it like 5432,443, or all, or all but 6379"));
            }
        };
        Ok(Self::AllBut([but, vec![AGENT_PORT, SIDECAR_PORT]].concat()))
    }

    pub(super) fn without_brokers(self) -> Self {
        match self {
            Self::AllBut(ports) => Self::AllBut([&ports[..], &BROKERS, &LOG_SINKS].concat()),
            only => only,
        }
    }

    pub fn is_brokers(port: u16) -> bool {
        BROKERS.contains(&port)
    }

    pub fn is_mesh_proxys(port: u16) -> bool {
        MESH_PROXIES.contains(&port)
    }

    pub fn all_calls() -> Self {
        Self::AllBut(vec![AGENT_PORT, SIDECAR_PORT]).without_brokers()
    }

    pub fn contains(&self, port: u16) -> bool {
        match self {
            Self::Only(ports) => ports.contains(&port),
            Self::AllBut(ports) => !ports.contains(&port),
        }
    }
}
