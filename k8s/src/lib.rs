//! What the programs that talk to the API server share.

pub mod burst;
pub mod client;
pub mod events;
pub mod pause;
pub mod process;
pub mod slim;
pub mod watch;
