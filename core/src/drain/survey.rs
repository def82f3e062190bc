//! What the node shows of an ending pod: its containers, their hooks, and the ages of the kubelet and the runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// One look at a pod's processes.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// By ID, each container that has a process, with its hooks. The sandbox is among them.
    pub containers: BTreeMap<String, Vec<HookProcess>>,
    /// The IDs of those with no hook whose first process keeps the kubelet's TERM from the worker.
    pub swallow_term: BTreeSet<String>,
    /// How long each has been running. Zero for one that has gone, and None for one that was never found.
    pub runtime_age: Option<Duration>,
    pub kubelet_age: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookProcess {
    /// See `DrainRequest::token`.
    pub token: Option<u64>,
    /// Only a hook with no token names its container.
    pub container: String,
    pub age: Duration,
    /// False for the process that a hook of 0.2 leaves behind.
    pub waits: bool,
}

impl HookProcess {
    /// Of a process of `drain-hook` that started `age` ago.
    pub fn of(command: &str, age: Duration) -> Option<Self> {
        let mut words = command.split(' ').skip(1);
        let verb = words.next().filter(|verb| matches!(*verb, "wait" | "released"))?;
        let first = words.next().unwrap_or_default();
        let container = first.strip_prefix("--container=").unwrap_or_default().into();
        Some(Self { token: first.parse().ok(), container, age, waits: verb == "wait" })
    }
}
