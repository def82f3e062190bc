//! What the agent and the node's reader say to each other.
//!
//! The agent opens one connection to the reader's Unix socket for each source of each pod, and sends an `Order` as a line
//! of JSON. Each `Phase` that it sends after that asks for a reading, and the reader answers with an `Answer` as a line.

use crate::objects::pod::Strings;
use crate::policy::Source;
use crate::work::Measurement;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::Duration;

/// How far the pod has come. As a byte, it asks for a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub measurement: Measurement,
    /// The CPU time that it took.
    pub cost: Duration,
    /// No more readings are needed until the pod drains.
    pub rests: bool,
}
