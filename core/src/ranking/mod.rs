//! Which pods and nodes should go first.

pub mod cost;
pub mod node_rank;
pub mod scale_down;
