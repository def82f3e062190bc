//! Logs are made up from a known schedule of jobs. Patterns are mined from one such log, and judged on another.

use std::time::Duration;

use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{LogRule, Preset, Setting};
use idlefirst_core::work::open_jobs::OpenJobs;
use serde_json::{Value, json};

use super::line::Log;
use super::mining::suggest;
use super::pairing::{Boundary, Doubt, Patterns};
use super::*;
use crate::testing::{at, slim, template};

/// The lines of a job's start, of its middle, and of each way to end, the usual way first. `;` parts lines that come
/// together. `ID` is a long id, `NUM` a short one, `NAME` the kind of job, `SECS` its length, `WHY` an error and `TIME` the time.
struct Style {
    slots: u64,
    start: &'static str,
    middle: &'static str,
    ends: &'static [&'static str],
    at_rest: &'static str,
}

const fn style(slots: u64, start: &'static str, ends: &'static [&'static str]) -> Style {
    Style { slots, start, middle: "", ends, at_rest: "" }
}

const PLAIN: Style = style(3, "job ID started", &["job ID done", "job ID failed: no"]);

#[rustfmt::skip]
const STYLES: &[Style] = &[
    PLAIN,
    style(1, "\x1b[32mjob NUM started\x1b[0m", &["job NUM done in SECS s", "job NUM failed after SECS s", "job NUM timed out"]),
    style(4, "[TIME] INFO:huey:Worker-1:Executing NAME: ID", &["[TIME] INFO:huey:Worker-1:NAME: ID executed in SECS.001s",
        "[TIME] ERROR:huey:Worker-1:Unhandled exception in task ID.;Traceback (most recent call last):;ValueError: no"]),
    style(4, "TIME:   0.31s → ID:NAME('wait')", &["TIME:   SECS.00s ← ID:NAME ● ", "TIME:   SECS.02s ! ID:NAME failed, ValueError: no"]),
    style(2, "INFO:worker:Starting job NAME[NUM](kind='wait')", &["INFO:worker:Job NAME[NUM](kind='wait') ended with status: Success, lasted SECS.002 s",
        "ERROR:worker:Job NAME[NUM](kind='wait') ended with status: Error, lasted SECS.002 s"]),
    style(5, "TIME pid=1 tid=gqx class=NAME jid=ID INFO: start", &["TIME pid=1 tid=gqx class=NAME jid=ID elapsed=SECS.0 INFO: done",
        "TIME pid=1 tid=gqx class=NAME jid=ID elapsed=SECS.0 INFO: fail"]),
    style(3, r#"{"level":"info","msg":"job started","kind":"NAME","job_id":"ID"}"#, &[r#"{"level":"info","msg":"job finished","kind":"NAME","job_id":"ID","ms":SECS}"#,
        r#"{"level":"error","msg":"job failed","error":"NAME went wrong","kind":"NAME","job_id":"ID"}"#]),
    style(3, r#"{"id": NUM, "time": "TIME", "event": "task.begin"}"#, &[r#"{"id": NUM, "error": null, "event": "task.end"}"#, r#"{"id": NUM, "error": "timeout", "event": "task.end"}"#]),
    style(1, r"  TIME App\Jobs\NAME ...... RUNNING", &[r"  TIME App\Jobs\NAME .... SECSs DONE", r"  TIME App\Jobs\NAME .. SECSs FAIL"]),
    style(1, "Processing order NUM", &["Finished order NUM", "Traceback (most recent call last):;  File \"w.py\", line 3;KeyError: 3"]),
    style(2, "Processing NUM", &["Finished NUM in SECS s", "Could not process NUM: no"]),
    style(3, "handling message ID", &["done handling message ID", "error handling message ID: no"]),
    style(3, "processing NUM (NAME)", &["processing NUM finished", "processing NUM failed"]),
    style(2, "TIME processing a job", &["TIME finished processing a job", "TIME failed processing a job: no"]),
    style(3, r#"level=info msg="starting job" job=NUM kind=NAME"#, &[r#"level=info msg="job done" job=NUM took=SECSs"#,
        r#"level=error msg="job failed" job=NUM err="no NAME""#, r#"level=warn msg="deadline exceeded" job=NUM"#]),
    style(3, "TIME event=job status=started id=ID", &["TIME event=job status=ok id=ID", "TIME event=job status=error id=ID"]),
    style(3, "[worker-2] >> #NUM NAME", &["[worker-2] << #NUM (SECSs)", "[worker-2] !! #NUM KeyError"]),
    style(3, r#"{"level":30,"time":SECS,"pid":1,"jobId":"NUM","msg":"job active"}"#, &[r#"{"level":30,"time":SECS,"pid":1,"jobId":"NUM","msg":"job completed"}"#,
        r#"{"level":50,"time":SECS,"pid":1,"jobId":"NUM","err":{"type":"Error","message":"no NAME"},"msg":"job failed"}"#]),
    style(3, "[TIME: INFO/MainProcess] Task tasks.NAME[ID] received", &["[TIME: INFO/ForkPoolWorker-2] Task tasks.NAME[ID] succeeded in SECS.01s: None",
        "[TIME: ERROR/ForkPoolWorker-1] Task tasks.NAME[ID] raised unexpected: ValueError('no');Traceback (most recent call last):"]),
    style(1, "working on /queue/NUM.job", &["ok /queue/NUM.job", "/queue/NUM.job exited with 1"]),
    style(3, "I, [TIME #1]  INFO -- : [ID] NAME start", &["I, [TIME #1]  INFO -- : [ID] NAME done", "E, [TIME #1] ERROR -- : [ID] NAME: no (RuntimeError)"]),
    style(2, "Encoding video-NUM", &["Encoded video-NUM in SECS.2s", "Encoding video-NUM failed"]),
    style(3, "job ID started", &["job ID done", "unhandled error: no"]),
    Style { middle: "job NUM progress 50%;job NUM progress 75%", at_rest: "queue depth SECS;10.0.0.1 GET /healthz 200 SECS",
        ..style(3, "START job=NUM", &["END job=NUM rc=0", "END job=NUM rc=1;job NUM failed"]) },
    style(3, "handling an order", &["order handled", "order dropped (WHY)"]),
    style(1, "Received a message", &["Done", "Error: WHY"]),
    Style { middle: "step done", at_rest: "polling", ..style(1, "Starting job", &["job done", "job failed"]) },
    Style { middle: "job ID: download finished;job ID: starting upload", at_rest: "poll NUM started;poll NUM done",
        ..style(3, "got job ID (NAME)", &["job ID: complete;acked ID", "job ID: error: no;job ID will retry"]) },
    Style { middle: "task NUM: a call failed, retrying", at_rest: "heartbeat NUM: 3 tasks done",
        ..style(2, "received task NUM;running task NUM attempt 1", &["task NUM ok", "giving up on task NUM"]) },
];

struct Run {
    log: Log,
    /// When each job began and ended, in seconds.
    jobs: Vec<(u64, u64)>,
}

fn run(style: &Style, seed: u64, names: &[&str]) -> Run {
    let mut state = seed;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    let mut lines = vec![(0, "Starting worker 1 with 4 threads".to_owned())];
    let (mut jobs, mut free_at, mut now) = (Vec::new(), vec![0; style.slots as usize], 1);
    for number in 1..=40 {
        let slot = free_at.iter_mut().min().unwrap();
        now = (now + random(20)).max(*slot + 1);
        let (length, id) = (4 + random(20), format!("{:08x}-{:04x}", random(1 << 31), random(1 << 16)));
        *slot = now + length;
        jobs.push((now, now + length));
        let name = names[random(names.len() as u64) as usize];
        let end = style.ends[if number % 4 == 0 { number / 4 % style.ends.len() } else { 0 }];
        let rest = (now + random(60), style.at_rest);
        for (second, text) in [(now, style.start), (now + length / 2, style.middle), (now + length, end), rest] {
            let text = text.replace("ID", &id).replace("NUM", &number.to_string()).replace("NAME", name);
            let text = text.replace("WHY", if seed < 100 { "the input is bad" } else { "disk is full" });
            let text = text.replace("SECS", &length.to_string()).replace("TIME", &at(second).to_string());
            lines.extend(text.split_terminator(';').map(|line| (second, line.to_owned())));
        }
    }
    lines.sort_by_key(|(second, _)| *second);
    Run {
        log: parse(&lines.iter().map(|(second, line)| format!("{} {line}\n", at(*second))).collect::<String>()),
        jobs,
    }
}

/// The jobs that the node would count at a moment.
pub(super) fn counted_at(patterns: &Patterns, log: &Log, now: Moment) -> usize {
    let mut jobs = OpenJobs::default();
    let number =
        |id: Option<&[u8]>| id.map(|id| id.iter().fold(0u64, |sum, byte| sum.wrapping_mul(257) ^ u64::from(*byte)));
    for line in log.iter().take_while(|line| line.at <= now) {
        match patterns.boundary(line) {
            Some(Boundary::Start(id)) => jobs.start(number(id), line.at),
            Some(Boundary::End(id)) => jobs.end(number(id), line.at),
            None => {}
        }
    }
    jobs.count(Duration::from_secs(3600), now).unwrap()
}

fn doubts(trial: &Trial) -> &[Doubt] {
    &trial.pairing.doubts
}

#[test]
fn mined_patterns_count_the_jobs_of_another_log_with_failures_and_new_kinds_of_job() {
    let mut wrong = Vec::new();
    for (seed, style) in (0..).zip(STYLES) {
        let mut sample = run(style, seed, &["resize", "send_mail"][..1 + seed as usize % 2]);
        // The log is read in the middle of a job.
        sample.log.retain(|line| line.at <= at(sample.jobs[37].0 + 3));
        let Some(trial) = suggest(&[sample.log]) else { panic!("nothing is suggested for {}", style.start) };
        let (other, patterns) = (run(style, seed + 100, &["resize", "bill"]), Patterns::new(&trial.rule).unwrap());
        let is_right = other.jobs.iter().step_by(3).flat_map(|(start, end)| [*start, end - 1, *end]).all(|second| {
            let running = other.jobs.iter().filter(|(start, end)| (*start..*end).contains(&second)).count();
            counted_at(&patterns, &other.log, at(second)) == running
        });
        let settings = template(json!({"log-start": trial.rule.start, "log-end": trial.rule.end}));
        let policy = idlefirst_core::policy::Policy::of(&slim(&settings)).unwrap();
        if !is_right || !trial.is_sure() || policy.logs.is_none() {
            wrong.push(trial.paragraph(style.start));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
fn kinds_of_job_with_lines_of_their_own_are_all_found() {
    let mail = style(2, "Sending mail ID", &["mail ID done", "mail ID failed"]);
    let logs = [run(&PLAIN, 1, &["a"]).log, run(&mail, 2, &["a"]).log];
    let trial = suggest(&logs).unwrap();
    assert_eq!((trial.pairing.paired, trial.is_sure()), (80, true), "{}", trial.paragraph(""));
}

#[test]
fn it_says_what_it_is_not_sure_of() {
    for (style, doubt) in [
        (style(3, "job ID started", &["job ID done"]), Doubt::NoFailure),
        (style(3, "job ID started", &["job ID done", ""]), Doubt::Overdue),
        (style(1, "job ID started;job ID done", &[""]), Doubt::WrittenAtOnce),
        (style(3, "Auftrag ID beginnt", &["Auftrag ID fertig"]), Doubt::Unworded),
    ] {
        let trial = suggest(&[run(&style, 1, &["a"]).log]).unwrap();
        assert!(doubts(&trial).contains(&doubt), "{doubt:?}: {}", trial.paragraph(style.start));
        assert_eq!(trial.is_fit_to_offer(), doubt == Doubt::NoFailure);
    }
    for style in [style(1, "job ID started", &[""]), style(1, "poll NUM started", &["poll NUM done"])] {
        assert!(suggest(&[run(&style, 1, &["a"]).log]).is_none_or(|trial| !trial.is_fit_to_offer()), "{}", style.start);
    }
    assert!(suggest(&[]).is_none() && suggest(&[parse("no time\n\n")]).is_none());
}

#[test]
fn given_patterns_are_checked_in_the_same_way() {
    let logs = [run(&PLAIN, 1, &["a"]).log];
    let tried = |start: &str, end: &str| Trial::of(LogRule { start: start.into(), end: end.into() }, &logs).unwrap();
    let whole = tried(r"job (\S+) started", r"job (\S+) (?:done|failed)");
    assert_eq!((whole.pairing.paired, whole.pairing.failed, whole.pairing.open, whole.is_sure()), (40, 5, 0, true));
    let no_failures = tried(r"job (\S+) started", r"job (\S+) done");
    assert_eq!((no_failures.pairing.open, doubts(&no_failures)[0]), (5, Doubt::Overdue));
    assert!(suggest(&logs).unwrap().improves_on(&no_failures, &logs));
    // The owner counts one rare kind of job, which the mined patterns would lose sight of.
    let both = [run(&PLAIN, 1, &["a"]).log, parse("2026-01-01T00:00:00Z nightly export\n")];
    let rare = Trial::of(LogRule { start: "nightly export".into(), end: "exported".into() }, &both).unwrap();
    assert!(!suggest(&both).unwrap().improves_on(&rare, &both));
    assert_eq!(doubts(&tried(r"job ([0-3]\S+) started", r"job (\S+) (?:done|failed)"))[0], Doubt::NeverBegun);
    assert_eq!(doubts(&tried("began", "ended")), [Doubt::NoJobs]);
}

#[test]
fn a_log_line_stays_text_in_the_pattern_and_in_the_terminal() {
    let style = style(2, "started'$(.*[\u{202e}\x07|ID \x1b]0:x\x07", &["done\\{'ID", "failed)^ID"]);
    let trial = suggest(&[run(&style, 1, &["a"]).log]).unwrap();
    assert_eq!(trial.pairing.paired, 40);
    assert!(!(trial.rule.start.clone() + &trial.rule.end).contains('\''));
    for shown in [trial.paragraph("w"), trial.fields("w").to_string()] {
        assert!(!shown.contains(['\x07', '\x1b', '\u{202e}']), "{shown}");
    }
    assert_eq!(trial.fields("w")["logStart"], trial.rule.start);
}

#[test]
fn the_samples_of_the_nodes_reader_pair_here_as_they_do_there() {
    let samples: Value = serde_json::from_str(include_str!("../../../../reader/src/logs/samples.json")).unwrap();
    for (name, lines) in samples.as_object().unwrap() {
        let pattern = |setting| Preset::named(name).unwrap().value(setting, None).unwrap();
        let lines = (0..).zip(lines.as_array().unwrap());
        let log = parse(
            &lines.map(|(second, line)| format!("{} {}\n", at(second), line.as_str().unwrap())).collect::<String>(),
        );
        let jobs = log.len() / 2;
        let trial =
            Trial::of(LogRule { start: pattern(Setting::LogStart), end: pattern(Setting::LogEnd) }, &[log]).unwrap();
        assert_eq!((trial.pairing.paired, trial.pairing.open), (jobs, 0), "{name}");
    }
}
