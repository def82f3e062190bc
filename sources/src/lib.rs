//! The sources of work. `probe` has their trait, and `list` names them.
//!
//! The text of every error here is shown by the agent's open API. So it holds nothing that was read from a
//! workload, and is the same each time for the same fault.

pub mod cgroup;
pub mod connections;
pub mod cpu;
pub mod exchanges;
mod exec;
pub mod gauge;
pub mod holds;
pub mod http;
mod kernel_file;
mod list;
pub mod network;
mod pool;
pub mod probe;
pub mod proc;
mod process;
pub mod readers;
pub mod sock_diag;
pub mod survey;
pub mod threads;

pub use list::{probe, probes};
