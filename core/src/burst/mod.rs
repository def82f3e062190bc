//! Bursts: a loaded pod's CPU request is raised in place, so that the scheduler and the autoscaler see the load.

mod admission;
mod change;
mod planner;
mod target;
#[cfg(test)]
mod tests;
mod workload;

pub use admission::{Admission, admit, quota_left};
pub use change::Change;
pub use planner::{Failure, Inputs, Planner, Rules, Step};
pub use target::{Refusal, target};
pub use workload::{Part, Scaler, Workload, targets_cpu_utilization};
