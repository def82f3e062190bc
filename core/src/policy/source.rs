//! The ways of seeing work.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Holds,
    Gauge,
    Process,
    Connections,
    Cpu,
    /// A batch Job's pod that has not exited.
    Job,
    /// One that a later release added.
    #[serde(other)]
    Other,
}

impl Source {
    /// Counts come before CPU, since they say more.
    pub const MEASURED: [Self; 5] = [Self::Holds, Self::Gauge, Self::Process, Self::Connections, Self::Cpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Gauge => "gauge",
            Self::Process => "process",
            Self::Connections => "connections",
            Self::Cpu => "cpu",
            Self::Job => "job",
            Self::Other => "other",
        }
    }
}
