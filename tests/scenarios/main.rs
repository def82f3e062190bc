//! End-to-end scenarios on a real cluster, a module for each topic. See docs/testing.md.

mod agent_api;
mod bad_input;
mod controller;
mod drain;
mod faults;
mod giving_way;
mod grace;
mod harness;
mod holds;
mod job_protection;
mod nodes;
mod operator;
mod real_servers;
mod real_workers;
mod release;
mod scale;
mod scale_down;
mod scaling;
mod stop_actions;
mod vm;
mod waiting_work;
