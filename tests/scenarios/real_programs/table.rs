//! `make real-programs`: how often each program's published state agrees with its ledger, and what a rollout cuts.

use std::thread::{Builder, scope, sleep};
use std::time::{Duration, SystemTime};

use idlefirst_tests::report::{columns, millis_between, size};
use idlefirst_tests::*;

use super::programs::{ALL, Program};
use super::rollouts::roll_out;

const IDLE_AFTER: Duration = secs(10);
const SAMPLE_EVERY: Duration = millis(100);

/// The percentages of right samples while a job ran, and while none did.
fn accuracy(program: &Program) -> [f64; 2] {
    let t = Test::shared();
    let (history, pod) = (t.history(), program.example(&t).deploy(1).remove(0));
    // Starting up is real use of CPU, which no ledger holds.
    sleep(secs(size(0, 30)));
    t.wait_state(&pod, "idle");
    let start = SystemTime::now();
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
    let (runs, changes, end) = (t.records().runs, history.of(&pod), SystemTime::now());
    let (mut right, mut all, mut wrong) = ([0.0; 2], [0.0; 2], Vec::new());
    for at in (0..).map(|step| start + SAMPLE_EVERY * step).take_while(|at| *at < end) {
        let within = |after| runs.iter().any(|run| run.started <= at && at < run.finished.unwrap() + after);
        let works = within(Duration::ZERO);
        if works || !within(IDLE_AFTER) {
            let state = changes.iter().rfind(|change| change.at <= at).and_then(|change| change.pod.state());
            let is_right = state == Some(if works { "busy" } else { "idle" });
            all[usize::from(!works)] += 1.0;
            right[usize::from(!works)] += f64::from(is_right);
            wrong.extend((!is_right).then_some((at, state)));
        }
    }
    let spans = wrong.chunk_by(|a, b| a.0 + SAMPLE_EVERY == b.0 && a.1 == b.1).map(|span| {
        let (from, state) = span[0];
        let (length, from) = (SAMPLE_EVERY * span.len() as u32, millis_between(start, from) / 1000.0);
        format!("{} for {length:.1?} from {from:.0}s", state.unwrap_or("nothing"))
    });
    announce(&format!("{} wrongly showed {}", program.name, spans.collect::<Vec<_>>().join(", ")));
    [0, 1].map(|side| 100.0 * right[side] / all[side])
}

/// Runs it for each program at once, as far as the machine allows. None where it has failed.
fn each<T: Send>(programs: &[Program], what: &str, run: impl Fn(&Program) -> T + Sync) -> Vec<Option<T>> {
    scope(|scope| {
        let start = |program| {
            let run = &run;
            Builder::new()
                .name(format!("{what}::{}", { program as &Program }.name))
                .spawn_scoped(scope, move || run(program))
                .unwrap()
        };
        programs.iter().map(start).collect::<Vec<_>>().into_iter().map(|thread| thread.join().ok()).collect()
    })
}

#[test]
#[ignore = "make real-programs"]
fn each_program_is_seen_rightly_and_loses_no_job() {
    let chosen = std::env::var("PROGRAMS").unwrap_or_default();
    let is_chosen = |program: &Program| chosen.is_empty() || chosen.split(' ').any(|name| name == program.name);
    let programs: Vec<_> = ALL.into_iter().filter(is_chosen).collect();
    let seen = each(&programs, "seen", accuracy);
    let [managed, stock] = [("rollout", false), ("stock", true)]
        .map(|(what, stock)| each(&programs, what, |program| roll_out(program, stock)));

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
