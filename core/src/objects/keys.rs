//! Every label, annotation and taint that idlefirst reads or writes, and its ports.

/// The label that opts a pod in.
pub const MODE: &str = "idlefirst.io/mode";
/// The prefix of the annotations that a workload sets; `policy::Setting` lists them.
pub const SETTING_PREFIX: &str = "idlefirst.io/";
/// What injection added and replaced, so that it can be redone or undone.
pub const INJECTION: &str = "hook.idlefirst.io/injection";
/// Set to `namespace` on a pod that had no mode label of its own.
pub const MODE_FROM: &str = "hook.idlefirst.io/mode-from";
/// On a workload or its template: the checks that `doctor` leaves out for it.
pub const DOCTOR_IGNORE: &str = "doctor.idlefirst.io/ignore";
/// On a pod: `kubectl idlefirst release` has ended its protection and its drain. The value is the time of that command,
/// so a new value means that it was run again.
pub const RELEASED: &str = "control.idlefirst.io/released";
/// On a pod: why it has `busy-until`.
pub const HOLD_REASON: &str = "control.idlefirst.io/reason";
/// On a workload: the fields that `adopt` has changed for the time being, and has yet to put back.
pub const ADOPTING: &str = "control.idlefirst.io/adopting";
/// On a namespace: caps that its pods cannot raise.
pub const MAX_DRAIN_TIMEOUT: &str = "idlefirst.io/max-drain-timeout";
pub const MAX_PROTECT_FOR: &str = "idlefirst.io/max-protect-for";
pub const CAPS: [&str; 2] = [MAX_DRAIN_TIMEOUT, MAX_PROTECT_FOR];
/// On a namespace that is paused: its own caps, as JSON, for `resume` to put back.
pub const CAPS_BEFORE_PAUSE: &str = "control.idlefirst.io/paused";
/// idlefirst is paused while its namespace has a ConfigMap of this name.
pub const PAUSE: &str = "idlefirst-pause";
/// On a Node: the controller has set `DO_NOT_DISRUPT` there for a draining pod. Without this mark the controller could
/// not tell its own key from one that was set by hand.
pub const NODE_DRAINING: &str = "status.idlefirst.io/draining";

pub const STATE: &str = "status.idlefirst.io/state";
pub const DETAIL: &str = "status.idlefirst.io/detail";
/// Records a pod's own CPU request during a burst. The webhook sets it too, so the agent writes it with a patch and not
/// by server-side apply.
pub const BURST: &str = "status.idlefirst.io/burst";
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_EVICT: &str = "karpenter.sh/do-not-evict";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The keys that hold a node, each with the value that does so.
pub const PROTECTION: [(&str, &str); 3] = [(DO_NOT_DISRUPT, "true"), (SAFE_TO_EVICT, "false"), (DO_NOT_EVICT, "true")];
/// Every annotation that the agent writes by server-side apply.
pub const PUBLISHED: [&str; 6] = [STATE, DETAIL, DELETION_COST, DO_NOT_DISRUPT, SAFE_TO_EVICT, DO_NOT_EVICT];
/// The agent's name in `managedFields`.
pub const FIELD_MANAGER: &str = "idlefirst-agent";

pub const KARPENTER_NODE_POOL: &str = "karpenter.sh/nodepool";
pub const KARPENTER_V1ALPHA5_PROVISIONER: &str = "karpenter.sh/provisioner-name";
pub const KARPENTER_TAINT: &str = "karpenter.sh/disrupted";
pub const KARPENTER_V1BETA1_TAINT: &str = "karpenter.sh/disruption";
pub const SPOT_TAINT: &str = "aws-node-termination-handler/spot-itn";
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub const AUTOSCALER_CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";

pub const AGENT_PORT: u16 = 9477;
pub const SIDECAR_PORT: u16 = 9478;

/// Whether an annotation is one that idlefirst reads. The rest are dropped from the caches, since they can take up 256
/// KB for each pod.
pub fn is_relevant(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain.ends_with("idlefirst.io")) || PUBLISHED.contains(&key)
}
