//! The real program, with no cluster. A PID namespace stands for a container, and a scripted server for the agent.

mod drains;
mod holds;
mod pod;
mod race;
mod server;
mod snippets;
mod stops;
