//! Readers of work: cgroup CPU, gauges, connections, processes and holds.
//!
//! The text of every error here is shown by the agent's open API. So it holds nothing that was read from a
//! workload, and is the same each time for the same fault.

pub mod cgroup;
pub mod connections;
pub mod gauge;
pub mod holds;
pub mod http;
mod kernel_file;
pub mod process;
pub mod threads;
