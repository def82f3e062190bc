//! All that the agent knows of its node. None of it is stored: a restart rebuilds it from the pods.

use crate::Agent;
use crate::entry::Entry;
use idlefirst_core::node::Node;
use idlefirst_core::pod::Pod;
use idlefirst_core::publish;
use idlefirst_core::rank::{self, NodeRank, RankKeeper, Standing};
use idlefirst_core::time::Moment;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Default)]
pub struct State {
    /// Every pod of the node, by UID. Those that are not managed count towards its fullness.
    pub pods: BTreeMap<String, Box<Entry>>,
    node: Option<Node>,
    pods_listed: bool,
    node_listed: bool,
    ranks: RankKeeper,
    /// None once pods have changed.
    fullness: Option<f64>,
    last_tick: Option<Moment>,
    /// Since when one pod or another has held the node. A restart goes back only to the oldest present holder.
    pub held_since: Option<Moment>,
}

/// What judging one pod needs from outside it.
pub struct Context<'a> {
    pub agent: &'a Arc<Agent>,
    pub now: Moment,
    pub node: Option<&'a Node>,
    pub rank: Option<NodeRank>,
    /// False until both lists are in: a cost without its rank would have to be written twice.
    pub synced: bool,
}

impl Context<'_> {
    pub fn node_addresses(&self) -> Vec<IpAddr> {
        let listed = self.node.into_iter().flat_map(|node| &node.status.addresses);
        listed.filter_map(|listed| listed.address.parse().ok()).chain([self.agent.config.node_ip]).collect()
    }
}

impl State {
    pub fn is_synced(&self) -> bool {
        self.pods_listed && self.node_listed
    }

    pub fn split<'a>(&'a mut self, agent: &'a Arc<Agent>) -> (&'a mut BTreeMap<String, Box<Entry>>, Context<'a>) {
        let synced = self.is_synced() && self.last_tick.is_some();
        (&mut self.pods, Context { agent, now: agent.now(), node: self.node.as_ref(), rank: self.ranks.rank(), synced })
    }

    /// None if the pod is not known.
    pub fn with<T>(&mut self, uid: &str, agent: &Arc<Agent>, act: impl FnOnce(&mut Entry, &Context) -> T) -> Option<T> {
        let (pods, context) = self.split(agent);
        pods.get_mut(uid).map(|entry| act(entry, &context))
    }

    pub fn apply(&mut self, pod: Pod, agent: &Arc<Agent>) {
        self.fullness = None;
        if self.pods_listed && !self.pods.contains_key(&pod.metadata.uid) {
            self.ranks.note_pod_arrived();
        }
        let (pods, context) = self.split(agent);
        match pods.get_mut(&pod.metadata.uid) {
            Some(entry) => entry.update(pod, &context),
            None => drop(pods.insert(pod.metadata.uid.clone(), Box::new(Entry::new(pod, &context)))),
        }
    }

    pub fn remove(&mut self, uid: &str, agent: &Arc<Agent>) {
        self.fullness = None;
        self.with(uid, agent, Entry::note_gone);
    }

    /// After a list: what it lacks was deleted while the watch was down.
    pub fn keep_only(&mut self, listed: &HashSet<String>, agent: &Arc<Agent>) {
        for uid in self.pods.keys().filter(|uid| !listed.contains(*uid)).cloned().collect::<Vec<_>>() {
            self.remove(&uid, agent);
        }
        if !std::mem::replace(&mut self.pods_listed, true) {
            let live = self.pods.values().filter(|entry| !entry.pod.is_deleted());
            let published = live.filter_map(|entry| publish::published(&entry.pod)?.node).next();
            self.ranks = RankKeeper::resume(published, agent.now());
            tracing::info!(pods = self.pods.len(), "synced");
        }
    }

    pub fn set_node(&mut self, node: Node, agent: &Arc<Agent>) {
        (self.node, self.fullness) = (Some(node), None);
        if self.last_tick.is_some() {
            self.rank_node(agent);
            let (pods, context) = self.split(agent);
            pods.values_mut().for_each(|entry| entry.evaluate(&context));
        }
    }

    pub fn note_node_listed(&mut self) {
        self.node_listed = true;
    }

    fn rank_node(&mut self, agent: &Agent) {
        let Some(node) = &self.node else { return };
        let present = self.pods.values().filter(|entry| !entry.gone).map(|entry| &entry.pod);
        let standing = Standing {
            node,
            autoscaled_labels: &agent.config.autoscaled_labels,
            fullness: *self.fullness.get_or_insert_with(|| rank::fullness(node, present)),
            in_use: self.pods.values().any(|entry| entry.holds_rank()),
        };
        self.ranks.update(&standing, agent.now());
    }

    pub fn tick(&mut self, agent: &Arc<Agent>) {
        if !self.is_synced() {
            return;
        }
        self.rank_node(agent);
        let now = agent.now();
        let last_tick = self.last_tick.replace(now).unwrap_or(now);
        let (pods, context) = self.split(agent);
        pods.retain(|_, entry| {
            entry.tick(&context);
            !entry.is_over()
        });
        let oldest = pods.values().filter_map(|entry| entry.holds_node_since()).min();
        self.held_since = oldest.map(|oldest| self.held_since.map_or(oldest, |since| since.min(oldest)));
        if oldest.is_some() {
            agent.metrics.node_held_seconds.inc_by(now.since(last_tick).as_secs_f64());
        }
    }
}
