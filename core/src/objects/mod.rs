//! Kubernetes objects and their values, cut down to what idlefirst reads.

pub mod burst_record;
pub mod downward_api;
pub mod event;
pub mod extended;
pub mod injection;
pub mod keys;
pub mod limits;
pub mod managed_fields;
pub mod namespace;
pub mod node;
pub mod pod;
pub mod quantity;
pub mod time;
