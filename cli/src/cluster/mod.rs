//! The cluster, and idlefirst's own parts in it.

mod client;
mod failure;
mod install;
mod names;
mod stuck;
mod write;

pub use client::{Cluster, Connection, Kind, PodName, block_on, now, object_name, pod_name};
pub use failure::Failure;
pub use install::{Install, NOT_INSTALLED, Presence};
pub use names::WorkloadName;
pub use stuck::{why_image_is_missing, why_not_ready};
pub use write::{Writer, reference_to};
