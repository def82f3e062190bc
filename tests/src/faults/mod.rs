//! What can go wrong around a pod, done to the real thing and then undone.
//!
//! | Fault | How |
//! |---|---|
//! | The agent is killed, frozen, rolled out or deleted; the sidecar is killed | signals, and changes to the DaemonSet |
//! | The controller is down; the kubelet, containerd or the API server restarts | stopped, then started |
//! | The API server is cut off from a node, or slow | packets dropped; etcd frozen |
//! | It answers 429, or 410 | a priority level with no seat free; a restart while the agent is frozen |
//! | The shared volume is full | remounted at the size that it has |
//! | The clock is an hour ahead or behind | the agent's code runs from another time of day. `make test-vm` sets a whole node's clock |

mod agent;
mod api_server;
mod pod;

use std::time::{Duration, SystemTime};

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use serde_json::json;

use crate::{PodExt, SYSTEM_NAMESPACE, Setup, Test, eventually, secs};
pub use pod::PodFault;

/// Keeps the agent off one node, where a change to the DaemonSet would restart it on all.
const NO_AGENT: &str = "no-agent";
const SKEW: Duration = secs(3600);
const AGENT: &str = "/idlefirst-agent";

/// None of these may cut a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    AgentKilled,
    AgentFrozen,
    /// On every node.
    AgentRolledOut,
    AgentDeleted,
    AgentClockAhead,
    AgentClockBehind,
    SidecarsKilled,
    VolumesFull,
    ControllerDown,
    RuntimeRestarted,
    KubeletRestarted,
    ApiServerRestarted,
    ApiServerCutOff,
    /// etcd is frozen, so that calls hang.
    ApiServerSlow,
    /// Priority and Fairness answers the agents with 429.
    ApiServerThrottles,
    /// The agent sleeps through a restart of the API server, which then answers its watch with 410.
    WatchExpired,
}

impl Fault {
    pub const ALL: [Self; 16] = {
        use Fault::*;
        [
            AgentKilled,
            AgentFrozen,
            AgentRolledOut,
            AgentDeleted,
            AgentClockAhead,
            AgentClockBehind,
            SidecarsKilled,
            VolumesFull,
            ControllerDown,
            RuntimeRestarted,
            KubeletRestarted,
            ApiServerRestarted,
            ApiServerCutOff,
            ApiServerSlow,
            ApiServerThrottles,
            WatchExpired,
        ]
    };

    /// Whether the test itself can call the API server meanwhile.
    pub fn leaves_the_api(self) -> bool {
        !matches!(self, Self::ApiServerRestarted | Self::ApiServerSlow | Self::WatchExpired)
    }

    /// Whether the node's agent can publish nothing meanwhile.
    pub fn silences_the_agent(self) -> bool {
        use Fault::*;
        !self.leaves_the_api() || matches!(self, AgentFrozen | AgentDeleted | ApiServerCutOff | ApiServerThrottles)
    }
}

impl Setup {
    /// For `Test::during`.
    pub fn faults(self) -> Self {
        let term = "agent.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0]";
        let rule = format!("{term}.matchExpressions[0]");
        self.audit()
            .value("controller.replicas=1")
            .value(&format!("{rule}.key={NO_AGENT},{rule}.operator=DoesNotExist"))
    }
}

impl Test {
    /// Runs `meanwhile` under the fault, and returns once the cluster is whole again. It needs `Setup::faults`.
    #[track_caller]
    pub fn during(&self, fault: Fault, node: &str, meanwhile: impl FnOnce()) {
        self.require_private();
        let agent = self.agent(node);
        match fault {
            Fault::AgentKilled => {
                self.process(node, AGENT).signal("KILL");
                meanwhile();
                eventually("the agent has restarted", || self.agent(node).restarts() > agent.restarts());
            }
            Fault::AgentFrozen => self.process(node, AGENT).frozen(meanwhile),
            Fault::AgentRolledOut => self.while_agents_roll_out(meanwhile),
            Fault::AgentDeleted => self.without_agent(node, meanwhile),
            Fault::AgentClockAhead => self.with_agent_at(node, || SystemTime::now() + SKEW, meanwhile),
            Fault::AgentClockBehind => self.with_agent_at(node, || SystemTime::now() - SKEW, meanwhile),
            Fault::SidecarsKilled => {
                self.on_node(
                    node,
                    "pgrep --full '^[^ ]*/drain-hook sidecar' | xargs --no-run-if-empty kill -KILL || true",
                );
                meanwhile();
            }
            Fault::VolumesFull => self.with_full_volumes(node, meanwhile),
            Fault::ControllerDown => {
                self.scale_controller(0);
                eventually("the controller is gone", || self.system_pods("controller").iter().all(|p| !p.is_ready()));
                meanwhile();
                self.scale_controller(1);
                self.controllers();
            }
            Fault::RuntimeRestarted => self.while_stopped(node, "containerd", meanwhile),
            Fault::KubeletRestarted => self.while_stopped(node, "kubelet", meanwhile),
            Fault::ApiServerRestarted => self.without_api_server(meanwhile),
            Fault::ApiServerCutOff => self.while_cut_off(node, meanwhile),
            Fault::ApiServerSlow => self.while_etcd_is_frozen(meanwhile),
            Fault::ApiServerThrottles => self.while_throttled(meanwhile),
            Fault::WatchExpired => self.while_the_watch_expires(node, meanwhile),
        }
        self.agent(node);
    }

    /// Shrinks each pod's shared volume to what it holds.
    fn with_full_volumes(&self, node: &str, meanwhile: impl FnOnce()) {
        let each = |command: &str| {
            let volumes = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/idlefirst";
            self.on_node(node, &format!("for volume in {volumes}; do {command}; done 2>/dev/null; true"))
        };
        let shrink = "mount -o remount,size=$(($(df -k --output=used $volume | tail -1) + 4))k $volume";
        let full = each(&format!("{shrink} && ! head -c 1M /dev/zero >$volume/filler && echo $volume"));
        assert!(!full.is_empty(), "no volume was filled");
        meanwhile();
        each("rm $volume/filler; mount -o remount,size=1g $volume");
    }

    fn scale_controller(&self, replicas: usize) {
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), SYSTEM_NAMESPACE);
        self.patch_in(&deployments, "idlefirst-controller", &json!({"spec": {"replicas": replicas}}));
    }

    fn while_stopped(&self, host: &str, program: &str, meanwhile: impl FnOnce()) {
        self.stop(host, program);
        meanwhile();
        self.start(host, program);
    }
}
