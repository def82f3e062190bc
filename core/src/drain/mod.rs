//! The decisions of a drain, for the hook and for the agent.

pub mod agent_session;
pub mod completion;
pub mod deadline;
pub mod grace;
pub mod hook_state;
pub mod hook_trace;
pub mod peers;
pub mod stop_target;
pub mod termination;
