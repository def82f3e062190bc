//! Judges the order of scale-downs by the ledger.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use idlefirst_tests::*;

/// A job that starts or ends this near to a deletion cannot be known to the ReplicaSet.
const AT_THE_SAME_TIME: Duration = millis(500);

/// Working pods that a scale-down deleted while it kept one that had no work. Prints what led to each that has the hook.
pub fn wrongly_chosen(changes: &[Change], runs: &[Run]) -> usize {
    let mut seen = BTreeSet::new();
    let deletions: Vec<_> =
        changes.iter().filter(|change| change.pod.is_terminating() && seen.insert(change.pod.name_any())).collect();
    let is_wrong = |deletion: &&&Change| {
        let (from, to) = (deletion.at - AT_THE_SAME_TIME, deletion.at + AT_THE_SAME_TIME);
        let runs_of = |pod: &Pod| runs.iter().filter(|run| run.worker == pod.name_any()).collect::<Vec<_>>();
        let is_kept_idle = |other: &&Change| {
            other.at < from
                && deletions
                    .iter()
                    .all(|own| own.pod.name_any() != other.pod.name_any() || own.at > deletion.at + secs(2))
                && !runs_of(&other.pod).iter().any(|run| run.started < to && run.finished.is_none_or(|end| end > from))
        };
        let was_evicted = json!(deletion.pod.status).to_string().contains("DisruptionTarget");
        let works =
            runs_of(&deletion.pod).iter().any(|run| run.started < from && run.finished.is_none_or(|end| end > to));
        let Some(kept) = changes.iter().find(is_kept_idle).filter(|_| works && !was_evicted) else { return false };
        if deletion.pod.has_hook() {
            for (fate, pod) in [("deleted", &deletion.pod), ("kept", &kept.pod)] {
                println!("    {fate} on {}: {}", pod.node(), timeline(&pod.name_any(), deletion.at, changes, runs));
            }
        }
        true
    };
    deletions.iter().filter(is_wrong).count()
}

/// A pod's last jobs and versions, in seconds from a deletion.
fn timeline(pod: &str, deleted: SystemTime, changes: &[Change], runs: &[Run]) -> String {
    let of_run = |run: &Run| [(Some(run.started), "job starts".to_owned()), (run.finished, "job ends".to_owned())];
    let of_change = |Change { at, pod, .. }: &Change| {
        let cost = pod.cost().map_or("none".into(), |cost| cost.to_string());
        (Some(*at), format!("cost {cost}{}", if pod.is_ready() { "" } else { ", not Ready" }))
    };
    let mut steps: Vec<_> = (runs.iter().filter(|run| run.worker == pod).flat_map(of_run))
        .chain(changes.iter().filter(|change| change.pod.name_any() == pod).map(of_change))
        .filter_map(|(at, what)| Some((deleted.duration_since(at?).ok()?, what)))
        .collect();
    steps.sort();
    let last = steps.iter().take(8).rev().map(|(before, what)| format!("-{:.2} {what}", before.as_secs_f64()));
    last.collect::<Vec<_>>().join("; ")
}
