//! A container's CPU use and processes, from cgroup v1 or v2.

mod files;
mod own;
mod search;

pub(crate) use files::CpuCounter;
pub use files::{Cgroup, CgroupError};
pub(crate) use own::membership;
pub use search::Cgroups;
