//! The cluster, and idlefirst's own parts in it.

mod client;
mod failure;
mod install;

pub use client::{Cluster, Connection, Kind, block_on, now, object_name};
pub use failure::Failure;
#[cfg(test)]
pub use install::Install;
pub use install::{NOT_INSTALLED, Presence};
