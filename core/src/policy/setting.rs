//! The annotations that a workload may set.

use crate::invalid::Invalid;
use crate::objects::keys::SETTING_PREFIX;
use std::fmt;

macro_rules! settings {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Setting { $($variant,)* }

        impl Setting {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The key without its prefix.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

settings! {
    Preset "preset",
    Port "port",
    Containers "containers",
    Cpu "cpu",
    Gauge "gauge",
    Connections "connections",
    Process "process",
    Holds "holds",
    Stop "stop",
    StopHeaders "stop-headers",
    StopBody "stop-body",
    DrainUntil "drain-until",
    IdleAfter "idle-after",
    EndpointWait "endpoint-wait",
    DrainTimeout "drain-timeout",
    ProtectFor "protect-for",
    Pack "pack",
    Rank "rank",
    BurstCpu "burst-cpu",
}

impl Setting {
    pub fn key(self) -> String {
        format!("{SETTING_PREFIX}{}", self.name())
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|setting| setting.name() == name)
    }

    /// Its value may hold a secret or a command line, so no message repeats it.
    pub fn is_private(self) -> bool {
        matches!(self, Self::Stop | Self::StopHeaders | Self::StopBody)
    }
}

/// Where a setting's value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Annotation,
    Preset,
    Default,
}

/// One setting in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub setting: Setting,
    pub text: String,
    pub origin: Origin,
}

/// A wrong key or value. It is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    pub key: String,
    pub problem: Invalid,
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.problem)
    }
}

impl std::error::Error for PolicyError {}
