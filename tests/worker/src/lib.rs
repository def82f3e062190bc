//! A worker for scenarios, and the queue and ledger that outlive its pod.

pub mod client;
pub mod job;
pub mod ledger;
pub mod listener;
pub mod records;
pub mod routes;
pub mod supervisor;
pub mod worker;

/// Where the worker serves its gauge and its stop route, unless told otherwise.
pub const WORKER_PORT: u16 = 8080;
