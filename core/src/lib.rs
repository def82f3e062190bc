//! Policy, verdicts, costs and wire types, as pure functions.

pub mod burst;
pub mod cost;
pub mod demand;
pub mod detail;
pub mod drain;
pub mod enforce;
pub mod gauge;
pub mod guard;
pub mod injection;
pub mod keys;
pub mod node;
pub mod ownership;
pub mod pod;
pub mod policy;
pub mod process;
pub mod publish;
pub mod quantity;
pub mod rank;
pub mod retry;
pub mod scale_down;
pub mod sweep;
#[cfg(test)]
mod testing;
pub mod text;
pub mod time;
pub mod verdict;
pub mod wire;
pub mod worker;
