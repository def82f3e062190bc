//! The `gauge` setting: where on a pod its work count is, and how to add it up.
//!
//! In `:9090/metrics#jobs_running{queue="a"}`, the part before `#` is the address, and the part after it is a sum of
//! terms.

mod address;
mod setting;
mod terms;

pub use setting::{Gauge, MAX_LENGTH};
pub use terms::{Comparison, MAX_MATCHERS, MAX_TERMS, Matcher, Operand, Term};
