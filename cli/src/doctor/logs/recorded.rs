//! Judges the mining on logs of real workers, each beside the ledger of its jobs.

use std::path::Path;
use std::time::{Duration, SystemTime};

use idlefirst_core::objects::time::Moment;
use serde::Deserialize;

use super::line::Log;
use super::mining::suggest;
use super::pairing::Patterns;
use super::tests::counted_at;
use super::*;

const SAMPLE_EVERY: Duration = Duration::from_millis(20);
/// A worker writes its line and calls the ledger one after the other, so the two disagree for a moment.
const SKEW: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Job {
    started: SystemTime,
    finished: SystemTime,
}

/// The share of samples in which the patterns say busy just when the ledger does. The samples go on after the last job.
fn share_right(trial: &Trial, log: &Log, jobs: &[Job]) -> f64 {
    let patterns = Patterns::new(&trial.rule).unwrap();
    let jobs: Vec<(Moment, Moment)> = jobs.iter().map(|job| (job.started.into(), job.finished.into())).collect();
    let edges: Vec<_> = jobs.iter().flat_map(|(start, end)| [*start, *end]).collect();
    let (first, last) = (*edges.iter().min().unwrap(), *edges.iter().max().unwrap());
    let is_busy = |now: Moment| jobs.iter().any(|(start, end)| (*start..*end).contains(&now));
    // A worker's first call to the ledger loads a client and connects, so that call comes long after its line.
    let moments = std::iter::successors(Some(first), |now| Some(*now + SAMPLE_EVERY));
    let is_clear = |now: &Moment| [*now - SKEW, *now + SKEW].iter().all(|near| is_busy(*near) == is_busy(*now));
    let samples: Vec<_> = moments.take_while(|now| *now < last + SKEW * 10).filter(is_clear).collect();
    let right = samples.iter().filter(|now| (counted_at(&patterns, log, **now) > 0) == is_busy(**now));
    right.count() as f64 / samples.len() as f64
}

#[test]
#[ignore = "needs IDLEFIRST_TEST_LOGS: a folder with each worker's NAME.log, with timestamps, and its ledger NAME.json"]
fn nine_in_ten_real_workers_get_patterns_that_are_right_and_the_rest_are_in_doubt() {
    let folder = std::env::var("IDLEFIRST_TEST_LOGS").expect("NOT RUN: set IDLEFIRST_TEST_LOGS");
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "log"));
    paths.sort();
    let read = |path: &Path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    let (mut right, mut wrong_and_sure) = (0, Vec::new());
    for path in &paths {
        let jobs: Vec<Job> = serde_json::from_str(&read(&path.with_extension("json"))).unwrap();
        let (log, mut sample) = (parse(&read(path)), parse(&read(path)));
        // The patterns are judged on jobs that they were not mined from too.
        let mut starts: Vec<Moment> = jobs.iter().map(|job| job.started.into()).collect();
        starts.sort();
        sample.retain(|line| line.at <= starts[starts.len() * 2 / 3]);
        let Some(trial) = suggest(&[sample]) else {
            println!("{}: no suggestion", path.display());
            continue;
        };
        let share = share_right(&trial, &log, &jobs);
        let whole = Trial::of(trial.rule.clone(), &[log]).unwrap().pairing;
        let name = path.file_stem().unwrap().to_string_lossy();
        println!(
            "{}  Right:    {:.1}% of samples, {} of {} jobs",
            trial.paragraph(&name),
            share * 100.0,
            whole.paired,
            jobs.len()
        );
        if share >= 0.99 && (whole.paired, whole.open) == (jobs.len(), 0) {
            right += 1;
        } else if trial.is_sure() {
            wrong_and_sure.push(name);
        }
    }
    println!("{right} of {} are right", paths.len());
    assert!(
        right > 0 && right * 10 >= paths.len() * 9 && wrong_and_sure.is_empty(),
        "wrong and sure: {wrong_and_sure:?}"
    );
}
