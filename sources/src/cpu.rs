//! The `cpu` source. It is no `Probe`: a read is one system call, and the agent makes them all in one pass.

use std::time::Duration;

use crate::cgroup::{Cgroup, CgroupError, CpuCounter};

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

    /// None for a container that has never been measured.
    pub fn peek<'a>(&self, cgroup: &'a Cgroup) -> Option<Peek<'a>> {
        Some(Peek { counter: cgroup.cpu_counter(), before: self.total? })
    }
}

/// A read that is ready to be made, and that leaves the CPU time to the next `take`.
#[derive(Clone, Copy, Debug)]
pub struct Peek<'a> {
    counter: CpuCounter<'a>,
    before: Duration,
}

impl Peek<'_> {
    /// What `take` would give.
    pub fn read(self) -> Result<Duration, CgroupError> {
        Ok(self.counter.read()?.saturating_sub(self.before))
    }
}
