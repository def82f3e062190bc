//! What the agent publishes on a pod, and when it writes.

mod damper;
pub mod detail;
mod jobs;
pub mod ownership;
pub mod pacing;
pub mod publish;
