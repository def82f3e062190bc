//! The HTTP APIs of the agent and the sidecar.

pub mod hold;
pub mod in_flight;
mod outcome;
pub mod reader;
pub mod step;
pub mod tally;
pub mod wire;
