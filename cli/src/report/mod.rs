//! What `report` shows: the stored history and the agents' newer counts, summed by workload. The JSON form only grows.

#[cfg(test)]
mod tests;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use idlefirst_core::history::{Counts, Date, History, WorkloadKey, slots};
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::wire::{Tally, TallyList};
use idlefirst_core::work::Coverage;
use serde::Serialize;

use crate::output::safe;

/// The name of the workloads that a day had no room to list.
const OTHERS: &str = "(others)";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The first moment that the counts cover.
    since: Option<Moment>,
    dry_run: bool,
    workloads: Vec<Tally>,
    pub nodes_not_answering: BTreeSet<String>,
    /// Why each ConfigMap of the history that is left out cannot be read, by its name.
    pub history_not_read: BTreeMap<String, String>,
    #[serde(skip)]
    total: Counts,
}

pub struct Inputs<'a> {
    /// The agents' answers, by node.
    pub answers: &'a BTreeMap<String, TallyList>,
    /// The nodes that should have answered.
    pub nodes: BTreeSet<String>,
    /// The data of the history's ConfigMaps, by name. None if the user may not read them.
    pub stored: Option<BTreeMap<String, Strings>>,
    pub from: Date,
    pub namespace: Option<&'a str>,
}

impl Report {
    pub fn of(Inputs { answers, nodes, stored, from, namespace }: Inputs) -> Self {
        let (mut days, mut history_not_read) = (Vec::new(), BTreeMap::new());
        for (name, data) in stored.iter().flatten() {
            match slots::read(data) {
                Ok(day) => days.extend(day),
                Err(why) => drop(history_not_read.insert(name.clone(), why.to_string())),
            }
        }
        let (mut history, mut ending, mut running) = (History::new(from, days), BTreeSet::new(), BTreeMap::new());
        let (mut since_start, mut starts) = (Vec::new(), Vec::new());
        for list in answers.values() {
            let mut note_running = |workload: WorkloadKey, coverage: Coverage| {
                let weakest = running.entry(workload).or_insert(coverage);
                *weakest = coverage.min(*weakest);
            };
            if let (Some(recent), Some(_)) = (&list.recent, &stored) {
                recent.unsaved.iter().for_each(|batch| history.add(batch));
                ending.extend(recent.ending.iter().cloned());
                recent.running.iter().for_each(|(workload, coverage)| note_running(workload.clone(), *coverage));
                starts.push(list.since.max(from.start()));
                continue;
            }
            // With no history to add to, all that there is to tell is what the agent has counted since it started.
            for tally in &list.workloads {
                since_start.push((tally.key(), tally.counts(list.dry_run)));
                tally.coverage.into_iter().for_each(|coverage| note_running(tally.key(), coverage));
            }
            starts.push(list.since);
        }
        let since = starts.into_iter().chain(history.since()).min();
        let mut sums = history.sum(&ending);
        for (workload, counts) in since_start {
            sums.entry(workload).or_default().add(&counts);
        }
        for (workload, coverage) in running {
            sums.entry(workload).or_default().coverage = Some(coverage);
        }
        sums.retain(|workload, _| namespace.is_none_or(|namespace| workload.parts()[0] == namespace));
        let mut total = Counts::default();
        sums.values().for_each(|counts| total.add(counts));
        Self {
            since,
            dry_run: answers.values().any(|list| list.dry_run),
            workloads: sums.iter().map(|(workload, counts)| named(workload).with(counts)).collect(),
            nodes_not_answering: nodes.into_iter().filter(|node| !answers.contains_key(node)).collect(),
            history_not_read,
            total,
        }
    }
}

/// Whoever may edit a ConfigMap can put any text in a name.
fn named(workload: &WorkloadKey) -> Tally {
    let [namespace, kind, name] = workload.parts().map(safe);
    Tally { namespace, kind, name: if workload.is_others() { OTHERS.into() } else { name }, ..Tally::default() }
}
