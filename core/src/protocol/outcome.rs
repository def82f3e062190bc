//! Why a hook stopped waiting.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// No work was left.
    Idle,
    /// The stopped worker has gone.
    Exited,
    /// The pod's own shutdown began with jobs in flight, for the worker to finish them.
    Signalled,
    /// It only waited for other hooks: its container is not measured, or the pod is no longer managed.
    Followed,
    /// It reached the drain timeout.
    TimedOut,
    /// It reached the deletion's deadline, less the app's own grace.
    Deadline,
    Forced,
    /// The kubelet is stopping the container with no deletion, and with a grace that cannot be known.
    NotDeleted,
    /// It reached the limit for a pod that is `unknown` and was never seen busy.
    NeverKnown,
    /// An operator released the pod, or paused idlefirst. The hook itself takes that for a timeout.
    Released,
    /// The node is about to go. The hook itself takes that for a timeout too.
    NodeEnd,
    #[default]
    #[serde(other)]
    Other,
}

impl Outcome {
    /// Why the pod's own shutdown began when it did.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Idle => "released: no work is left",
            Self::Exited => "released: the worker has exited",
            Self::Signalled => "released: the worker is left to finish its jobs on the kubelet's signal",
            Self::Followed | Self::Other => "released",
            Self::TimedOut => "stopped waiting at the drain timeout",
            Self::Deadline => "stopped waiting, since the deletion's grace period allows no more",
            Self::Forced => "stopped waiting, since the pod was force-deleted",
            Self::NotDeleted => "stopped waiting, since the container is being stopped with no deletion",
            Self::NeverKnown => "stopped waiting, since the pod was never seen working and its state is unknown",
            Self::Released => "stopped waiting, since the pod was released, or idlefirst paused",
            Self::NodeEnd => "stopped waiting, since the node is about to end",
        }
    }
}
