//! What a source of work implements, and what it is given. The agent, the hook and the sidecar all read through it.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::work::Measurement;
use idlefirst_core::work::probe_filter::ProbeSources;

use crate::cgroup::{Cgroup, CgroupError};
use crate::proc::{self, ProcessError};

/// One source, set up for one pod.
pub trait Probe: Debug + Send + Sync {
    /// Prepares one reading. No I/O happens before the caller runs it.
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read;

    /// Between readings: whether a connection to the pod may stay open. None does until this allows it.
    fn allow_keep_alive(&self, _is_allowed: bool) {}
}

pub enum Read {
    /// It reads `/proc` or cgroups, which can block.
    Blocking(Box<dyn FnOnce() -> Measurement + Send>),
    /// It keeps to `Target::timeout` by itself.
    Async(Pin<Box<dyn Future<Output = Measurement> + Send>>),
}

impl Read {
    /// For the programs inside a pod, where the pod's limit on processes may allow no second thread.
    pub async fn on_this_thread(self) -> Measurement {
        match self {
            Self::Blocking(read) => read(),
            Self::Async(read) => read.await,
        }
    }
}

/// The CPU time of the calling thread. Unlike the clock, it does not run while the reader is starved.
pub fn thread_time() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// A pod, as its reader can reach it.
#[derive(Clone, Debug)]
pub struct Target {
    pub proc_root: PathBuf,
    pub containers: Containers,
    /// Where its servers may listen, likeliest first.
    pub addresses: Vec<IpAddr>,
    /// The kubelet's probes and the agent's own reads come from these, and are not work.
    pub node_addresses: Vec<IpAddr>,
    /// A mesh's proxy runs in the pod, and carries the probes.
    pub meshed: bool,
    /// A hook is about to let the pod go, so work counts however young it is, and even if it may be a probe.
    pub is_drain: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum Containers {
    /// All the measured containers, seen from the node.
    Measured(Result<Vec<Cgroup>, CgroupError>),
    /// The reader's own alone. Only the first measured container must show the worker.
    Own { is_first: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error(transparent)]
    Cgroup(#[from] CgroupError),
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error("no process of the container can be seen")]
    NoProcess,
}

impl Target {
    pub fn pids(&self) -> Result<Vec<u32>, TargetError> {
        match &self.containers {
            Containers::Own { .. } => Ok(proc::own_container(&self.proc_root)?),
            Containers::Measured(cgroups) => {
                let cgroups = cgroups.as_ref().map_err(|error| *error)?;
                Ok(cgroups.iter().map(Cgroup::pids).collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    }

    /// `gateways` are the pod's.
    pub(crate) fn probe_sources(&self, gateways: &[IpAddr]) -> ProbeSources {
        let own = self.addresses.iter().copied().chain([Ipv4Addr::LOCALHOST.into()]).filter(|_| self.meshed);
        let sources = ProbeSources { node: [&self.node_addresses, gateways].concat(), proxy: own.collect() };
        if self.is_drain { ProbeSources::default() } else { sources }
    }

    /// Whether the reader is in a measured container other than the first, which need not hold the worker.
    pub(crate) fn is_beside_worker(&self) -> bool {
        matches!(self.containers, Containers::Own { is_first: false })
    }

    /// Processes in the pod's network namespace.
    pub(crate) fn network_pids(&self) -> Result<Vec<u32>, TargetError> {
        match self.containers {
            Containers::Own { .. } => Ok(vec![std::process::id()]),
            Containers::Measured(_) => self.pids(),
        }
    }
}
