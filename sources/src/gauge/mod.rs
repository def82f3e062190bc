//! The `gauge` source: a work count that a pod serves over HTTP.

mod error;
mod http;
mod json;
mod line;
mod scanner;
mod tally;
mod text;

pub use error::{GaugeError, MAX_REPLY_BYTES};
pub(crate) use http::GaugeProbe;
pub use http::read;
pub use scanner::Scanner;
