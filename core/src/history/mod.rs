//! Thirty days of results by workload, kept in ConfigMaps. `docs/report.md` states the stored format.
//!
//! Each agent gathers what it counts in `Batch`es, and adds each to the stored `Day` of its date. A day remembers the
//! batches and the pods that it has taken, so one that comes twice counts once.

mod batch;
mod counts;
mod day;
pub mod slots;
mod sum;
#[cfg(test)]
mod tests;
mod unsaved;

pub use batch::{Batch, PodNews, pod_id};
pub use counts::{Counts, WorkloadKey};
pub use day::{Date, Day, KEPT, Unreadable};
pub use sum::History;
pub use unsaved::{Round, Unsaved};
