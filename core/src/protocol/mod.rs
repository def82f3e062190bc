//! The HTTP APIs of the agent and the sidecar.

pub mod hold;
pub mod step;
pub mod wire;
