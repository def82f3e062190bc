//! The few fields of a Pod that idlefirst reads. The rest is skipped while parsing, which keeps caches small.

use crate::objects::extended::Extended;
use crate::objects::injection::{HookSpec, UNDELETED_DRAIN};
use crate::objects::keys;
use crate::objects::managed_fields::Owners;
use crate::objects::quantity::Quantity;
use crate::objects::time::Moment;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

pub type Strings = BTreeMap<String, String>;

/// Reads a null as the type's default. Manifests often hold `annotations:` with nothing under it, which is a null in
/// YAML.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Reads a list that is kept for as long as its pod. Most have one item, and parsing leaves room for four.
fn short_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    or_empty(deserializer).map(|list: Box<[T]>| list.into_vec())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[serde(deserialize_with = "or_empty")]
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(deserialize_with = "or_empty")]
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Moment>,
    pub deletion_timestamp: Option<Moment>,
    pub deletion_grace_period_seconds: Option<u64>,
    #[serde(deserialize_with = "or_empty")]
    pub labels: Strings,
    /// Only the annotations that pass `keys::is_relevant` are kept.
    #[serde(deserialize_with = "relevant_annotations")]
    pub annotations: Strings,
    #[serde(deserialize_with = "short_list")]
    pub owner_references: Vec<Owner>,
    #[serde(rename = "managedFields")]
    pub owners: Owners,
}

fn relevant_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Strings, D::Error> {
    let mut annotations: Strings = or_empty(deserializer)?;
    annotations.retain(|key, _| keys::is_relevant(key));
    Ok(annotations)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub host_network: bool,
    pub termination_grace_period_seconds: Option<u64>,
    active_deadline_seconds: Option<u32>,
    pub restart_policy: Option<String>,
    #[serde(deserialize_with = "short_list")]
    pub containers: Vec<Container>,
    /// The pod-level resources, as opposed to those of each container.
    #[serde(deserialize_with = "or_empty")]
    pub resources: Resources,
    #[serde(deserialize_with = "short_list")]
    pub init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_empty")]
    topology_spread_constraints: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_empty")]
    affinity: Affinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    #[serde(deserialize_with = "or_empty")]
    pod_anti_affinity: BTreeMap<String, Option<Vec<IgnoredAny>>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    #[serde(deserialize_with = "or_empty")]
    pub resources: Resources,
    restart_policy: Option<String>,
    /// Our hook's flags, if this container's preStop is our hook.
    #[serde(rename = "lifecycle", deserialize_with = "our_hook")]
    pub hook: Option<Box<HookSpec>>,
    #[serde(rename = "resizePolicy", deserialize_with = "restarts_on_resize")]
    pub restarts_on_resize: RestartsOnResize,
    liveness_probe: Option<Probe>,
    startup_probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    termination_grace_period_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RestartsOnResize {
    pub cpu: bool,
    pub memory: bool,
}

fn restarts_on_resize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RestartsOnResize, D::Error> {
    let rules: Vec<serde_json::Value> = or_empty(deserializer)?;
    let on =
        |name| rules.iter().any(|rule| rule["resourceName"] == name && rule["restartPolicy"] == "RestartContainer");
    Ok(RestartsOnResize { cpu: on("cpu"), memory: on("memory") })
}

fn our_hook<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<HookSpec>>, D::Error> {
    let lifecycle = serde_json::Value::deserialize(deserializer)?;
    let command = lifecycle.pointer("/preStop/exec/command").and_then(|words| Vec::<String>::deserialize(words).ok());
    Ok(command.as_deref().and_then(HookSpec::from_command).map(Box::new))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(deserialize_with = "or_empty")]
    pub requests: Amounts,
    #[serde(deserialize_with = "or_empty")]
    pub limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Amounts {
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    #[serde(flatten)]
    pub extended: Extended,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "SentStatus")]
pub struct Status {
    pub phase: Phase,
    pod_ips: Vec<Address>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
    pub host_ip: String,
    start_time: Option<Moment>,
    /// When the pod became Ready, or None if it is not Ready. It is the epoch if the condition gives no time.
    pub ready_since: Option<Moment>,
    pub pending_resize: Option<PendingResize>,
}

/// Why the kubelet has not applied a resize.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingResize {
    Deferred,
    Infeasible,
}

/// The status as the API server sends it. `Status` keeps only two facts from its list of conditions.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SentStatus {
    phase: Phase,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Address>,
    #[serde(deserialize_with = "short_list")]
    container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "short_list")]
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
    #[serde(rename = "hostIP")]
    host_ip: String,
    start_time: Option<Moment>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
    last_transition_time: serde_json::Value,
}

impl From<SentStatus> for Status {
    fn from(sent: SentStatus) -> Self {
        let conditions = sent.conditions.unwrap_or_default();
        let holding = |name: &str| conditions.iter().find(|one| one.r#type == name && one.status == "True");
        let ready_since =
            holding("Ready").map(|ready| Moment::deserialize(&ready.last_transition_time).unwrap_or_default());
        let pending_resize = holding("PodResizePending").map(|pending| match pending.reason.as_deref() {
            Some("Infeasible") => PendingResize::Infeasible,
            _ => PendingResize::Deferred,
        });
        Self {
            phase: sent.phase,
            pod_ips: sent.pod_ips,
            container_statuses: sent.container_statuses,
            init_container_statuses: sent.init_container_statuses,
            ephemeral_container_statuses: sent.ephemeral_container_statuses,
            host_ip: sent.host_ip,
            start_time: sent.start_time,
            ready_since,
            pending_resize,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Deserialize)]
struct Address {
    ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub name: String,
    #[serde(rename = "containerID")]
    container_id: String,
    state: ContainerState,
    #[serde(rename = "restartCount")]
    pub restarts: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<Running>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Moment>,
}

impl ContainerStatus {
    /// Gives when the container started, or None if it is not running.
    pub fn started_at(&self) -> Option<Moment> {
        self.state.running?.started_at
    }

    /// Gives the container's ID without a scheme such as `containerd://`, or None if it is not running.
    pub fn running_id(&self) -> Option<&str> {
        self.state.running?;
        self.container_id.split_once("://").map(|(_, id)| id)
    }
}

impl Container {
    /// Whether this init container is a native sidecar. The answer means nothing for a regular container.
    pub fn is_native_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }

    /// Gives the grace that a failed probe would have left this container before injection added `UNDELETED_DRAIN` to
    /// it. If the container has both a liveness and a startup probe, this is the longer of the two.
    pub fn own_probe_grace(&self) -> Option<Duration> {
        let injected = [self.liveness_probe, self.startup_probe].into_iter().flatten();
        let longest = injected.filter_map(|probe| probe.termination_grace_period_seconds).max()?;
        Duration::from_secs(longest.into()).checked_sub(UNDELETED_DRAIN)
    }
}

impl Pod {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_batch(&self) -> bool {
        self.controller().is_some_and(|owner| owner.kind == "Job" && owner.api_version.starts_with("batch/"))
    }

    /// Whether a deletion of this pod is meant to cancel its work. That holds for a batch Job's pod, and for a pod that
    /// runs to completion and has its mode only from its namespace.
    pub fn is_task(&self) -> bool {
        let restarts = self.spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always");
        self.is_batch() || (!restarts && self.annotation(keys::MODE_FROM).is_some())
    }

    pub fn never_restarts(&self) -> bool {
        self.spec.restart_policy.as_deref() == Some("Never")
    }

    /// Whether the kubelet can stop a running container with the pod's whole grace period, and show nothing of that in the
    /// pod. A resize does so. So does a failed probe if the pod never restarts, since the kubelet then ends the whole pod.
    pub fn may_be_stopped_unseen(&self) -> bool {
        self.long_lived().any(|own| {
            let is_probed = own.liveness_probe.is_some() || own.startup_probe.is_some();
            own.restarts_on_resize.cpu || own.restarts_on_resize.memory || (is_probed && self.never_restarts())
        })
    }

    /// Gives the kind and the name that people know the pod's workload by. For a Deployment's pod that is the
    /// Deployment, and not its ReplicaSet.
    pub fn workload(&self) -> (&str, &str) {
        // A ReplicaSet is named after its owner, with a hash at the end. Each pair is the label that holds such a hash,
        // and the kind of owner that sets it.
        let hashes = [("pod-template-hash", "Deployment"), ("rollouts-pod-template-hash", "Rollout")];
        let Some(owner) = self.controller() else { return ("Pod", &self.metadata.name) };
        if owner.kind != "ReplicaSet" {
            return (&owner.kind, &owner.name);
        }
        let above = hashes.into_iter().find_map(|(label, kind)| {
            Some((kind, owner.name.strip_suffix(self.metadata.labels.get(label)?)?.strip_suffix('-')?))
        });
        above.unwrap_or((&owner.kind, &owner.name))
    }

    /// Whether the pod is a DaemonSet's or a static one. Such a pod goes only when its node does.
    pub fn is_bound_to_node(&self) -> bool {
        self.controller().is_some_and(|owner| matches!(owner.kind.as_str(), "DaemonSet" | "Node"))
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Gives when the pod was first deleted, by the API server's clock. `deletionTimestamp` itself is the end of the
    /// grace period.
    pub fn first_deletion(&self) -> Option<Moment> {
        Some(self.metadata.deletion_timestamp? - Duration::from_secs(self.metadata.deletion_grace_period_seconds?))
    }

    /// Gives the time at which the kubelet stops the pod because of `activeDeadlineSeconds`.
    pub fn active_deadline(&self) -> Option<Moment> {
        Some(self.status.start_time? + Duration::from_secs(self.spec.active_deadline_seconds?.into()))
    }

    pub fn exit_code(&self, container: &str) -> Option<i32> {
        let status = self.status.container_statuses.iter().find(|status| status.name == container)?;
        Some(status.state.terminated?.exit_code)
    }

    /// Whether this is an init container that runs to its end before the app starts.
    pub fn is_init(&self, container: &str) -> bool {
        self.spec.init_containers.iter().any(|init| init.name == container && !init.is_native_sidecar())
    }

    /// Whether the app has yet to start, and an init container may be at work.
    pub fn is_initializing(&self) -> bool {
        self.status.phase == Phase::Pending && self.spec.init_containers.iter().any(|init| !init.is_native_sidecar())
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether the pod has topology spread constraints or anti-affinity rules.
    pub fn spreads(&self) -> bool {
        !self.spec.topology_spread_constraints.is_empty()
            || self.spec.affinity.pod_anti_affinity.values().flatten().any(|rules| !rules.is_empty())
    }

    /// Gives the hook of the first container that has one. The flags that describe the whole pod are the same in every
    /// container's hook.
    pub fn hook(&self) -> Option<&HookSpec> {
        self.spec.containers.iter().find_map(|container| container.hook.as_deref())
    }

    pub fn hook_of(&self, container: &str) -> Option<&HookSpec> {
        self.long_lived().find(|own| own.name == container)?.hook.as_deref()
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.status.pod_ips.iter().filter_map(|address| address.ip.parse().ok())
    }

    /// The name and ID of each running container, init and ephemeral containers included.
    pub fn running(&self) -> impl Iterator<Item = (&str, &str)> {
        let Status { container_statuses, init_container_statuses, ephemeral_container_statuses, .. } = &self.status;
        let statuses = container_statuses.iter().chain(init_container_statuses).chain(ephemeral_container_statuses);
        statuses.filter_map(|status| Some((status.name.as_str(), status.running_id()?)))
    }

    /// The containers that run side by side: regular ones and native sidecars.
    pub fn long_lived(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(self.spec.init_containers.iter().filter(|init| init.is_native_sidecar()))
    }
}
