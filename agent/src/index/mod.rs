//! All that the agent knows of its node. Pods, readings and calls go in as values, and `Effect`s come out.
//!
//! It has no client and no clock. Its one I/O is the read of each container's CPU counter, from a file that is open
//! already. None of it is stored: a restart rebuilds it from the pods.

mod burst;
mod containers;
mod context;
mod counters;
mod counting;
mod drain;
mod drain_facts;
mod ending;
mod entry;
mod inherit;
mod managed;
mod node;
mod notices;
mod probes;
mod recognition;
mod results;
mod stopping;
mod tallies;
#[cfg(test)]
mod tests;
mod views;
mod writes;

pub use burst::Done;
pub use context::{Context, Effect, PodRef, Probing, ReadBy};
pub use counters::add as add_metric;
pub use counting::running;
pub use entry::Entry;
pub use node::Index;
pub use probes::READ_TIMEOUT;
pub use recognition::Look;
pub use writes::{NextWrite, PodWrite};

/// How often `Index::tick` is to be called.
pub const TICK: std::time::Duration = std::time::Duration::from_millis(250);
