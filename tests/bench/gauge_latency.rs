//! From a change in a pod's gauge to the annotation that a watch sees.

use std::thread::sleep;

use idlefirst_tests::report::{Row, millis_between, percentile, size};
use idlefirst_tests::*;

const POLL_MILLIS: u64 = 1000;

pub fn measure() -> Vec<Row> {
    // Many pods and few rounds, since a pod that flaps has its idle published later and later.
    let (replicas, rounds) = size((2, 1), (34, 3));
    let t = Setup::private(1).weight(usize::MAX).start();
    let pods = t.worker("gauged").gauge().deployment(replicas);
    let history = t.history();
    let mut random = fastrand::Rng::with_seed(1);
    let mut samples = Vec::new();
    for pod in pods.iter().cycle().take(replicas * rounds) {
        t.wait_state(pod, "idle");
        // Jobs start at any point between two polls.
        sleep(millis(random.u64(..POLL_MILLIS)));
        let started = t.start_job(pod, Job::sleep()).started;
        let seen = history.when(pod, started, |change| change.pod.state() == Some("busy"));
        samples.push(millis_between(started, seen));
        t.end_jobs(pod);
    }
    let row =
        Row::at_most("Gauge changes -> annotation, p99", percentile(&samples, 99), POLL_MILLIS as f64 + 100.0, "ms");
    vec![row.beside("poll interval", POLL_MILLIS as f64, "ms")]
}
