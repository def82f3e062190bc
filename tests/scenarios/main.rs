//! End-to-end scenarios on a real cluster, a module for each topic. See docs/testing.md.

mod harness;
mod holds;
mod nodes;
mod stop_actions;
mod waiting_work;
