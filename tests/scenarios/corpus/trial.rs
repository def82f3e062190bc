//! Three pods of a worker are scaled away with little grace. One rests, one waits on the network, and one computes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use idlefirst_tests::*;

use super::brokers::Consumer;
use super::workers::Worker;

const GRACE: u32 = 3;
/// What the first promise allows beyond the twin's time: `idle-after`, and 10 s.
pub const ALLOWED: Duration = secs(20);
const BACKLOG: [&str; 6] = ["sleep-1"; 6];

/// Each array is in the order of the three pods.
pub struct Trial {
    pub cut: [usize; 3],
    results: [&'static str; 3],
    /// The pod that rests was ranked as busier than the one that waits.
    is_reversed: bool,
    /// How long the pod that rests took to go.
    rested: Duration,
}

/// `name` tells the trials of one worker apart. The job that waits goes on until `outlast` after the scale-down.
pub fn run(t: &Test, worker: &Worker, name: &str, settings: &[(&str, &str)], outlast: Duration) -> Trial {
    let backlog = if worker.has_backlog { &BACKLOG[..] } else { &[] };
    let consumers =
        ["rests", "waits", "computes"].map(|role| Consumer::new(t, worker, &format!("{name}-{role}"), backlog));
    let deploy = |consumer: &Consumer| {
        let example = settings.iter().fold(consumer.example(GRACE), |example, (key, value)| example.set(key, value));
        example.deploy(1).remove(0)
    };
    let pods = consumers.each_ref().map(deploy);
    consumers.iter().for_each(|consumer| consumer.wait_finished(backlog.len()));
    let nodes = pods.each_ref().map(|pod| t.wait_state(pod, "idle").node().to_owned());
    let [_, waits, computes] = &consumers;

    waits.start_job("wait");
    let rank = |pod: &str| ["idle", "unknown", "busy"].iter().position(|state| t.pod(pod).state() == Some(state));
    let mut is_reversed = false;
    for _ in 0..10 {
        sleep(secs(1));
        is_reversed |= rank(&pods[0]) > rank(&pods[1]);
    }
    computes.start_job("spin-15");
    consumers.iter().for_each(|consumer| consumer.scale(0));
    let scaled = Instant::now();
    t.wait_gone(&pods[0]);
    let rested = scaled.elapsed();
    eventually("the job has outlasted the grace", || scaled.elapsed() > outlast || !t.exists(&pods[1]));
    t.ask_to_end_jobs(&pods[1]);
    pods.iter().for_each(|pod| t.wait_gone(pod));

    let results = [0, 1, 2].map(|at| t.result(&nodes[at], &consumers[at].name));
    let cut = consumers.each_ref().map(Consumer::cut);
    announce(&format!(
        "{} ({name}) at rest, waiting, computing: {results:?}, cut {cut:?}, rested {rested:.1?}",
        worker.file
    ));
    Trial { cut, results, is_reversed, rested }
}

impl Trial {
    /// What is wrong whatever the worker does on TERM.
    pub fn faults(&self) -> Vec<String> {
        failed(&[
            (self.is_reversed, "ranked the wrong way round"),
            (self.rested > secs(GRACE.into()) + ALLOWED, "stayed with no job"),
            (
                self.cut.iter().zip(self.results).any(|(cut, result)| *cut > 0 && result == "clean"),
                "called a cut clean",
            ),
        ])
    }
}

pub fn failed(checks: &[(bool, &str)]) -> Vec<String> {
    checks.iter().filter(|(has_failed, _)| *has_failed).map(|(_, what)| (*what).to_owned()).collect()
}
