//! Policy, verdicts, costs and wire types, as pure functions.

pub mod gauge;
pub mod process;
