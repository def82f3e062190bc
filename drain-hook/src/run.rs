//! `drain-hook run`: runs a command under a hold.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::process::{Command, ExitCode};

use idlefirst_core::drain::record::Witness;
use idlefirst_sources::holds::{Expiry, Volume};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use signal_hook::iterator::Signals;

use crate::settings::Settings;
use crate::{clock, container, log};

/// `EX_TEMPFAIL`.
const GATE_CLOSED: u8 = 75;
/// These three are as in a shell.
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

const PASSED_ON: [Signal; 13] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, SIGPWR]
};

pub fn run(settings: &Settings, program: &OsStr, arguments: &[OsString]) -> ExitCode {
    let volume = settings.volume();
    let hold = match take_hold(&volume) {
        Ok(Some(hold)) => Some(hold),
        Ok(None) => {
            log::to_stderr("the pod is draining, so the command was not started");
            return ExitCode::from(GATE_CLOSED);
        }
        // Jobs must run whatever is wrong with idlefirst.
        Err(error) => {
            log::to_stderr(&format!("running with no hold: cannot use {}: {error}", settings.shared_dir.display()));
            None
        }
    };
    volume.poke_sidecar();
    let code = supervise(Command::new(program).args(arguments)).unwrap_or_else(|error| {
        log::to_stderr(&format!("cannot run {}: {error}", program.display()));
        if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START }
    });
    // Closed and not unlocked: what the command left running keeps the hold. Counting clears an ended one away.
    drop(hold);
    let _ = volume.holds().count(Expiry::Suspended);
    volume.poke_sidecar();
    ExitCode::from(code)
}

/// None if the gate is closed.
fn take_hold(volume: &Volume) -> io::Result<Option<File>> {
    // The first look keeps a loop of refused jobs from showing as holds. The second is the one that counts.
    if gate_is_closed(volume)? {
        return Ok(None);
    }
    let hold = volume.holds().lock()?;
    if gate_is_closed(volume)? {
        return Ok(None);
    }
    fcntl(&hold, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(Some(hold))
}

fn gate_is_closed(volume: &Volume) -> io::Result<bool> {
    volume.records().gate_is_closed(|record, hook_lives| {
        record.closes_gate(hook_lives, clock::wall_time(), || Witness {
            deleted: false,
            restarted: container::first_process().is_some_and(|first| first.start_ticks > record.hook_ticks),
        })
    })
}

/// Runs the command to its end, passing signals on, and gives its exit code.
fn supervise(command: &mut Command) -> io::Result<u8> {
    // A handler here would undo, for the command, what `nohup` and the like have set to be ignored.
    let ignored = ignored_signals();
    let caught = PASSED_ON.into_iter().filter(|signal| ignored >> (*signal as i32 - 1) & 1 == 0);
    let mut signals = Signals::new(caught.chain([Signal::SIGCHLD]).map(|signal| signal as i32))?;
    let child = Pid::from_raw(command.spawn()?.id().cast_signed());
    loop {
        // Any child, since orphans come to us when we are PID 1.
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(pid, code) if pid == child => return Ok(code as u8),
            WaitStatus::Signaled(pid, signal, _) if pid == child => return Ok(SIGNALLED + signal as u8),
            WaitStatus::StillAlive => {}
            _ => continue,
        }
        for signal in signals.wait().filter_map(|number| Signal::try_from(number).ok()) {
            if signal != Signal::SIGCHLD {
                let _ = kill(child, signal);
            }
        }
    }
}

/// Bit 0 is signal 1.
fn ignored_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
