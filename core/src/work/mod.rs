//! Seeing work: readings → activity → verdict, for the agent and the hook alike.

mod cpu;
pub mod demand;
mod measurements;
pub mod process;
mod readings;
#[cfg(test)]
mod tests;
mod verdict;

pub use cpu::CpuWindow;
pub use measurements::{Measurement, Measurements, Observation};
pub use readings::{Activity, Reading, Readings};
pub use verdict::{QuietClock, State, Tracker, Verdict, WARM_UP};
