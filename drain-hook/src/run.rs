//! `drain-hook run`: runs a command under a hold.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitCode};

use idlefirst_core::drain::hook_state::PodFacts;
use idlefirst_sources::holds::{Expiry, Holds, Volume};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::iterator::Signals;

use crate::settings::Settings;
use crate::{clock, container, log};

/// `EX_TEMPFAIL`.
const GATE_CLOSED: u8 = 75;
/// These three are as in a shell.
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

const PASSED_ON: [Signal; 13] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TERM,
    Signal::CONT,
    Signal::TSTP,
    Signal::TTIN,
    Signal::TTOU,
    Signal::WINCH,
    Signal::POWER,
];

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
    let mark = |running| drop(hold.as_ref().map(|hold| Holds::mark_running(hold, running)));
    mark(true);
    volume.notify_sidecar();
    let code = supervise(Command::new(program).args(arguments)).unwrap_or_else(|error| {
        log::to_stderr(&format!("cannot run {}: {error}", program.display()));
        if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START }
    });
    mark(code > SIGNALLED);
    // Closed and not unlocked: what the command left running keeps the hold. Counting clears an ended one away.
    drop(hold);
    let _ = volume.holds().count(Expiry::Suspended);
    volume.notify_sidecar();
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
    fcntl_setfd(&hold, FdFlags::empty())?;
    Ok(Some(hold))
}

fn gate_is_closed(volume: &Volume) -> io::Result<bool> {
    volume.states().gate_is_closed(|state, hook_lives| {
        state.closes_gate(hook_lives, clock::wall_time(), || PodFacts {
            deleted: false,
            restarted: container::first_process().is_some_and(|first| first.start_ticks > state.hook_ticks),
        })
    })
}

/// Runs the command to its end, passing signals on, and gives its exit code.
fn supervise(command: &mut Command) -> io::Result<u8> {
    // A handler here would undo, for the command, what `nohup` and the like have set to be ignored.
    let ignored = container::this_process().map_or(0, |process| process.ignores);
    let caught = PASSED_ON.into_iter().filter(|signal| ignored >> (signal.as_raw() - 1) & 1 == 0);
    let mut signals = Signals::new(caught.chain([Signal::CHILD]).map(Signal::as_raw))?;
    let child = Pid::from_child(&command.spawn()?);
    loop {
        // Any child, since orphans come to us when we are PID 1.
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            let by_signal = status.terminating_signal().map(|signal| SIGNALLED + signal as u8);
            if let Some(code) = status.exit_status().map(|code| code as u8).or(by_signal)
                && pid == child
            {
                return Ok(code);
            }
        }
        for signal in signals.wait().filter_map(Signal::from_named_raw).filter(|signal| *signal != Signal::CHILD) {
            let _ = kill_process(child, signal);
        }
    }
}
