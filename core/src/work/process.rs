//! A process as the readers report it, and which processes are the hook's own.

use std::collections::{BTreeMap, BTreeSet};

const HOOK_PROGRAM: &str = "drain-hook";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// 0 when the parent is outside the reader's PID namespace.
    pub parent: u32,
    pub group: u32,
    /// Clock ticks from boot to its start. With `pid`, it tells a process from a later one of the same number.
    pub start_ticks: u64,
    /// Clock ticks of CPU that it has used, with the children that it has waited for.
    pub cpu_ticks: u64,
    /// Its first thread runs, or waits for a core.
    pub is_runnable: bool,
    /// The kernel's `comm`: 15 bytes at most.
    pub name: String,
    /// The arguments joined by spaces, or the title that the process set.
    pub command: String,
    /// Signals with a handler. In each set bit 0 is signal 1, and real-time signals are left out.
    pub catches: u64,
    /// Blocked signals, as of a process that reads them by `sigwait` or `signalfd`.
    pub blocks: u64,
    pub ignores: u64,
}

impl Process {
    /// Whether it catches or blocks the signal, so that the default action would not be taken.
    pub fn handles(&self, signal: i32) -> bool {
        (1..=64).contains(&signal) && (self.catches | self.blocks) >> (signal - 1) & 1 == 1
    }
}

/// Whether this is the hook or the observer, whose children are not the app's.
pub fn is_hook(process: &Process) -> bool {
    runs_hook_program(process) && matches!(process.command.split(' ').nth(1), Some("wait" | "observe" | "observer"))
}

/// Whether it may be `drain-hook`, by what can be read without its command line.
pub fn has_hook_name(name: &str) -> bool {
    name == HOOK_PROGRAM
}

fn runs_hook_program(process: &Process) -> bool {
    // A process that is starting or ending has no command line.
    let program = process.command.split(' ').next().filter(|program| !program.is_empty()).unwrap_or(&process.name);
    program.rsplit('/').next() == Some(HOOK_PROGRAM)
}

/// The PIDs of `roots` and of everything below them.
pub fn with_descendants<'a>(all: &[Process], roots: impl IntoIterator<Item = &'a Process>) -> BTreeSet<u32> {
    let mut unvisited: Vec<u32> = roots.into_iter().map(|root| root.pid).collect();
    let mut found: BTreeSet<u32> = unvisited.iter().copied().collect();
    while let Some(parent) = unvisited.pop() {
        unvisited.extend(all.iter().filter(|p| p.parent == parent && found.insert(p.pid)).map(|p| p.pid));
    }
    found
}

/// The workload's own processes: all but `drain-hook` itself and whatever the hook or the observer started.
///
/// The children of `drain-hook run` are the work, so they stay. They take its place in the tree.
pub fn without_hook(mut processes: Vec<Process>) -> Vec<Process> {
    let dropped = with_descendants(&processes, processes.iter().filter(|p| is_hook(p)));
    let wrappers: BTreeMap<u32, u32> =
        processes.iter().filter(|p| runs_hook_program(p)).map(|p| (p.pid, p.parent)).collect();
    processes.retain(|p| !dropped.contains(&p.pid) && !wrappers.contains_key(&p.pid));
    for process in &mut processes {
        // Bounded, since a pid reused in mid-read can make a cycle.
        let ancestors = std::iter::successors(Some(process.parent), |pid| wrappers.get(pid).copied());
        process.parent = ancestors.take(wrappers.len() + 1).last().unwrap_or(process.parent);
    }
    processes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, parent: u32, command: &str) -> Process {
        Process { pid, parent, command: command.into(), ..Process::default() }
    }

    fn tree(processes: Vec<Process>) -> Vec<(u32, u32)> {
        without_hook(processes).iter().map(|p| (p.pid, p.parent)).collect()
    }

    #[test]
    fn only_the_wait_command_is_the_hook() {
        for (command, expected) in [
            ("/idlefirst/drain-hook wait", true),
            ("drain-hook wait --container app", true),
            ("/idlefirst/drain-hook run -- wait", false),
            ("/idlefirst/drain-hook sidecar", false),
            ("sh -c /idlefirst/drain-hook wait", false),
            ("/bin/my-drain-hook wait", false),
            ("", false),
        ] {
            assert_eq!(is_hook(&process(1, 0, command)), expected, "{command}");
        }
    }

    #[test]
    fn the_hook_and_its_descendants_are_left_out_but_held_work_stays() {
        let processes = vec![
            process(1, 0, "sh loop.sh"),
            process(3, 30, "sleep 5"),
            process(10, 1, "/idlefirst/drain-hook run -- drain-hook run -- job"),
            process(11, 10, "drain-hook run -- job"),
            process(12, 11, "job"),
            process(20, 0, "/idlefirst/drain-hook wait"),
            process(30, 20, "sh -c own-prestop"),
            Process { name: "drain-hook".into(), ..process(40, 0, "") },
        ];
        assert_eq!(tree(processes), [(1, 0), (12, 1)]);
    }

    #[test]
    fn a_cycle_of_parents_ends() {
        let waits = [process(1, 2, "drain-hook wait"), process(2, 1, "sh")];
        let runs = [process(3, 4, "drain-hook run"), process(4, 3, "drain-hook run"), process(5, 4, "job")];
        assert_eq!(tree([&waits[..], &runs].concat()).len(), 1);
    }

    #[test]
    fn a_signal_is_handled_when_caught_or_blocked() {
        let process = Process { catches: 1 << 14, blocks: 1 | 1 << 63, ..Process::default() };
        let handled: Vec<i32> = (-1..70).filter(|signal| process.handles(*signal)).collect();
        assert_eq!(handled, [1, 15, 64]);
    }
}
