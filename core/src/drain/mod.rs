//! The decisions of a drain: what holds it, when it gives way, and whether the gate is closed.

pub mod bound;
pub mod hearing;
pub mod hold;
pub mod pod_info;
pub mod progress;
pub mod record;
pub mod together;
