//! What the index gives each pod's entry, and what the entry may ask for in return.

use super::counters::Counters;
use super::tallies::Tallies;
use crate::Config;
use idlefirst_core::burst::Workload;
use idlefirst_core::drain::containers::Action;
use idlefirst_core::objects::limits::Limits;
use idlefirst_core::objects::namespace::Defaults;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{Inherited, Source};
use idlefirst_core::protocol::reader::{Order, Phase};
use idlefirst_core::ranking::node_rank::NodeRank;
use idlefirst_core::status::detail::Findings;
use idlefirst_k8s::events::{Event, ObjectReference, reference};
use idlefirst_sources::cgroup::Cgroup;
use idlefirst_sources::probe::{Probe, Target};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use tokio::sync::watch;

/// Work for `tasks`. Where there is a result, it comes back through the method of `Entry` that is named.
#[derive(Debug)]
pub enum Effect {
    Record(Box<ObjectReference>, Event),
    /// `Index::next_write` may have one.
    Write,
    /// Some pod's `next_burst_step` has one.
    Resize,
    /// `note_cgroup`.
    FindCgroup {
        uid: String,
        container_id: String,
    },
    /// Which program runs in this container: `note_program`.
    Recognise {
        uid: String,
        cgroup: Cgroup,
        seen: u64,
    },
    /// `note_survey`.
    Survey {
        uid: String,
        asked_at: Moment,
    },
    /// `note_measurement`, again and again.
    Probe(Probing),
    /// `note_live_read`, or `Index::remove`.
    LiveRead(PodRef),
    /// The kubelet's `Killing` Events about the pod: `note_killing`.
    ListKillings(PodRef),
    /// `note_enforcement`.
    Enforce(PodRef, Action),
    /// The node has begun or ceased to leave. While it leaves, its Events are followed: `Index::note_node_event`.
    FollowNodeEvents(bool),
    /// Writes them into the pod, if it still has this version.
    Label(PodRef, String, Inherited),
}

#[derive(Clone, Debug)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodRef {
    pub fn of(Pod { metadata, .. }: &Pod) -> Self {
        Self { namespace: metadata.namespace.clone(), name: metadata.name.clone(), uid: metadata.uid.clone() }
    }
}

#[derive(Debug)]
pub struct Probing {
    pub uid: String,
    pub source: Source,
    pub by: ReadBy,
    /// It is sent again when a reading is wanted soon, and closes when none is wanted.
    pub wanted: watch::Receiver<Phase>,
}

#[derive(Debug)]
pub enum ReadBy {
    Agent(Arc<dyn Probe>, Arc<Target>),
    Reader(Box<Order>),
}

pub struct Context<'a> {
    pub config: &'a Config,
    pub counters: &'a Counters,
    pub tallies: &'a mut Tallies,
    pub is_paused: bool,
    /// Those that have the label or a cap.
    pub namespaces: &'a BTreeMap<String, Defaults>,
    /// The workloads that have a loaded, raised pod here, each with its namespace.
    pub bursting: &'a [(String, Workload)],
    pub effects: &'a mut Vec<Effect>,
    pub agent_started: Moment,
    pub now: Moment,
    pub node: Option<&'a Node>,
    /// When the node will be gone, if a sign has told.
    pub node_ends_at: Option<Moment>,
    pub rank: Option<NodeRank>,
    /// See `protection::consolidation`.
    pub window_is_open: bool,
    /// False until both lists are in: a cost without its rank would have to be written twice.
    pub synced: bool,
}

impl Context<'_> {
    /// Whether its work is no longer waited for.
    pub fn lets_go(&self, pod: &Pod, findings: &Findings) -> bool {
        self.is_paused || findings.is_released(pod)
    }

    pub fn limits(&self, pod: &Pod, findings: &Findings) -> Limits {
        let usual = || self.config.limits().within(self.namespaces.get(&pod.metadata.namespace));
        if self.lets_go(pod, findings) { Limits::NOTHING } else { usual() }
    }

    pub fn node_addresses(&self) -> Vec<IpAddr> {
        let listed = self.node.into_iter().flat_map(|node| &node.status.addresses);
        listed.filter_map(|listed| listed.address.parse().ok()).chain([self.config.node_ip]).collect()
    }

    pub fn record(&mut self, pod: &Pod, events: impl IntoIterator<Item = Event>) {
        self.effects.extend(events.into_iter().map(|event| Effect::Record(reference(pod).into(), event)));
    }
}
