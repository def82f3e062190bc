//! Workers that no preset knows, seen from the node.

use idlefirst_tests::*;

use super::programs::*;
use super::{deploy, wait_detail};

const fn consumer(command: &'static str) -> Program {
    worker("rq", command, Broker::Redis, "python3 consumer.py push")
}

const FINISHES: Program = consumer("python3 consumer.py finish");
const DIES: Program = consumer("python3 consumer.py die");
const DEAF: Program = consumer("python3 consumer.py ignore quiet");
const PATTERNS: [(&str, &str); 2] = [("log-start", r"job (\S+) started$"), ("log-end", r"job (\S+) (?:done|failed)")];

fn with_patterns(example: Example) -> Example {
    PATTERNS.iter().fold(example, |example, (key, pattern)| example.set(key, pattern))
}

fn label(t: &Test, pod: &str, settings: &[(&str, &str)]) {
    let annotations = settings.iter().map(|(key, value)| (format!("idlefirst.io/{key}"), json!(value)));
    let annotations = Value::Object(annotations.chain([("idlefirst.io/idle-after".into(), json!("1s"))]).collect());
    t.patch::<Pod>(pod, json!({"metadata": {"labels": {"idlefirst.io/mode": "job"}, "annotations": annotations}}));
}

#[test]
fn a_pod_that_was_never_injected_is_seen_in_a_job_that_began_before_its_label() {
    for (program, settings, reason) in [(DIES, &PATTERNS[..], "logs: 1"), (CELERY, &[], "pool: 1")] {
        let t = Test::shared();
        let pod = program.example(&t).stock().deploy(1).remove(0);
        program.start_job(&t, &pod, "wait");
        label(&t, &pod, settings);
        wait_detail(&t, &pod, reason);
        assert_eq!(t.agent_view(&pod)["coverage"], "counted");
        t.end_jobs(&pod);
        t.wait_state(&pod, "idle");
    }
}

#[test]
fn a_pod_that_was_started_with_no_label_gives_the_states_of_an_injected_twin() {
    let programs = [(DIES, "job", &PATTERNS[..]), (CELERY, "job", &[]), (GUNICORN, "service", &[])];
    for (program, mode, settings) in programs {
        let (injected, labelled_later) = beside_stock(|stock| {
            let t = Test::shared();
            let example = settings.iter().fold(program.example(&t), |example, (key, value)| example.set(key, value));
            let pod = if stock { example.stock().deploy(1).remove(0) } else { deploy(example) };
            if stock {
                label(&t, &pod, settings);
                t.patch::<Pod>(&pod, json!({"metadata": {"labels": {"idlefirst.io/mode": mode}}}));
            }
            assert_eq!(t.pod(&pod).annotation("hook.idlefirst.io/injection").is_none(), stock);
            let view_in = |state: &str, jobs: f64| {
                eventually(&format!("it is {state}, with {jobs} jobs counted"), || {
                    let mut view = t.agent_view(&pod);
                    let mut readings = view["readings"].take();
                    readings["cpu"].take();
                    let counts = |reading: &Value| reading["count"].as_f64() == Some(jobs);
                    let is_settled = readings.as_object().unwrap().values().all(|reading| reading != "pending");
                    let is_counted = is_settled && readings.as_object().unwrap().values().any(counts);
                    (view["state"] == state && is_counted).then(|| (view["coverage"].take(), readings)).ok_or(view)
                })
            };
            let at_rest = view_in("idle", 0.0);
            let (run, _client) = program.start_job(&t, &pod, "wait");
            let in_a_job = view_in("busy", 1.0);
            t.end_jobs(&run.worker);
            [at_rest, in_a_job, view_in("idle", 0.0)]
        });
        assert_eq!(injected, labelled_later, "{}", program.name);
    }
}

#[test]
fn a_worker_that_dies_on_term_is_saved_by_its_log() {
    let (managed, stock) = beside_stock(|stock| {
        let t = Test::shared();
        let pod =
            if stock { DIES.example(&t).stock().deploy(1).remove(0) } else { deploy(with_patterns(DIES.example(&t))) };
        DIES.start_job(&t, &pod, "sleep-12");
        t.delete(&pod);
        t.wait_gone(&pod);
        t.jobs_cut()
    });
    assert_eq!((managed, stock), (0, 1));
}

#[test]
fn a_logged_worker_with_a_backlog_stops_within_a_few_jobs() {
    let t = Test::shared();
    let pod = deploy(with_patterns(FINISHES.example(&t).grace(5)));
    FINISHES.enqueue(&t, &["sleep-2"; 300]);
    wait_detail(&t, &pod, "logs: 1");
    t.scale("rq", 0);
    t.wait_gone(&pod);
    assert!(t.runs(&pod).len() < 100, "it has not worked off its queue");
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn the_label_alone_saves_a_job_that_waits_on_the_network_or_a_child_if_the_worker_finishes_on_term() {
    for kind in ["wait", "child-sleep-20"] {
        let (managed, stock) = beside_stock(|stock| {
            let t = Test::shared();
            let example = FINISHES.example(&t).grace(3);
            let pod = if stock { example.stock().deploy(1).remove(0) } else { deploy(example) };
            // A child that comes in the worker's first seconds is taken for a part of the worker.
            FINISHES.enqueue(&t, &["sleep-3"]);
            eventually("the first job is over", || t.runs(&pod).iter().any(|run| run.finished.is_some()));
            FINISHES.start_job(&t, &pod, kind);
            t.scale("rq", 0);
            if !stock {
                holds_for(secs(14), "the job outlasts the pod's own grace", || t.exists(&pod));
                t.ask_to_end_jobs(&pod);
            }
            t.wait_gone(&pod);
            t.jobs_cut()
        });
        assert_eq!((managed, stock), (0, 1), "{kind}");
    }
}

#[test]
fn a_worker_whose_handler_is_gone_gets_time_for_the_call_that_it_had_begun_and_for_no_later_one() {
    let (t, program) = (Test::shared(), consumer("python3 consumer.py ignore quiet once"));
    let pod = deploy(program.example(&t).grace(3));
    program.start_job(&t, &pod, "wait");
    t.scale("rq", 0);
    holds_for(secs(16), "the job outlasts the pod's own grace", || t.is_working(&pod));
    program.enqueue(&t, &["wait"]);
    t.end_jobs(&pod);
    t.wait_gone(&pod);
    assert_eq!(t.runs(&pod).iter().map(|run| run.finished.is_some()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_deaf_worker_that_only_polls_gets_its_own_grace_and_no_clean_result() {
    let t = Test::shared();
    let pod = deploy(DEAF.example(&t));
    let node = t.wait_state(&pod, "idle").node().to_owned();
    t.scale("rq", 0);
    t.wait_gone(&pod);
    assert_eq!(t.result(&node, "rq"), "unverified");
}

#[test]
fn a_first_process_that_waits_for_any_child_meets_none_of_ours() {
    let t = Test::shared();
    let script = "import os, time\nif os.fork() == 0: time.sleep(3600)\nos.wait()";
    let pod = deploy(DEAF.example(&t).command(|_| ["python3", "-c", script].map(String::from).into()));
    t.wait_state(&pod, "idle");
    assert!(!t.exec(&pod, &["busybox", "ps"]).contains("drain-hook"));
    holds_for(secs(5), "it runs on", || t.pod(&pod).restarts() == 0);
}
