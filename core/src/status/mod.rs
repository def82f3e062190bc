//! What the agent publishes on a pod, and when it writes.

mod damper;
pub mod detail;
pub mod ownership;
pub mod pacing;
pub mod publish;
