//! Reads processes from `/proc`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use idlefirst_core::work::process::Process;
use procfs_core::process::Stat;
use procfs_core::{FromRead, Uptime};

use crate::cgroup::membership;
use crate::kernel_file::has_vanished;

/// A command line can be megabytes long. Patterns see this much of it.
pub const MAX_COMMAND_BYTES: u64 = 4096;
/// `USER_HZ` is 100 on amd64 and arm64.
pub const TICK_MILLIS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProcessError {
    #[error("a process's file in /proc is garbled")]
    Garbled,
    #[error("/proc cannot be read: {0}")]
    Unreadable(io::ErrorKind),
}

impl From<io::Error> for ProcessError {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.kind())
    }
}

/// The processes among `pids` that are still running.
///
/// Reading a command line waits for the process's memory lock, so callers run this off their main thread.
pub fn read(proc_root: &Path, pids: &[u32]) -> Result<Vec<Process>, ProcessError> {
    // With a wrong root, every process would seem to have ended.
    fs::metadata(proc_root)?;
    pids.iter().filter_map(|pid| read_one(proc_root, *pid).transpose()).collect()
}

/// The processes in the caller's cgroup or below it, in order: its container's, even in a shared PID namespace.
pub fn own_container(proc_root: &Path) -> Result<Vec<u32>, ProcessError> {
    let own = fs::read_to_string(proc_root.join("self/cgroup"))?;
    let own = membership(&own).ok_or(ProcessError::Garbled)?;
    let mut pids = Vec::new();
    for entry in fs::read_dir(proc_root)? {
        let entry = entry?;
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
        let listing = match text(&entry.path().join("cgroup"), u64::MAX) {
            // A security module may hide other containers' processes.
            Err(ProcessError::Unreadable(io::ErrorKind::PermissionDenied)) => continue,
            listing => listing?.unwrap_or_default(),
        };
        // From inside a cgroup namespace, other containers appear as `/../ID`.
        let path = membership(&listing);
        let below = path.as_ref().and_then(|path| Path::new(path).strip_prefix(&own).ok());
        if below.is_some_and(|below| !below.starts_with("..")) {
            pids.push(pid);
        }
    }
    pids.sort_unstable();
    Ok(pids)
}

/// Only the command lines, which is half the reading. A process that has ended has none.
pub fn commands(proc_root: &Path, pids: &[u32]) -> Result<Vec<String>, ProcessError> {
    let read = |pid: &u32| text(&proc_root.join(format!("{pid}/cmdline")), MAX_COMMAND_BYTES).transpose();
    let all = pids.iter().filter_map(read).map(|command| Ok(command?.trim_end_matches('\0').replace('\0', " ")));
    all.filter(|command| !command.as_ref().is_ok_and(String::is_empty)).collect()
}

/// The kernel's short name for a process. Unlike the command line, it can be read without waiting for the process.
pub fn name(proc_root: &Path, pid: u32) -> Option<String> {
    Some(text(&proc_root.join(format!("{pid}/comm")), u64::MAX).ok()??.trim_end().into())
}

/// The one that started first. Only its own command line is read.
pub fn oldest(proc_root: &Path, pids: &[u32]) -> Option<Process> {
    let started = |pid: &u32| {
        let stat = parse_stat(&text(&proc_root.join(format!("{pid}/stat")), u64::MAX).ok()??)?;
        Some((stat.starttime, *pid))
    };
    read_one(proc_root, pids.iter().filter_map(started).min()?.1).ok()?
}

/// Since the process started.
pub fn age(proc_root: &Path, process: &Process) -> Result<Duration, ProcessError> {
    let uptime = Uptime::from_file(proc_root.join("uptime")).map_err(|_| ProcessError::Garbled)?.uptime_duration();
    Ok(uptime.saturating_sub(Duration::from_millis(process.start_ticks.saturating_mul(TICK_MILLIS))))
}

fn read_one(proc_root: &Path, pid: u32) -> Result<Option<Process>, ProcessError> {
    let file = |name: &str, limit| text(&proc_root.join(format!("{pid}/{name}")), limit);
    // The state is read last: a process that ends meanwhile is left out, rather than given an empty command.
    let Some(command) = file("cmdline", MAX_COMMAND_BYTES)? else { return Ok(None) };
    let Some(stat) = file("stat", u64::MAX)? else { return Ok(None) };
    let stat = parse_stat(&stat).ok_or(ProcessError::Garbled)?;
    // A process whose first thread has ended shows as a zombie while its other threads work on.
    let has_ended = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    Ok((!has_ended).then(|| Process {
        pid,
        parent: stat.ppid.cast_unsigned(),
        group: stat.pgrp.cast_unsigned(),
        start_ticks: stat.starttime,
        cpu_ticks: stat.utime.saturating_add(stat.stime).saturating_add_signed(stat.cutime.saturating_add(stat.cstime)),
        is_runnable: stat.state == 'R',
        name: stat.comm,
        command: command.trim_end_matches('\0').replace('\0', " "),
        catches: stat.sigcatch,
        blocks: stat.blocked,
        ignores: stat.sigignore,
    }))
}

/// The library panics unless a space stands on each side of the name's brackets.
fn parse_stat(line: &str) -> Option<Stat> {
    let (pid, rest) = line.trim().split_once('(')?;
    let (_, fields) = rest.rsplit_once(')')?;
    (pid.ends_with(' ') && fields.starts_with(' ')).then(|| Stat::from_read(line.as_bytes()).ok())?
}

/// `None` if the process has gone.
fn text(path: &Path, limit: u64) -> Result<Option<String>, ProcessError> {
    let mut bytes = Vec::with_capacity(2048);
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Ok(_) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if has_vanished(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
