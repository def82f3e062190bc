//! What the label alone does to a worker that nothing knows.

use std::time::SystemTime;

use idlefirst_tests::report::size;
use idlefirst_tests::*;

use super::brokers::Consumer;
use super::trial::{self, ALLOWED, failed};
use super::workers::{OnTerm, Worker};

/// Each way in which it fell short.
pub fn faults(t: &Test, worker: &Worker) -> Vec<String> {
    let mut faults = beside_twin(t, worker, "sleep");
    // Any other worker that only computes is waited for until its queue is empty, since a signal would cut a job.
    if worker.on_term == OnTerm::Finishes && worker.broker != "postgres" {
        faults.extend(beside_twin(t, worker, "spin"));
    }
    faults.extend(past_its_grace(t, worker));
    faults
}

/// Both work off a queue that does not end, with a grace that is enough for any job, and are scaled away.
fn beside_twin(t: &Test, worker: &Worker, verb: &str) -> Vec<String> {
    let kinds = [2.0, 3.0, 2.5].map(|seconds| format!("{verb}-{seconds}"));
    let jobs: Vec<_> = kinds.iter().map(String::as_str).cycle().take(600).collect();
    let [managed, twin] = ["labelled", "twin"].map(|role| Consumer::new(t, worker, &format!("{verb}-{role}"), &jobs));
    let pods = [managed.example(8).deploy(1).remove(0), twin.example(8).stock().deploy(1).remove(0)];
    let node = t.pod(&pods[0]).node().to_owned();
    managed.wait_finished(3);
    twin.wait_finished(3);
    // A JVM that has just started is busy by its CPU.
    t.wait_state(&pods[0], if verb == "spin" { "busy" } else { "idle" });
    let history = t.history();
    // Each goes at the worst moment, when a job has only just begun.
    let [scaled, twin_scaled] = [&managed, &twin].map(|consumer| {
        let earlier = consumer.runs().len();
        eventually("a job starts", || consumer.runs().len() > earlier);
        consumer.scale(0);
        SystemTime::now()
    });
    let stay = |pod: &str, since| history.when(pod, since, |change| change.gone).duration_since(since).unwrap();
    let (stayed, twin_stayed) = (stay(&pods[0], scaled), stay(&pods[1], twin_scaled));
    let (cut, twin_cut, result) = (managed.cut(), twin.cut(), t.result(&node, &managed.name));
    announce(&format!(
        "{} under a backlog of jobs that {verb}: {result}, cut {cut} (twin {twin_cut}), stayed {stayed:.1?} (twin {twin_stayed:.1?})",
        worker.file
    ));
    let checks = [
        // A worker that ignores TERM is killed in a job, unless luck puts the kill between two.
        (cut > 0 && twin_cut == 0 && worker.on_term != OnTerm::Ignores, "cut a job that its twin finished"),
        (stayed > twin_stayed + ALLOWED, "outstayed its twin"),
        (cut > 0 && result == "clean", "called a cut clean"),
    ];
    failed(&checks)
}

fn past_its_grace(t: &Test, worker: &Worker) -> Vec<String> {
    let trial = trial::run(t, worker, "label", &[], secs(size(20, 60)));
    let finishes = worker.on_term == OnTerm::Finishes;
    let losses = [
        (finishes && trial.cut[1] > 0, "lost a job that waits"),
        (finishes && trial.cut[2] > 0, "lost a job that computes"),
    ];
    [trial.faults(), failed(&losses)].concat()
}
