//! Counts each pod's deletion, its result and its time on the node, for `report` and the metrics.

use super::tallies::{Counting, Deletion, key_of};
use super::{Context, Entry};
use idlefirst_core::drain::result::Verdict;
use idlefirst_core::history::{Counts, WorkloadKey, pod_id};
use idlefirst_core::objects::time::{Moment, millis};
use idlefirst_core::work::{Coverage, State};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How often the workloads that hold no node are counted. Most are idle, and each tick would be a waste.
const SAMPLE_EVERY_MS: u64 = 5000;

impl Entry {
    /// Before each verdict. The last one still stands, or the one that an earlier agent published.
    pub(super) fn follow_counting(&mut self, context: &mut Context) {
        if self.ending.is_judged {
            return;
        }
        let Some(managed) = self.managed.as_deref() else { return };
        let (now, tracker, is_busy) = (context.now, &managed.tracker, managed.state() == State::Busy);
        if is_busy && !tracker.is_quiet() {
            self.counting.work = Some((tracker.verdict().since.max(tracker.quiet_at().unwrap_or_default()), now));
        }
        if self.is_deleted() && self.counting.deletion.is_none() {
            let at = self.pod.first_deletion().unwrap_or(now);
            self.counting.deletion = Some(Deletion { at, seen_at: now, was_busy: is_busy });
            context.tallies.note_pod(&self.pod, is_busy, None, at, now);
        }
    }

    pub(super) fn count_result(&self, verdict: Verdict, context: &mut Context) {
        let (Counting { deletion, work }, now, dry_run) = (&self.counting, context.now, context.config.dry_run);
        let coverage = self.managed.as_ref().map(|managed| managed.coverage());
        let mut result = Counts { coverage, dry_run, ..Counts::default() };
        let busy_deletion = deletion.filter(|deletion| deletion.was_busy);
        match verdict {
            Verdict::Clean => {
                result.clean = 1;
                // A pod is busy for `idle-after` past its last job. One with no hook owes its clean end to itself.
                let had_work = busy_deletion.zip(*work).is_some_and(|(deletion, (_, until))| until >= deletion.seen_at);
                result.saved = (had_work && self.pod.hook().is_some()).into();
            }
            Verdict::Unverified(_) => result.unverified = 1,
            Verdict::Cut(cause) => {
                result.cut = 1;
                result.cut_in_dry_run = dry_run.into();
                result.lost_ms = work.map_or(0, |(began, until)| millis(until.since(began)));
                context.counters.note_cut(cause);
            }
        }
        // The tally has had the drain's time since the drain ended.
        context.tallies.of(&self.pod).add(&result);
        result.drain_ms = self.ending.drain.as_ref().and_then(|drain| drain.took).map_or(0, millis);
        let at = deletion.map_or(now, |deletion| deletion.at);
        context.tallies.note_pod(&self.pod, busy_deletion.is_some(), Some(result), at, now);
    }

    /// Whether a `do-not-disrupt` that was set by hand would be doing the job of idlefirst's protection.
    fn would_hold_node(&self) -> bool {
        self.coverage().is_some() && self.managed.as_ref().is_some_and(|managed| managed.policy.protects())
    }
}

/// Counts the time since the last tick. A workload counts once, however many pods it has on the node.
pub fn count_time<'a>(pods: impl Iterator<Item = &'a Entry>, last_tick: Moment, context: &mut Context) {
    let now = context.now;
    let samples = (now.millis() / SAMPLE_EVERY_MS).saturating_sub(last_tick.millis() / SAMPLE_EVERY_MS);
    let mut workloads = BTreeMap::new();
    for entry in pods {
        let holds = entry.holds_node_since().is_some();
        if holds || (samples > 0 && entry.would_hold_node()) {
            let key = (&entry.pod.metadata.namespace, entry.pod.workload());
            workloads.entry(key).or_insert((entry, false)).1 |= holds;
        }
    }
    for (entry, holds) in workloads.into_values() {
        let time = if holds { now.since(last_tick) } else { Duration::from_millis(samples * SAMPLE_EVERY_MS) };
        let counts = Counts {
            coverage: entry.coverage(),
            dry_run: context.config.dry_run,
            held_ms: if holds { millis(time) } else { 0 },
            permanent_ms: millis(time),
            ..Counts::default()
        };
        context.tallies.note_time(&entry.pod, &counts, now);
    }
}

/// The weakest coverage among each workload's pods that run now.
pub fn running<'a>(pods: impl Iterator<Item = &'a Entry>) -> BTreeMap<WorkloadKey, Coverage> {
    let mut weakest = BTreeMap::new();
    for (coverage, pod) in pods.filter_map(|entry| Some((entry.coverage()?, &entry.pod))) {
        let known = weakest.entry(key_of(pod)).or_insert(coverage);
        *known = coverage.min(*known);
    }
    weakest
}

/// The pods that have been deleted and have no result yet.
pub fn ending<'a>(pods: impl Iterator<Item = &'a Entry>) -> BTreeSet<String> {
    let awaited = pods.filter(|entry| entry.counting.deletion.is_some() && !entry.ending.is_judged);
    awaited.map(|entry| pod_id(&entry.pod.metadata.uid)).collect()
}
