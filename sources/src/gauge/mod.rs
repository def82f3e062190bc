//! The `gauge` source: a work count that a pod serves over HTTP.

mod error;
mod http;
mod json;
mod keep_alive;
mod line;
mod probe;
mod scanner;
mod tally;
mod text;

pub use error::{GaugeError, MAX_REPLY_BYTES};
pub use http::{read, read_over};
pub(crate) use probe::GaugeProbe;
pub use scanner::Scanner;
