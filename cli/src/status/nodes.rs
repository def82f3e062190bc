//! What holds each node, and until when.

use std::collections::BTreeMap;

use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::work::State;
use serde::Serialize;

use super::{PodRow, Verdicts};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: String,
    /// Cordoned, or being taken by an autoscaler. None if Nodes cannot be read.
    pub leaving: Option<bool>,
    pub busy: usize,
    pub idle: usize,
    pub unknown: usize,
    /// The one that may last longest comes first.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub namespace: String,
    pub name: String,
    pub by: Hold,
    pub since: Option<Moment>,
    /// At the latest. None if it has no limit.
    pub until: Option<Moment>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    /// idlefirst's protection.
    Work,
    /// Whatever empties the node waits for a terminating pod.
    Drain,
    /// Protection that someone else has set.
    Hand,
}

fn holder(row: &PodRow) -> Option<Holder> {
    let draining = if row.hooked { row.drain } else { None };
    let (by, since, until, reason) = match (draining, row.protected_by_hand, row.held()) {
        (Some(drain), ..) => (Hold::Drain, Some(drain.since), Some(drain.deadline), row.reason.clone()),
        (None, Some(key), _) => (Hold::Hand, None, None, format!("{key} was set by someone else")),
        (None, None, Some(held)) => (Hold::Work, Some(held.since), Some(held.until), row.reason.clone()),
        (None, None, None) => return None,
    };
    Some(Holder { namespace: row.namespace.clone(), name: row.name.clone(), by, since, until, reason })
}

/// Pods that idlefirst does not manage count too, since they can hold a node all the same.
pub fn by_node<'a>(pods: impl IntoIterator<Item = &'a Pod>, nodes: &[Node], verdicts: &Verdicts) -> Vec<NodeRow> {
    let known = |node: &Node| NodeRow {
        name: node.metadata.name.clone(),
        leaving: Some(node.is_leaving()),
        ..NodeRow::default()
    };
    let mut rows: BTreeMap<_, _> = nodes.iter().map(|node| (node.metadata.name.as_str(), known(node))).collect();
    for pod in pods.into_iter().filter(|pod| !pod.spec.node_name.is_empty() && !pod.is_finished()) {
        let name = &pod.spec.node_name;
        let node = rows.entry(name).or_insert_with(|| NodeRow { name: name.clone(), ..NodeRow::default() });
        let row = PodRow::of(pod, verdicts.get(&pod.metadata.uid));
        match (row.mode, row.state) {
            (None, _) => {}
            (_, Some(State::Busy)) => node.busy += 1,
            (_, Some(State::Idle)) => node.idle += 1,
            _ => node.unknown += 1,
        }
        node.holders.extend(holder(&row));
    }
    for node in rows.values_mut() {
        node.holders.sort_by_cached_key(|holder| (holder.until.map(std::cmp::Reverse), holder.name.clone()));
    }
    rows.into_values().collect()
}
