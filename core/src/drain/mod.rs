//! The decisions that end a pod. `machine` makes them, and the other modules work out the facts that it goes by.

pub mod containers;
pub mod deadline;
pub mod hook_state;
pub mod machine;
pub mod node_end;
pub mod peers;
pub mod plan;
pub mod result;
pub mod stop_target;
pub mod survey;
mod turnover;
