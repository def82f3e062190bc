//! Tries each way of finding patterns, and keeps the best.

use super::by_id::{Jobs, Miner};
use super::line::Log;
use super::pairing::Doubt;
use super::trial::Trial;
use super::{by_count, text};

/// A worker may word the lines of each kind of job differently.
const MOST_KINDS_OF_JOB: usize = 4;

/// The patterns that account for the most work in these logs. None if no lines look like jobs.
pub fn suggest(logs: &[Log]) -> Option<Trial> {
    let rows = text::rows(logs);
    let miner = Miner::new(&rows);
    let tried = |jobs: &Jobs| {
        let trials =
            [false, true].into_iter().filter_map(|keeps_names| Trial::mined(miner.rule(jobs, keeps_names), logs));
        let mut trial = trials.min_by_key(|trial| trial.pairing.open + trial.pairing.unbegun)?;
        trial.pairing.doubts.extend(jobs.is_unworded.then_some(Doubt::Unworded));
        Some(trial)
    };
    let (mut known, mut best) = (Jobs::default(), None);
    for _ in 0..MOST_KINDS_OF_JOB {
        let mut added = None;
        for jobs in miner.additions(&known) {
            if let Some(trial) = tried(&jobs).filter(|trial| trial.beats(best.as_ref())) {
                best = Some(trial);
                added = Some(jobs);
            }
        }
        let Some(jobs) = added else { break };
        known = jobs;
    }
    // Lines may come equally often by chance, but they do not share ids by chance.
    let jobs_by_id = best.as_ref().filter(|trial| trial.is_fit_to_offer()).map_or(0, |trial| trial.pairing.paired);
    for trial in by_count::rules(&rows).into_iter().filter_map(|rule| Trial::mined(rule, logs)) {
        if trial.pairing.paired * 4 > jobs_by_id * 5 && trial.beats(best.as_ref()) {
            best = Some(trial);
        }
    }
    best
}
