//! The index with no cluster: `FakeNode` plays the API server, the clock and the tasks.

mod consolidation;
mod counting;
mod drain;
mod fake_node;
mod grace;
mod pods;
mod publishing;
mod recovery;
