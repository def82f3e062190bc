//! What `status` shows, worked out from pods alone. The JSON form of these types only grows.

mod nodes;
mod pods;
mod tables;
#[cfg(test)]
mod tests;

pub use nodes::{NodeRow, by_node};
pub use pods::{Drain, PodRow, Verdicts, by_workload, holds_node, mode_of, protected_by_hand};
pub use tables::{Columns, node_table, pod_table, protection_text};
