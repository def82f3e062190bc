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
    GaugeHeaders "gauge-headers",
    Connections "connections",
    Requests "requests",
    Calls "calls",
    Exec "exec",
    ExecEvery "exec-every",
    Process "process",
    LogStart "log-start",
    LogEnd "log-end",
    Holds "holds",
    BusyUntil "busy-until",
    Stop "stop",
    StopHeaders "stop-headers",
    StopBody "stop-body",
    PreStop "pre-stop",
    DrainUntil "drain-until",
    IdleAfter "idle-after",
    EndpointWait "endpoint-wait",
    DrainTimeout "drain-timeout",
    ProtectAfter "protect-after",
    ProtectFor "protect-for",
    Pack "pack",
    Rank "rank",
    BurstCpu "burst-cpu",
}

impl Setting {
    /// Those that each give a count which replaces recognition. The logs and `calls` only add to it.
    pub const COUNTS: [Self; 6] =
        [Self::Holds, Self::Gauge, Self::Process, Self::Connections, Self::Requests, Self::Exec];

    pub fn key(self) -> String {
        format!("{SETTING_PREFIX}{}", self.name())
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|setting| setting.name() == name)
    }

    /// Whether it bears on what is measured.
    pub fn is_about_sources(self) -> bool {
        use Setting::{BusyUntil, Calls, Containers, Cpu, GaugeHeaders, LogEnd, LogStart, Port, Preset};
        matches!(self, Preset | Port | Containers | Cpu | GaugeHeaders | BusyUntil | Calls | LogStart | LogEnd)
            || Self::COUNTS.contains(&self)
    }

    /// Its value may hold a secret or a command line, so no message repeats it.
    pub fn is_private(self) -> bool {
        matches!(self, Self::Stop | Self::StopHeaders | Self::StopBody | Self::GaugeHeaders | Self::Exec)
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

impl PolicyError {
    /// Whether work may go unseen because of it. A key that is no setting could have been meant as any.
    pub fn may_hide_work(&self) -> bool {
        self.key.strip_prefix(SETTING_PREFIX).and_then(Setting::from_name).is_none_or(Setting::is_about_sources)
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.problem)
    }
}

impl std::error::Error for PolicyError {}
