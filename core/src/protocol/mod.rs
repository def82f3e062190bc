//! The HTTP APIs of the agent and the sidecar.

pub mod hold;
mod outcome;
pub mod reader;
pub mod step;
pub mod wire;
