//! Which processes of a container a stop signal is for.

pub use regex_lite::Regex;

use crate::policy::{Preset, Setting, Signal, is_helper_program};
use crate::work::process::{Process, with_descendants, without_hook};

/// Programs that only start the worker. Some pass a signal on to the whole group, which cuts jobs.
const INITS: [&str; 5] = ["tini", "tini-static", "dumb-init", "docker-init", "catatonit"];
/// These pass a signal on, and kill the worker when a deadline of their own has passed.
const SUPERVISORS: [&str; 20] = [
    "circusd",
    "forego",
    "foreman",
    "goreman",
    "hivemind",
    "honcho",
    "my_init",
    "pm2",
    "pm2-runtime",
    "runit",
    "runuser",
    "runsv",
    "runsvdir",
    "s6-supervise",
    "s6-svscan",
    "su",
    "sudo",
    "supervisord",
    "timeout",
    "watchmedo",
];
/// What jobs rely on, where it runs in the worker's container.
const SERVICES: [&str; 9] =
    ["Xvfb", "cron", "crond", "memcached", "pgbouncer", "redis-server", "rsyslogd", "sshd", "stunnel"];
const SHELLS: [&str; 7] = ["sh", "ash", "dash", "bash", "ksh", "mksh", "zsh"];
const SIGINT: i32 = 2;
/// Two minutes, in clock ticks.
const START_UP_TICKS: u64 = 12_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// The oldest first, and never none.
    Handles(Vec<Process>),
    /// The signal would kill or freeze this process, or be lost on it.
    Unhandled(Process),
    Missing,
}

/// The container's first process. Its start time tells one life of the container from the next.
pub fn oldest(processes: &[Process]) -> Option<&Process> {
    processes.iter().min_by_key(|process| age_order(process))
}

/// Picks the topmost processes of the preset's program or, failing that, the topmost that are not wrappers. Of those it
/// takes each that handles the signal, and a helper only if there is nothing else.
pub fn target(container: Vec<Process>, signal: i32, preset: Option<&Preset>) -> Target {
    let tree = app_processes(container);
    let of_program = preset.and_then(program_pattern).map(|pattern| workers(&tree, &pattern)).unwrap_or_default();
    let mut candidates =
        if of_program.is_empty() { topmost(&tree, |process| !is_wrapper(process, signal)) } else { of_program };
    if !candidates.iter().all(|process| is_helper(process)) {
        candidates.retain(|process| !is_helper(process));
    }
    candidates.sort_by_key(|process| age_order(process));
    let workers: Vec<_> =
        candidates.iter().filter(|process| process.handles(signal)).map(|process| (*process).clone()).collect();
    match candidates.first().copied().or_else(|| oldest(&tree)) {
        _ if !workers.is_empty() => Target::Handles(workers),
        Some(process) => Target::Unhandled(process.clone()),
        None => Target::Missing,
    }
}

/// What the container's own command has started.
pub fn app_processes(container: Vec<Process>) -> Vec<Process> {
    without_hook(main_tree(container))
}

pub fn program_pattern(preset: &Preset) -> Option<Regex> {
    Regex::new(preset.program.as_ref()?).ok()
}

/// The topmost of `app_processes` that run the program.
pub fn workers<'a>(tree: &'a [Process], program: &Regex) -> Vec<&'a Process> {
    topmost(tree, |process| !is_init(process) && !is_shell(process) && program.is_match(&process.command))
}

/// By `app_processes`. A wrapper's command line holds the words of what it may run later.
///
/// What another program starts long after the container did is likely to be part of one job, and not the pod's worker.
pub fn recognise(tree: &[Process]) -> Option<&'static Preset> {
    let is_wrapper = |process: &Process| is_init(process) || is_shell(process);
    let started_by = oldest(tree)?.start_ticks + START_UP_TICKS;
    let is_the_pods = |process: &Process| process.start_ticks <= started_by || ancestors(tree, process).all(is_wrapper);
    let programs = tree.iter().filter(|process| !is_wrapper(process) && is_the_pods(process));
    Preset::recognise(programs.map(|process| process.command.as_str()))
}

/// Whether the kubelet's TERM would reach the worker alone, and be its own stop. By `app_processes`.
pub fn finishes_on_term(tree: &[Process], preset: &Preset) -> bool {
    let is_first = |process: &Process| oldest(tree).is_some_and(|first| first.pid == process.pid);
    preset.value(Setting::Stop, None).as_deref() == Some("signal:TERM")
        && program_pattern(preset).is_some_and(|pattern| workers(tree, &pattern).into_iter().any(is_first))
}

/// Whether this first process of a container is a shell with no trap, on which TERM is lost.
pub fn swallows_term(first: &Process) -> bool {
    is_shell(first) && !has_trap(first, Signal::TERM.number)
}

fn age_order(process: &Process) -> (u64, u32) {
    (process.start_ticks, process.pid)
}

/// The first process and its descendants, which leaves out probes and `kubectl exec`.
fn main_tree(mut container: Vec<Process>) -> Vec<Process> {
    let kept = with_descendants(&container, oldest(&container));
    container.retain(|process| kept.contains(&process.pid));
    container
}

/// The wanted processes that have no wanted ancestor.
fn topmost(tree: &[Process], wanted: impl Fn(&Process) -> bool) -> Vec<&Process> {
    tree.iter().filter(|process| wanted(process) && !ancestors(tree, process).any(&wanted)).collect()
}

/// The parent first.
pub(super) fn ancestors<'a>(tree: &'a [Process], process: &Process) -> impl Iterator<Item = &'a Process> + use<'a> {
    let parent = |child: &Process| tree.iter().find(|process| process.pid == child.parent);
    // Bounded, since a pid reused in mid-read can make a cycle.
    std::iter::successors(parent(process), move |child| parent(child)).take(tree.len())
}

/// The processes that may have work of their own. They are neither workers, nor above or below one, nor what serves them.
pub fn beside(container: Vec<Process>, workers: &[Process]) -> Vec<Process> {
    let all = without_hook(container);
    let mut theirs = with_descendants(&all, workers);
    theirs.extend(workers.iter().flat_map(|worker| ancestors(&all, worker)).map(|above| above.pid));
    all.into_iter().filter(|process| !theirs.contains(&process.pid) && !is_helper(process)).collect()
}

fn is_helper(process: &Process) -> bool {
    is_helper_program(program(process)) || SERVICES.contains(&program(process))
}

fn is_wrapper(process: &Process, signal: i32) -> bool {
    if is_shell(process) { !has_trap(process, signal) } else { is_init(process) }
}

pub(super) fn has_trap(shell: &Process, signal: i32) -> bool {
    // A shell blocks every signal while it forks, so only a handler counts.
    let catches = Process { catches: shell.catches, ..Process::default() }.handles(signal);
    // Shells catch INT of their own accord. Where the script is on the command line, that tells.
    let inline_without_trap = shell.command.contains(" -c ") && !shell.command.contains("trap ");
    catches && !(signal == SIGINT && inline_without_trap)
}

pub(super) fn is_init(process: &Process) -> bool {
    // A supervisor is often a script, whose name follows its interpreter's.
    let is_script = ["node", "python", "ruby"].iter().any(|name| program(process).starts_with(name));
    let script = if is_script { process.command.split(' ').skip(1).find(|word| !word.starts_with('-')) } else { None };
    let names = [Some(program(process)), script.and_then(|path| path.rsplit('/').next())];
    names.into_iter().flatten().any(|name| INITS.contains(&name) || SUPERVISORS.contains(&name.trim_end_matches(':')))
}

pub fn is_shell(process: &Process) -> bool {
    SHELLS.contains(&program(process))
}

pub(super) fn program(process: &Process) -> &str {
    let mut words = process.command.split(' ').map(|word| word.rsplit('/').next().unwrap_or(word));
    match words.next() {
        Some("busybox") => words.next().unwrap_or_default(),
        Some("") | None => &process.name,
        Some(word) => word.trim_start_matches('-'),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TERM: i32 = 15;
    const HOOK: &str = "/idlefirst/drain-hook wait";

    /// A pid, its parent, its command, and whether it catches the signal. Higher pids are younger.
    type Row = (u32, u32, &'static str, bool);
    /// The pids that are signalled, or else the one that would not handle it.
    type Picked = Result<Vec<u32>, Option<u32>>;

    fn processes(rows: &[Row], signal: i32) -> Vec<Process> {
        let process = |&(pid, parent, command, catches): &Row| Process {
            pid,
            parent,
            start_ticks: pid.into(),
            command: command.into(),
            catches: u64::from(catches) << (signal - 1),
            ..Process::default()
        };
        rows.iter().map(process).collect()
    }

    fn pick(container: Vec<Process>, signal: i32) -> Picked {
        match target(container, signal, Preset::named("celery")) {
            Target::Handles(workers) => Ok(workers.iter().map(|worker| worker.pid).collect()),
            Target::Unhandled(process) => Err(Some(process.pid)),
            Target::Missing => Err(None),
        }
    }

    #[test]
    fn the_signal_goes_to_the_worker_and_not_to_its_wrappers_or_children() {
        let cases: &[(&[Row], Picked)] = &[
            (&[(1, 0, "worker", true), (2, 1, "worker", true), (9, 0, HOOK, true)], Ok(vec![1])),
            (&[(1, 0, "/bin/sh -c worker; true", false), (2, 1, "worker", true)], Ok(vec![2])),
            (&[(1, 0, "/sbin/tini -- sh -c w", true), (2, 1, "sh -c w", false), (3, 2, "w", true)], Ok(vec![3])),
            (&[(1, 0, "dumb-init worker", true), (2, 1, "worker", true)], Ok(vec![2])),
            (&[(1, 0, "/bin/busybox sh run.sh", false), (2, 1, "worker", true)], Ok(vec![2])),
            (&[(1, 0, "/idlefirst/drain-hook run -- worker", true), (2, 1, "worker", true)], Ok(vec![2])),
            (&[(1, 0, "/bin/bash loop.sh", true), (2, 1, "job", true)], Ok(vec![1])),
            (&[(1, 0, "sh start.sh", false), (2, 1, "tail -f log", false), (3, 1, "worker", true)], Ok(vec![3])),
            (&[(1, 0, "sh start.sh", false), (2, 1, "a", true), (3, 1, "b", true)], Ok(vec![2, 3])),
            (
                &[
                    (1, 0, "sh x", false),
                    (2, 1, "celery worker", true),
                    (3, 1, "celery worker", true),
                    (4, 2, "celery worker", true),
                ],
                Ok(vec![2, 3]),
            ),
            (
                &[
                    (1, 0, "sh x", false),
                    (2, 1, "/cloud-sql-proxy db", true),
                    (3, 1, "redis-server *:6379", true),
                    (4, 1, "w", true),
                ],
                Ok(vec![4]),
            ),
            (
                &[(1, 0, "/usr/bin/python3 -u /usr/bin/supervisord -c celery.conf", true), (2, 1, "w", true)],
                Ok(vec![2]),
            ),
            (&[(1, 0, "timeout -k 5 1d celery worker", true), (2, 1, "celery worker", true)], Ok(vec![2])),
            (&[(1, 0, "envoy -c envoy.yaml", true)], Ok(vec![1])),
            (&[(1, 0, "sh start.sh", false), (2, 1, "exporter", true), (3, 1, "celery worker", true)], Ok(vec![3])),
            (
                &[(1, 0, "bash -c trap x TERM; celery", true), (2, 1, "celery", true), (3, 2, "celery", true)],
                Ok(vec![2]),
            ),
            (&[(1, 0, "worker", false), (2, 1, "job", true)], Err(Some(1))),
            (&[(1, 0, "worker", false), (7, 0, "celery inspect ping", true), (8, 0, "bash", true)], Err(Some(1))),
            (&[(1, 0, "sh loop.sh", false)], Err(Some(1))),
            (&[(9, 0, HOOK, true)], Err(None)),
            (&[], Err(None)),
        ];
        for (rows, expected) in cases {
            assert_eq!(pick(processes(rows, TERM), TERM), *expected, "{rows:?}");
        }
    }

    #[test]
    fn a_shell_is_not_taken_to_trap_what_it_only_blocks_or_always_catches() {
        let mut forking = processes(&[(1, 0, "sh start.sh", false), (2, 1, "worker", true)], TERM);
        forking[0].blocks = u64::MAX;
        assert_eq!(pick(forking, TERM), Ok(vec![2]));
        let inline = processes(&[(1, 0, "sh -c worker; true", true), (2, 1, "worker", true)], SIGINT);
        assert_eq!(pick(inline, SIGINT), Ok(vec![2]));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_init_hook_or_unprepared_process_is_ever_signalled(
            rows in prop::collection::vec(
                (0..8u32, prop::sample::select(vec!["tini -- celery", "sh x", HOOK, "celery", "job"]), any::<bool>()),
                0..8,
            )
        ) {
            let rows: Vec<Row> = (1..).zip(rows).map(|(pid, (parent, command, catches))| (pid, parent, command, catches)).collect();
            let picked = pick(processes(&rows, TERM), TERM);
            for pid in picked.clone().unwrap_or_default() {
                let (_, _, command, catches) = rows[pid as usize - 1];
                prop_assert!(catches && command != HOOK && !command.starts_with("tini"));
            }
            let reversed = processes(&rows, TERM).into_iter().rev().collect();
            prop_assert_eq!(pick(reversed, TERM), picked);
        }
    }

    #[test]
    fn a_worker_that_a_job_starts_late_is_not_the_pods_program() {
        for (parent, start_ticks, is_recognised) in
            [("/runner", 500, true), ("/runner", 50_000, false), ("sh run.sh", 50_000, true)]
        {
            let first = Process { pid: 1, command: parent.into(), ..Process::default() };
            let worker =
                Process { pid: 2, parent: 1, start_ticks, command: "celery worker".into(), ..Process::default() };
            assert_eq!(recognise(&[first, worker]).is_some(), is_recognised, "{parent} {start_ticks}");
        }
    }
}
