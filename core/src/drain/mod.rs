//! The decisions of a drain, for the hook and for the agent.

pub mod agent_session;
pub mod completion;
pub mod deadline;
pub mod grace_kill;
pub mod hook_state;
pub mod peers;
pub mod stop_target;
