//! Protection beyond one pod: leaving a busy node to its autoscaler, refusing an eviction, and lifting what a dead agent left.

pub mod consolidation;
pub mod guard;
pub mod node;
pub mod sweep;
