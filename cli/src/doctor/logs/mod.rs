//! Finds `log-start` and `log-end` in a workload's logs, and checks patterns against them. Only `read` does I/O.

mod advice;
mod by_count;
mod by_id;
mod line;
mod mining;
mod pairing;
mod pattern;
mod read;
#[cfg(test)]
mod recorded;
#[cfg(test)]
mod tests;
mod text;
mod trial;
mod words;

pub use advice::{Advice, needs_advice, own_patterns};
#[cfg(test)]
pub use line::parse;
pub use read::read_logs;
pub use trial::Trial;
