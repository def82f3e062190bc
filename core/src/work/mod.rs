//! Seeing work: readings → activity → verdict, for the agent and the hook alike.

mod cpu;
pub mod demand;
pub mod exchange;
pub mod fetches;
mod floor;
pub mod greeting;
mod job_starts;
mod measurements;
pub mod open_jobs;
pub mod polls;
pub mod pool;
pub mod probe_filter;
pub mod process;
mod readings;
#[cfg(test)]
mod tests;
pub mod unfinished;
mod verdict;

pub use cpu::CpuWindow;
pub use floor::Floor;
pub use job_starts::JobStarts;
pub use measurements::{Measurement, Measurements};
pub use readings::{Activity, Coverage, Reading, Readings, Sample};
pub use verdict::{QuietClock, State, Tracker, Verdict, WARM_UP};
