//! `make real-programs`: how often each program's published state agrees with its ledger, and what a rollout cuts.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use idlefirst_tests::report::{columns, size};
use idlefirst_tests::*;

use super::programs::{ALL, Program};
use super::rollouts::roll_out;

const IDLE_AFTER: Duration = secs(10);

/// The percentages of right samples while a job ran, and while none did.
fn accuracy(program: &Program) -> [f64; 2] {
    let t = Test::shared();
    let (history, pod) = (t.history(), program.example(&t).deploy(1).remove(0));
    // Starting up is real use of CPU, which no ledger holds.
    sleep(secs(size(0, 30)));
    t.wait_state(&pod, "idle");
    let start = SystemTime::now();
    // If all computed at once, each would get too little of two cores for its CPU to show as work.
    let turn = ALL.iter().position(|other| other.name == program.name).unwrap() as u64 % 3;
    sleep(secs(size(0, 16) * turn));
    // The clients stay connected to the end, as those of a pool do.
    let mut clients = Vec::new();
    let (long, short) = size((8, 2), (240, 15));
    for kind in [format!("spin-{short}"), "wait".into(), format!("sleep-{long}")] {
        let (run, client) = program.start_job(&t, &pod, &kind);
        clients.push(client);
        if kind == "wait" {
            sleep(secs(long));
            t.ask_to_end_jobs(&run.worker);
        }
        eventually_within(secs(long + 240), "the job ends", || {
            t.records().runs.iter().all(|run| run.finished.is_some())
        });
        sleep(IDLE_AFTER + secs(size(3, 110)));
    }
    history.accuracy(program.name, &pod, &t.records().runs, start, IDLE_AFTER)
}

#[test]
#[ignore = "make real-programs"]
fn each_program_is_seen_rightly_and_loses_no_job() {
    let programs: Vec<_> = ALL.into_iter().filter(|program| is_chosen(program.name)).collect();
    assert!(!programs.is_empty(), "PROGRAMS names no program");
    let seen = side_by_side(&programs, |program| format!("seen::{}", program.name), accuracy);
    let [managed, stock] = [("rollout", false), ("stock", true)].map(|(what, stock)| {
        side_by_side(&programs, |program| format!("{what}::{}", program.name), |program| roll_out(program, stock))
    });

    let mut lines =
        vec![["PROGRAM", "SETTINGS", "RIGHT WHEN BUSY", "WHEN IDLE", "JOBS CUT", "ON STOCK", ""].map(String::from)];
    for (at, program) in programs.iter().enumerate() {
        let settings: Vec<_> = program.settings.iter().map(|(key, _)| *key).collect();
        let percent = |side: usize| seen[at].map_or("failed".into(), |seen| format!("{:.1}%", seen[side]));
        let cut = |jobs: Option<(usize, usize)>| jobs.map_or("failed".into(), |(all, cut)| format!("{cut} of {all}"));
        let (verdict, least) =
            program.known_miss.map_or(("ok".into(), 99.0), |(why, least)| (format!("below 99%: {why}"), least));
        let holds = seen[at].is_some_and(|[busy, idle]| busy.min(idle) >= least)
            && managed[at].is_some_and(|(_, cut)| cut == 0)
            && stock[at].is_some_and(|(_, cut)| cut > 0);
        lines.push([
            program.name.into(),
            if settings.is_empty() { "the label alone".into() } else { settings.join(", ") },
            percent(0),
            percent(1),
            cut(managed[at]),
            cut(stock[at]),
            if holds { verdict } else { "MISSED".into() },
        ]);
    }
    announce(&columns(&lines));
    assert!(lines.iter().all(|line| line[6] != "MISSED"));
}
