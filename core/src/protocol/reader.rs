//! What the agent and the node's reader say to each other.
//!
//! The agent has one connection to the reader's Unix socket, and sends each `Question` as a line of JSON. The reader answers
//! each `Read` with a line that has its id, a space and an `Answer` in JSON. Both write all the lines that are due at once,
//! since waking the other for each would cost more than the readings do.

use crate::objects::pod::Strings;
use crate::policy::Source;
use crate::work::Measurement;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::Duration;

/// The id stands for one source of one pod.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// It comes before the first `Read` of each id on a connection.
    Order(u64, Box<Order>),
    Read(u64, Phase),
    Forget(u64),
}

/// How far the pod has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Draining,
    /// The worker has had its signal.
    Signalled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub source: Source,
    /// See `Policy::settings`.
    pub settings: Strings,
    /// The folder of the pod's logs is named `NAMESPACE_NAME_UID`.
    pub log_folder: String,
    /// The name and the ID of each measured container that runs.
    pub containers: Vec<(String, String)>,
    pub addresses: Vec<IpAddr>,
    pub node_addresses: Vec<IpAddr>,
    pub host_network: bool,
    pub meshed: bool,
    pub is_service: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub measurement: Measurement,
    /// The CPU time that it took.
    pub cost: Duration,
    /// No more readings are needed until the pod drains.
    pub rests: bool,
}
