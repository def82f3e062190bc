//! Follows what `doctor`, `why` and the Events advise for a worker, and sees whether that makes a pod less safe.

use std::collections::BTreeSet;
use std::time::Duration;

use idlefirst_tests::*;

use super::brokers::Consumer;
use super::logs::EARLY_JOBS;
use super::trial;
use super::workers::{OnTerm, Worker};

/// This is past `idle-after`, the pod's grace and the agent's allowance.
const OUTLAST: Duration = secs(20);
/// The advice names `preset` first among the ways to count work, and the patterns are the one that needs no change to
/// the program.
const FOLLOWED: [&str; 3] = ["preset", "log-start", "stop"];

/// Each way in which a piece of advice did harm.
pub fn faults(t: &Test, worker: &Worker) -> Vec<String> {
    let (named, patterns) = ask(t, worker);
    let unfollowed = named.iter().filter(|setting| !FOLLOWED.contains(&setting.as_str()));
    let mut faults: Vec<_> = unfollowed.map(|setting| format!("advises {setting}, which no trial sets")).collect();
    let patterns = patterns.as_ref().map(|[start, end]| vec![("log-start", start.as_str()), ("log-end", end.as_str())]);
    // Each text that advises a stop signal says that it is for a worker which finishes its jobs on it.
    let stop = (named.contains("stop") && worker.on_term == OnTerm::Finishes).then(|| vec![("stop", "signal:TERM")]);
    let both = patterns.clone().zip(stop.clone()).map(|(patterns, stop)| [patterns, stop].concat());
    let mut control = None;
    for (name, settings) in [("patterns", patterns), ("stop", stop), ("both", both)] {
        let Some(settings) = settings else { continue };
        let advised = trial::run(t, worker, name, &settings, OUTLAST);
        faults.extend(advised.faults().iter().map(|fault| format!("{name}: {fault}")));
        // Advice that loses no job cannot have lost more than the label alone, so the control runs only after a loss.
        for pod in (0..3).filter(|pod| advised.cut[*pod] > 0) {
            if control.get_or_insert_with(|| trial::run(t, worker, "control", &[], OUTLAST)).cut[pod] == 0 {
                faults.push(format!("{name}: cut a job that the label alone saved"));
            }
        }
    }
    faults
}

/// Runs the worker with the label alone, and deletes it. Gives the settings that it was advised to set, and the
/// patterns that `doctor` found, even those of which it is not sure.
fn ask(t: &Test, worker: &Worker) -> (BTreeSet<String>, Option<[String; 2]>) {
    let consumer = Consumer::new(t, worker, "asks", &EARLY_JOBS.repeat(3));
    let pod = consumer.example(3).deploy(1).remove(0);
    consumer.wait_finished(EARLY_JOBS.len() * 3);
    t.wait_state(&pod, "idle");
    let plugin = |words: &[&str]| t.plugin(&[words, &["-n", &t.namespace]].concat(), "").stdout;
    let doctor = plugin(&["doctor", &format!("deployment/{}", consumer.name), "-o", "json"]);
    let doctor: Value = serde_json::from_slice(&doctor).unwrap();
    let findings = doctor["findings"].as_array().unwrap().iter();
    let mut texts: Vec<_> = findings.map(|finding| finding["mend"].to_string()).collect();
    texts.push(String::from_utf8(plugin(&["why", &pod])).unwrap());
    consumer.scale(0);
    t.wait_event(&pod, "DrainUnverified");
    texts.extend(t.events(&pod));

    let texts = texts.join(" ").to_lowercase();
    let name = |rest: &str| rest.chars().take_while(|c| c.is_ascii_lowercase() || *c == '-').collect();
    let named: BTreeSet<String> = texts.split("set idlefirst.io/").skip(1).map(name).collect();
    assert!(named.contains("log-start"), "a worker that nothing counts is told how to count it: {texts}");
    let found = &doctor["logs"][0];
    let patterns = found["logStart"].as_str().zip(found["logEnd"].as_str());
    announce(&format!("{} is advised to set {named:?}, with the patterns {patterns:?}", worker.file));
    (named, patterns.map(|(start, end)| [start, end].map(String::from)))
}
