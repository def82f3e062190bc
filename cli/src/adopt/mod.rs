//! Moves a running workload under idlefirst. A rollout would end pods that have no hook yet, so the template is changed
//! in a way that starts none, and each old pod is then replaced when that is safe. Every step follows from what the
//! cluster holds, so it can be interrupted and run again.
//!
//! `template`, `strategy` and `pods` decide. `plan` checks and asks, `replace` acts, and both read through `target`.

mod plan;
mod pods;
mod replace;
mod strategy;
mod target;
mod template;

pub use plan::{Plan, Wishes};
pub use replace::{Ending, Replacement};
pub use target::{Target, all_in};
pub use template::WorkloadKind;
