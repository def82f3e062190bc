//! Reading processes.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use idlefirst_core::work::process::Process;
use idlefirst_sources::proc::{MAX_COMMAND_BYTES, ProcessError, own_container, read};
use rustix::process::Signal;

use crate::fixtures::{Tree, sample};

#[test]
fn a_process_is_read_whatever_its_name_and_arguments_hold() {
    let proc = Tree::new();
    proc.process(7, "a) Z (b", "S", b"job\0\xff\0two words\0\0\0").process(8, "big", "R", "x".repeat(100_000));
    let processes = read(proc.root(), &[7, 8]).unwrap();
    let (name, command) = ("a) Z (b".into(), "job \u{fffd} two words".into());
    assert_eq!(
        processes[0],
        Process {
            pid: 7,
            parent: 1,
            group: 0,
            start_ticks: 4242,
            is_runnable: false,
            cpu_ticks: processes[0].cpu_ticks,
            name,
            command,
            catches: 1 << 14,
            blocks: 2,
            ignores: 4
        }
    );
    assert_eq!(processes[1].command.len() as u64, MAX_COMMAND_BYTES);
}

#[test]
fn zombies_and_vanished_processes_are_skipped() {
    let proc = Tree::new();
    proc.process(7, "job", "Z", sample("zombie.cmdline")).write("8/cmdline", "half gone");
    assert_eq!(read(proc.root(), &[7, 8, 9]), Ok(vec![]));
}

#[test]
fn a_garbled_file_or_a_wrong_root_is_an_error() {
    let proc = Tree::new();
    proc.process(7, "job", "S", "job").write("7/stat", "7 (job) S");
    assert_eq!(read(proc.root(), &[7]), Err(ProcessError::Garbled));
    assert!(read(&proc.root().join("elsewhere"), &[7]).is_err());
}

#[test]
fn the_own_container_leaves_out_its_neighbours() {
    for (own, below, neighbours) in [
        ("0::/", "0::/child", ["0::/../other", "0::/.."]),
        ("0::/pod/a", "0::/pod/a/child", ["0::/pod/ab", "0::/pod"]),
        ("2:cpuacct:/a\n0::/", "2:cpuacct:/a/child\n0::/", ["2:cpuacct:/b\n0::/", ""]),
    ] {
        let proc = Tree::new();
        proc.write("self/cgroup", own).write("7/cgroup", own).write("10/cgroup", below);
        proc.write("1/cgroup", neighbours[0]).write("2/cgroup", neighbours[1]).write("3/stat", "");
        assert_eq!(own_container(proc.root()), Ok(vec![7, 10]), "{own}");
    }
}

#[test]
fn a_real_child_is_seen_with_its_traps() {
    let script = "trap : USR1; echo ready; read line";
    let mut child =
        Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let (proc, pid) = (Path::new("/proc"), child.id());
    assert!(own_container(proc).unwrap().contains(&pid));
    let process = read(proc, &[pid]).unwrap().remove(0);
    assert_eq!((process.parent, &process.command), (std::process::id(), &format!("sh -c {script}")));
    assert!(process.handles(Signal::USR1.as_raw()) && !process.handles(Signal::USR2.as_raw()));
    child.wait().unwrap();
    assert_eq!(read(proc, &[pid]), Ok(vec![]));
}

#[test]
fn a_hooks_child_is_not_taken_for_a_hook_that_has_just_started() {
    let (proc, hook) = (Tree::new(), "/idlefirst/drain-hook\0wait\0--container=app\0");
    proc.write("uptime", "100.00 0.00\n");
    for pid in [7, 8] {
        proc.process(pid, "drain-hook", "S", hook).write(&format!("{pid}/comm"), "drain-hook\n");
    }
    let stat = std::fs::read_to_string(proc.root().join("8/stat")).unwrap();
    proc.write("8/stat", stat.replace(") S 1 ", ") S 7 ").replace("4242", "9999"));
    let trace = |pids| idlefirst_sources::survey::hooks(proc.root(), pids).unwrap();
    assert_eq!(trace(&[7, 8]), trace(&[7]));
}
