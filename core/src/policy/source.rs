//! The ways of seeing work.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Holds,
    Gauge,
    Process,
    Connections,
    Requests,
    Exec,
    /// A preset's look at what the worker's processes or threads wait for.
    Pool,
    Calls,
    Cpu,
    #[serde(rename = "busy-until")]
    BusyUntil,
    /// A batch Job's pod that has not exited.
    Job,
    /// One that a later release added.
    #[serde(other)]
    Other,
}

impl Source {
    /// Counts come before CPU, since they say more.
    pub const MEASURED: [Self; 9] = [
        Self::Holds,
        Self::Gauge,
        Self::Process,
        Self::Connections,
        Self::Requests,
        Self::Exec,
        Self::Pool,
        Self::Calls,
        Self::Cpu,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Gauge => "gauge",
            Self::Process => "process",
            Self::Connections => "connections",
            Self::Requests => "requests",
            Self::Exec => "exec",
            Self::Pool => "pool",
            Self::Calls => "calls",
            Self::Cpu => "cpu",
            Self::BusyUntil => "busy-until",
            Self::Job => "job",
            Self::Other => "other",
        }
    }
}
