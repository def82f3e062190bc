//! What a source of work implements, and what it is given. The agent, the hook and the sidecar all read through it.

use std::fmt::Debug;
use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::work::Measurement;

use crate::cgroup::{Cgroup, CgroupError};
use crate::proc::{self, ProcessError};

/// One source, set up for one pod.
pub trait Probe: Debug + Send + Sync {
    /// Prepares one reading. No I/O happens before the caller runs it.
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read;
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

/// A pod, as its reader can reach it.
#[derive(Clone, Debug)]
pub struct Target {
    pub proc_root: PathBuf,
    pub containers: Containers,
    /// Where its servers may listen, likeliest first.
    pub addresses: Vec<IpAddr>,
    /// The kubelet's probes and the agent's own reads come from these, and are not work.
    pub node_addresses: Vec<IpAddr>,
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
    pub(crate) fn pids(&self) -> Result<Vec<u32>, TargetError> {
        match &self.containers {
            Containers::Own { .. } => Ok(proc::own_container(&self.proc_root)?),
            Containers::Measured(cgroups) => {
                let cgroups = cgroups.as_ref().map_err(|error| *error)?;
                Ok(cgroups.iter().map(Cgroup::pids).collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    }

    /// Processes in the pod's network namespace.
    pub(crate) fn network_pids(&self) -> Result<Vec<u32>, TargetError> {
        match self.containers {
            Containers::Own { .. } => Ok(vec![std::process::id()]),
            Containers::Measured(_) => self.pids(),
        }
    }
}
