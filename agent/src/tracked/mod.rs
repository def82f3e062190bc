//! What the agent keeps for a pod that it serves.

mod containers;
mod drain;
mod managed;

pub use containers::Containers;
pub use managed::{Managed, Polled};
