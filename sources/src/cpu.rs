//! The `cpu` source. It is no `Probe`: a read is one system call, and the agent makes them all in one pass.

use std::time::Duration;

use crate::cgroup::{Cgroup, CgroupError};

/// One container's use of CPU from one read to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuUse {
    total: Option<Duration>,
}

impl CpuUse {
    /// The CPU time used since the last call, and zero at the first.
    pub fn take(&mut self, cgroup: &Cgroup) -> Result<Duration, CgroupError> {
        let total = cgroup.cpu_usage()?;
        Ok(total.saturating_sub(self.total.replace(total).unwrap_or(total)))
    }

    /// What `take` would give. The cgroup of a container that has never been measured is not read.
    pub fn peek(&self, cgroup: &Cgroup) -> Result<Duration, CgroupError> {
        self.total.map_or(Ok(Duration::ZERO), |before| Ok(cgroup.cpu_usage()?.saturating_sub(before)))
    }
}
