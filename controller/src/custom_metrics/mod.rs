//! `custom.metrics.k8s.io`: the agents' figures for each pod, fetched when an HPA asks. Nothing is stored.

mod access;
mod front_proxy;
mod refusal;
mod routes;
mod selector;

pub use access::Access;
pub use front_proxy::FrontProxy;
pub use routes::{API_SERVICE, CustomMetrics, routes};
