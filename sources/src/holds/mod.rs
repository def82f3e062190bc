//! Holds: files in the pod's shared volume by which the app says that it works.
//!
//! A taker makes its hold and then reads the gate; a hook closes the gate and then reads the holds. At least one of
//! them sees the other, so a job is either refused or waited for, and neither side ever waits for the other.
//! A hold is an empty file, so it can be taken on a full volume.

mod files;
mod locks;
mod states;
mod volume;

pub use files::{Count, Expiry, Holds};
pub use states::HookStates;
pub use volume::Volume;
