//! Readings → activity → verdict. The agent and the hook judge alike.

mod cpu;
mod judge;
mod readings;
#[cfg(test)]
mod tests;

pub use cpu::CpuWindow;
pub use judge::{Judge, QuietClock, State, Verdict, WARM_UP};
pub use readings::{Activity, Reading, Readings, Source};
