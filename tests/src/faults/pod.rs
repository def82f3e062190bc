//! Faults of one pod.

use kube::ResourceExt;

use crate::{Pod, Test, WORKER_PORT};

/// What can be done to one pod. Each may cut its job, with or without idlefirst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodFault {
    OutOfMemory,
    FailedLiveness,
    ForceDelete,
    /// A deletion with 5 s of grace.
    ShortGrace,
}

impl Test {
    /// For `OutOfMemory` the worker needs a memory limit, and for `FailedLiveness` a probe: see `Workload::fragile`.
    pub fn break_pod(&self, pod: &Pod, fault: PodFault) {
        let call = |path| drop(self.call_pod(pod, WORKER_PORT, "POST", path, ""));
        let delete = |seconds| {
            let parameters = kube::api::DeleteParams::default().grace_period(seconds);
            drop(self.block_on(self.api::<Pod>().delete(&pod.name_any(), &parameters)));
        };
        match fault {
            PodFault::OutOfMemory => call("/bloat"),
            PodFault::FailedLiveness => call("/sicken"),
            PodFault::ForceDelete => delete(0),
            PodFault::ShortGrace => delete(5),
        }
    }
}
