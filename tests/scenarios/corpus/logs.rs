//! What `log-start` and `log-end` give a worker that logs its jobs.

use std::fs;
use std::thread::sleep;
use std::time::SystemTime;

use idlefirst_tests::report::size;
use idlefirst_tests::*;

use super::brokers::Consumer;
use super::workers::Worker;

/// Short jobs that fill a log. One of them fails.
pub const EARLY_JOBS: [&str; 5] = ["sleep-0.3", "sleep-0.6", "fail-0.2", "sleep-0.4", "sleep-0.1"];

pub struct Figures {
    /// The percentages of right samples when busy, and when idle.
    pub right: [f64; 2],
    pub cut: usize,
    pub results: Vec<&'static str>,
}

/// None for a worker that is silent.
pub fn figures(t: &Test, worker: &Worker) -> Option<Figures> {
    let [start, end] = worker.patterns?;
    // All of these have ended before the sampling begins.
    let early = EARLY_JOBS.repeat(6);
    let consumer = Consumer::new(t, worker, "logs", if worker.has_backlog { &early } else { &[] });
    let (history, example) = (t.history(), consumer.example(3).set("log-start", start).set("log-end", end));
    let pod = example.deploy(1).remove(0);
    if !worker.has_backlog {
        t.wait_state(&pod, "idle");
        consumer.push(&early);
    }
    consumer.wait_finished(early.len());
    t.wait_state(&pod, "busy");
    t.wait_state(&pod, "idle");
    keep_log(t, worker, &pod);

    let (began, length) = (SystemTime::now(), size(5, 120));
    // A pod that starts work again within two minutes is published as idle a little later.
    sleep(secs(size(0, 120)));
    for (at, kind) in [format!("sleep-{length}"), format!("fail-{length}")].iter().enumerate() {
        consumer.start_job(kind);
        sleep(secs(length));
        consumer.wait_finished(early.len() + at + 1);
        sleep(secs(10 + length));
    }
    let right = history.accuracy(worker.file, &pod, &consumer.runs()[early.len()..], began, secs(10));

    // The job only sleeps, and outlasts the grace, so nothing but the log can save it.
    let nodes: std::collections::BTreeSet<_> =
        t.scale(&consumer.name, 2).iter().map(|pod| t.wait_state(pod, "idle").node().to_owned()).collect();
    let working = consumer.start_job("sleep-25").worker;
    t.wait_state(&working, "busy");
    assert_eq!(t.scale(&consumer.name, 1), [working.as_str()], "the idle pod goes first");
    consumer.scale(0);
    t.wait_gone(&working);
    let results = eventually("both have a result", || {
        let results: Vec<_> = nodes.iter().flat_map(|node| t.results(node, &consumer.name)).collect();
        (results.len() == 2).then_some(results)
    });
    Some(Figures { right, cut: consumer.cut(), results })
}

/// Its log so far and the times of its jobs. `make corpus` goes on to judge `doctor`'s patterns on them.
fn keep_log(t: &Test, worker: &Worker, pod: &str) {
    let folder = repository("target/test-logs/corpus");
    fs::create_dir_all(&folder).unwrap();
    let log = t.kubectl(&["logs", "--timestamps", pod]);
    fs::write(folder.join(format!("{}.log", worker.name())), log).unwrap();
    fs::write(folder.join(format!("{}.json", worker.name())), json!(t.runs(pod)).to_string()).unwrap();
}
