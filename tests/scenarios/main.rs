//! End-to-end scenarios on a real cluster, a module for each topic. See docs/testing.md.

mod agent_api;
mod bad_input;
mod controller;
mod deadlines;
mod differential;
mod drain;
mod faults;
mod grace;
mod hangs;
mod harness;
mod holds;
mod job_protection;
mod manual;
mod nodes;
mod operator;
mod real_programs;
mod release;
mod results;
mod scale;
mod scale_down;
mod scaling;
mod seeing_work;
mod stop_actions;
mod upgrade;
mod vm;
mod waiting_work;
