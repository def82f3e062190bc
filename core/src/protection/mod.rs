//! Protection beyond the agent: refusing an eviction, and lifting what a dead agent left.

pub mod guard;
pub mod node;
pub mod sweep;
