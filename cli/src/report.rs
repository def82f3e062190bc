//! What `report` shows: the agents' counts, summed by workload. The JSON form only grows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::wire::{Tally, TallyList};
use serde::Serialize;

use crate::output::{counted, safe, span, table};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// When the oldest agent started.
    since: Option<Moment>,
    dry_run: bool,
    workloads: Vec<Tally>,
    pub nodes_not_answering: BTreeSet<String>,
}

impl Report {
    /// `nodes` are those that should have answered.
    pub fn of(answers: &BTreeMap<String, TallyList>, nodes: BTreeSet<String>, namespace: Option<&str>) -> Self {
        let mut sums = BTreeMap::new();
        let tallies = answers.values().flat_map(|list| &list.workloads);
        for tally in tallies.filter(|tally| namespace.is_none_or(|namespace| tally.namespace == namespace)) {
            let sum: &mut Tally = sums.entry((&tally.namespace, &tally.kind, &tally.name)).or_insert_with(|| Tally {
                namespace: safe(&tally.namespace),
                kind: safe(&tally.kind),
                name: safe(&tally.name),
                ..Tally::default()
            });
            sum.coverage = sum.coverage.into_iter().chain(tally.coverage).min();
            sum.clean += tally.clean;
            sum.cut += tally.cut;
            sum.unverified += tally.unverified;
            sum.deleted_while_busy += tally.deleted_while_busy;
            sum.drain_seconds += tally.drain_seconds;
            sum.node_held_seconds += tally.node_held_seconds;
        }
        Self {
            since: answers.values().map(|list| list.since).min(),
            dry_run: answers.values().any(|list| list.dry_run),
            workloads: sums.into_values().collect(),
            nodes_not_answering: nodes.into_iter().filter(|node| !answers.contains_key(node)).collect(),
        }
    }

    pub fn text(&self, now: Moment) -> String {
        let time = |seconds: f64| span(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        let header =
            ["NAMESPACE", "WORKLOAD", "CLEAN", "CUT", "UNVERIFIED", "DELETED BUSY", "IN DRAINS", "NODE TIME HELD"];
        let row = |tally: &Tally| {
            let counts =
                [tally.clean, tally.cut, tally.unverified, tally.deleted_while_busy].map(|count| count.to_string());
            let names = [tally.namespace.clone(), format!("{}/{}", tally.kind.to_lowercase(), tally.name)];
            [&names[..], &counts, &[time(tally.drain_seconds), time(tally.node_held_seconds)]].concat()
        };
        let period = format!("In the last {}, since the agents started", span(now.since(self.since.unwrap_or(now))));
        let cut = counted(self.workloads.iter().map(|tally| tally.cut as usize).sum(), "pod");
        let summary = match self.dry_run {
            _ if self.workloads.is_empty() => return format!("{period}, they have seen no managed pod here.\n"),
            true => format!(
                "{period}, {cut} lost work that a drain would have waited for. This is a dry run, so no node was really held."
            ),
            false => format!("{period}, {cut} lost work."),
        };
        format!(
            "{}{summary}\n",
            table(std::iter::once(header.map(String::from).to_vec()).chain(self.workloads.iter().map(row)))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn counts_are_summed_by_workload_and_silent_nodes_are_named() {
        let tally =
            |namespace: &str, cut| Tally { namespace: namespace.into(), name: "w".into(), cut, ..Tally::default() };
        let list = |since, workloads| TallyList { since: at(since), dry_run: true, workloads };
        let answers = [
            ("a".into(), list(60, vec![tally("jobs", 2), tally("web", 1)])),
            ("b".into(), list(0, vec![tally("jobs", 4)])),
        ];
        let report = Report::of(&answers.into(), ["a", "b", "c"].map(String::from).into(), Some("jobs"));
        assert_eq!(
            (&report.workloads[..], &report.nodes_not_answering),
            (&[tally("jobs", 6)][..], &["c".into()].into())
        );
        assert!(
            report.text(at(120)).contains("In the last 2m, since the agents started, 6 pods lost work that a drain")
        );
    }
}
