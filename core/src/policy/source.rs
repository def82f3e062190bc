//! The ways of seeing work.

use serde::{Deserialize, Serialize};

/// Each `match` on a `Source` names them all, so a new one compiles only once it has a policy and a reader.
macro_rules! sources {
    ($($(#[$attribute:meta])* $variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Source { $($(#[$attribute])* #[serde(rename = $name)] $variant,)* }

        impl Source {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

// Counts come before hints, since they say more.
sources! {
    Holds "holds",
    Logs "logs",
    Gauge "gauge",
    Process "process",
    Connections "connections",
    Requests "requests",
    Exec "exec",
    /// A preset's look at what the worker's processes or threads wait for.
    Pool "pool",
    Calls "calls",
    Cpu "cpu",
    /// What an unknown worker still has in hand while it shuts down.
    Unfinished "unfinished",
    BusyUntil "busy-until",
    /// A batch Job's pod that has not exited.
    Job "job",
    /// One that a later release added.
    #[serde(other)]
    Other "other",
}
