//! `make corpus`: home-made workers in four languages on five brokers, each judged by its own ledger.

mod advice;
mod brokers;
mod label_alone;
mod logs;
mod trial;
mod workers;

use idlefirst_tests::report::{columns, size};
use idlefirst_tests::*;

use workers::{TUNED_ON, WRITTEN_LATER, Worker};

/// More would starve two cores.
const AT_ONCE: usize = 4;

fn start() -> (Test, Vec<Worker>) {
    let workers: Vec<_> = TUNED_ON.into_iter().chain(WRITTEN_LATER).filter(|worker| is_chosen(worker.file)).collect();
    assert!(!workers.is_empty(), "PROGRAMS names no file of the corpus");
    let t = Setup::shared().weight(6).start();
    brokers::start(&t);
    (t, workers)
}

fn describe(worker: &Worker) -> [String; 4] {
    let is_later = WRITTEN_LATER.iter().any(|later| later.file == worker.file);
    let written = if is_later { "after the rules" } else { "before" };
    [worker.file.into(), worker.broker.into(), format!("{:?}", worker.on_term), written.into()]
}

#[test]
#[ignore = "make corpus"]
fn the_label_harms_no_worker_and_saves_those_that_finish_on_term() {
    assert_no_worker_has(label_alone::faults);
}

#[test]
#[ignore = "make corpus"]
fn no_advice_makes_a_worker_less_safe() {
    assert_no_worker_has(advice::faults);
}

fn assert_no_worker_has(faults_of: fn(&Test, &Worker) -> Vec<String>) {
    let (t, workers) = start();
    let run = |some| side_by_side(some, Worker::name, |worker| faults_of(&t, worker));
    let faults: Vec<_> = workers.chunks(AT_ONCE).flat_map(run).collect();
    let mut lines = vec![["WORKER", "BROKER", "ON TERM", "WRITTEN", "FAULTS"].map(String::from)];
    for (worker, faults) in workers.iter().zip(&faults) {
        let [file, broker, on_term, written] = describe(worker);
        lines.push([file, broker, on_term, written, faults.as_ref().map_or("failed".into(), |all| all.join(", "))]);
    }
    announce(&columns(&lines));
    assert!(faults.iter().all(|faults| faults.as_ref().is_some_and(Vec::is_empty)));
}

#[test]
#[ignore = "make corpus"]
fn two_patterns_count_the_jobs_of_each_worker_that_logs() {
    let (t, workers) = start();
    let figures = side_by_side(&workers, Worker::name, |worker| logs::figures(&t, worker));
    let mut lines =
        vec![["WORKER", "WRITTEN", "RIGHT WHEN BUSY", "WHEN IDLE", "JOBS CUT", "RESULTS", ""].map(String::from)];
    for (worker, figures) in workers.iter().zip(figures).filter(|(worker, _)| worker.patterns.is_some()) {
        let [file, _, _, written] = describe(worker);
        let Some(logs::Figures { right: [busy, idle], cut, results }) = figures.flatten() else {
            lines.push([file, written, "failed".into(), String::new(), String::new(), String::new(), "MISSED".into()]);
            continue;
        };
        // In the small form jobs follow each other so closely that the published state stays busy between them.
        let holds = size(busy >= 50.0, busy.min(idle) >= 99.0) && cut == 0;
        let verdict = if holds { "ok" } else { "MISSED" }.into();
        lines.push([
            file,
            written,
            format!("{busy:.1}%"),
            format!("{idle:.1}%"),
            cut.to_string(),
            results.join(", "),
            verdict,
        ]);
    }
    announce(&columns(&lines));
    assert!(lines.iter().all(|line| line[6] != "MISSED"));
}
