//! What a workload asks for, from its label and annotations.

mod effective;
pub mod gauge;
mod inherit;
mod log_rule;
mod mode;
mod ports;
mod pre_stop;
mod presets;
mod process_rule;
mod resolve;
mod setting;
mod shape;
mod source;
mod stop;
#[cfg(test)]
mod tests;
mod values;

pub use effective::{Exec, Place, Policy};
pub use inherit::Inherited;
pub use log_rule::LogRule;
pub use mode::Mode;
pub use ports::Ports;
pub use pre_stop::{PreStopEffect, PreStopOrder};
pub use presets::{Miss, PRESETS_ENV, Pool, Preset};
pub use process_rule::ProcessRule;
pub use resolve::add_presets;
pub use setting::{Origin, PolicyError, Setting, Value};
pub use shape::{Shape, is_helper_program};
pub use source::Source;
pub use stop::{DrainUntil, HttpStop, Signal, Stop};
