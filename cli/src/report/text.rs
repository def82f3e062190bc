//! The report for people: a table, and what it adds up to.

use std::cmp::Reverse;
use std::time::Duration;

use idlefirst_core::protocol::wire::Tally;
use idlefirst_core::work::Coverage;

use super::Report;
use crate::output::{counted, some_of, span, table};

const HEADER: [&str; 11] = [
    "NAMESPACE",
    "WORKLOAD",
    "COVERAGE",
    "SAVED",
    "CUT",
    "WORK LOST",
    "CLEAN",
    "UNVERIFIED",
    "IN DRAINS",
    "NODE TIME HELD",
    "IF PERMANENT",
];

fn pods(count: u64) -> String {
    counted(usize::try_from(count).unwrap_or(usize::MAX), "pod")
}

fn time(millis: u64) -> String {
    span(Duration::from_millis(millis))
}

fn workload(tally: &Tally) -> String {
    if tally.kind.is_empty() { tally.name.clone() } else { format!("{}/{}", tally.kind.to_lowercase(), tally.name) }
}

fn row(tally: &Tally) -> Vec<String> {
    let counts = tally.counts(false);
    vec![
        tally.namespace.clone(),
        workload(tally),
        tally.coverage.map(Coverage::name).unwrap_or_default().into(),
        counts.saved.to_string(),
        counts.cut.to_string(),
        time(counts.lost_ms),
        counts.clean.to_string(),
        counts.unverified.to_string(),
        time(counts.drain_ms),
        time(counts.held_ms),
        time(counts.permanent_ms),
    ]
}

impl Report {
    pub fn text(&self) -> String {
        let period = self.since.map_or("So far".into(), |since| format!("Since {since}"));
        if self.workloads.is_empty() {
            return format!(
                "{period}, no managed pod has been seen here. Only pods with the label idlefirst.io/mode, or in a namespace that has it, are counted.\n"
            );
        }
        let rows = std::iter::once(HEADER.map(String::from).to_vec()).chain(self.workloads.iter().map(row));
        let lines = [Some(format!("{period}, {}", self.results())), self.doubt(), self.node_time(), self.uncounted()];
        table(rows) + "\n" + &lines.into_iter().flatten().map(|line| line + "\n").collect::<String>()
    }

    fn results(&self) -> String {
        let total = &self.total;
        if [total.clean, total.cut, total.unverified] == [0; 3] {
            return "no managed pod has been seen to end.".into();
        }
        let saved = format!("drains saved the work of {}", pods(total.saved));
        if total.cut == 0 {
            return format!("{saved}, and no pod was seen to lose work.");
        }
        let lost = format!("{saved}, and {} lost work ({} of it).", pods(total.cut), time(total.lost_ms));
        if total.cut_in_dry_run == 0 {
            return lost;
        }
        format!("{lost} {} lost it in a dry run, where a drain would have waited.", pods(total.cut_in_dry_run))
    }

    fn doubt(&self) -> Option<String> {
        let unverified = self.total.unverified;
        (unverified > 0).then(|| format!("{} ended unverified, and may have lost work.", pods(unverified)))
    }

    fn node_time(&self) -> Option<String> {
        let (held, permanent) = (time(self.total.held_ms), time(self.total.permanent_ms));
        let dry_run =
            if self.total.dry_run { " That includes a dry run, in which no node was really held." } else { "" };
        (self.total.permanent_ms > 0).then(|| {
            format!(
                "Work held nodes for {held}, where permanent protection would have held them for {permanent}.{dry_run}"
            )
        })
    }

    /// Those that may have lost most come first.
    fn uncounted(&self) -> Option<String> {
        let is_uncounted = |tally: &&Tally| tally.coverage.is_some_and(|coverage| coverage != Coverage::Counted);
        let mut uncounted: Vec<_> = self.workloads.iter().filter(is_uncounted).collect();
        uncounted.sort_by_key(|tally| (Reverse(tally.unverified), tally.coverage));
        let namespace = &uncounted.first()?.namespace;
        let is_one_namespace = uncounted.iter().all(|tally| tally.namespace == *namespace);
        let name = |tally: &&Tally| {
            if is_one_namespace { workload(tally) } else { format!("{} in {}", workload(tally), tally.namespace) }
        };
        let names: Vec<_> = uncounted.iter().map(name).collect();
        let scope = if is_one_namespace { format!("-n {namespace}") } else { "-A".into() };
        Some(format!(
            "Nothing counts the jobs of {}, so one that waits can be cut unseen. To find a way to count them: kubectl idlefirst doctor {scope}",
            some_of(names.iter().map(String::as_str))
        ))
    }
}
