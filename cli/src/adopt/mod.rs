//! Moves a running workload under idlefirst. A rollout would end pods that have no hook yet, so the template is changed
//! in a way that starts none, and each old pod is then replaced when that is safe. Every step follows from what the
//! cluster holds, so it can be interrupted and run again.

mod pods;
mod template;

pub use pods::{Limits, Turn, found, next_turn};
pub use template::{Wanted, Workload, WorkloadKind};
