//! Stops the worker's intake: once per container life, and with retries until it has worked.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::completion::Intake;
use idlefirst_core::drain::hook_state::{Stamp, StopDone, StopTarget};
use idlefirst_core::drain::stop_target::{self, Target};
use idlefirst_core::policy::{Policy, Signal, Stop};
use idlefirst_core::protocol::wire::{Deletion, StopTrouble, StopTroubleKind};
use rustix::io::Errno;
use rustix::process::{self, Pid, kill_process};
use tokio::time::sleep;

use super::actions;
use super::drain::{Contact, Drain, TICK};
use crate::container;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How long a stop file waits for word that the pod is deleted.
const DELETION_WAIT: Duration = Duration::from_secs(3);

pub async fn stop_intake(drain: &Drain<'_>, policy: &Policy) {
    let Some(stop) = policy.stop.as_ref().filter(|_| drain.leads()) else { return };
    drain.intake.set(Intake::Stopping);
    if matches!(stop, Stop::File(_)) {
        wait_for_deletion(drain).await;
    }
    let mut retry = FIRST_RETRY;
    while let Err(trouble) = attempt(drain, policy, stop).await {
        if drain.stop_trouble.replace(Some(trouble.clone())).as_ref() != Some(&trouble) {
            drain.log(&format!("the stop has not worked, and will be tried again: {}", trouble.reason));
            drain.hurry();
        }
        drain.intake.set(Intake::Retrying);
        drain.news.notify_one();
        sleep(retry).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
    drain.stop_trouble.take();
    drain.news.notify_one();
}

/// A stop file may outlive the container, and would then stop every later life of a pod that is not deleted.
async fn wait_for_deletion(drain: &Drain<'_>) {
    let until = drain.now() + DELETION_WAIT;
    while drain.deletion() == Deletion::Unknown && drain.contact.get() != Contact::Away && drain.now() < until {
        sleep(TICK / 10).await;
    }
    while drain.deletion() == Deletion::NotDeleted {
        drain.intake.set(Intake::Open);
        sleep(TICK).await;
    }
}

async fn attempt(drain: &Drain<'_>, policy: &Policy, stop: &Stop) -> Result<(), StopTrouble> {
    let _turn = drain.state_file.take_turn().await;
    if drain.state_file.get().stop.is_some() {
        return Ok(());
    }
    let done = match stop {
        Stop::Signal(signal) => return send_signal(drain, policy, *signal),
        Stop::Http(http) => actions::http_stop(drain.settings, http).await,
        Stop::Exec(command) => actions::exec_stop(command).await,
        Stop::File(path) if Path::new(path).exists() => Ok(()),
        Stop::File(path) => File::create_new(path).map(drop).map_err(|error| error.to_string()),
    };
    done.map_err(|why| failed(format!("{}: {why}", stop.summary())))?;
    note(drain, None);
    drain.log(&format!("stopped the intake with {}", stop.summary()));
    Ok(())
}

fn send_signal(drain: &Drain<'_>, policy: &Policy, signal: Signal) -> Result<(), StopTrouble> {
    let processes = container::processes().map_err(|error| failed(format!("{signal}: {error}")))?;
    let process = match stop_target::target(processes, signal.number, policy.preset) {
        Target::Handles(process) => process,
        Target::Unhandled(process) => {
            let reason = format!("process {} neither catches nor blocks {signal}, so it was not sent", process.pid);
            return Err(StopTrouble { kind: StopTroubleKind::Unhandled, reason });
        }
        Target::Missing => return Err(failed(format!("{signal}: the container shows no worker"))),
    };
    // Noted first. If the hook dies in between, no signal is far better than a second one, which cuts jobs.
    note(drain, Some(StopTarget { pid: process.pid, start_ticks: process.start_ticks }));
    let call = Pid::from_raw(process.pid.cast_signed()).zip(process::Signal::from_named_raw(signal.number));
    if let Err(errno) = call.ok_or(Errno::INVAL).and_then(|(pid, number)| kill_process(pid, number)) {
        drain.state_file.change(|state| state.stop = None);
        return Err(failed(format!("{signal} to process {}: {errno}", process.pid)));
    }
    drain.log(&format!("stopped the intake with {signal} to process {} ({})", process.pid, process.name));
    Ok(())
}

fn note(drain: &Drain<'_>, target: Option<StopTarget>) {
    let done = StopDone { at: Stamp(drain.now()), target };
    drain.state_file.change(|state| state.stop = Some(done));
}

fn failed(reason: String) -> StopTrouble {
    StopTrouble { kind: StopTroubleKind::Failed, reason }
}
