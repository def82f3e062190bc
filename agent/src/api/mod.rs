//! The HTTP API, on loopback and the node's address.

mod calls;
mod metrics;
mod reads;
mod refusal;
mod routes;
mod scale_down;
mod server;
mod wait;

pub use server::{listen, serve};
