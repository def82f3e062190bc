//! Stops the worker's intake: once per container life, and with retries until it has worked.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::completion::Intake;
use idlefirst_core::drain::hook_state::{Stamp, StopDone, StopTarget};
use idlefirst_core::drain::stop_target::{self, Target};
use idlefirst_core::policy::{Policy, Signal, Stop};
use idlefirst_core::protocol::wire::{Deletion, StopTrouble, StopTroubleKind};
use idlefirst_core::work::process::Process;
use rustix::io::Errno;
use rustix::process::{self, Pid, kill_process};
use tokio::time::sleep;

use super::drain::{Contact, Drain, TICK};
use crate::{actions, container};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const LOOK_FOR_NEW_WORKERS: Duration = Duration::from_millis(500);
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
    if let Stop::Signal(signal) = stop {
        stop_new_workers(drain, policy, *signal).await;
    }
}

/// A supervisor replaces a worker that has left, while the others may have hours to go.
async fn stop_new_workers(drain: &Drain<'_>, policy: &Policy, signal: Signal) {
    let workers = || match stop_target::target(container::processes().ok()?, signal.number, policy.preset) {
        Target::Handles(workers) => Some(workers),
        Target::Unhandled(_) | Target::Missing => None,
    };
    let Some(first) = workers().filter(|workers| workers.iter().all(|worker| worker.pid != 1)) else { return };
    loop {
        sleep(LOOK_FOR_NEW_WORKERS).await;
        let _turn = drain.state_file.take_turn().await;
        let Some(stop) = drain.state_file.get().stop else { return };
        // By its name and its parent, so that no job which has lost its worker is taken for one.
        let is_new = |worker: &Process| {
            first.iter().any(|old| (&old.name, old.parent) == (&worker.name, worker.parent))
                && stop.targets().all(|old| old != identity(worker))
        };
        for worker in workers().unwrap_or_default().into_iter().filter(is_new) {
            drain.state_file.change(|state| {
                if let Some(stop) = &mut state.stop {
                    stop.others
                        .retain(|old| !container::have_gone(&StopDone { target: Some(*old), ..StopDone::default() }));
                    stop.others.push(identity(&worker));
                }
            });
            let _ = signal_worker(drain, &worker, signal);
        }
    }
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
    note(drain, &[]);
    drain.log(&format!("stopped the intake with {}", stop.summary()));
    Ok(())
}

fn send_signal(drain: &Drain<'_>, policy: &Policy, signal: Signal) -> Result<(), StopTrouble> {
    let processes = container::processes().map_err(|error| failed(format!("{signal}: {error}")))?;
    let workers = match stop_target::target(processes, signal.number, policy.preset) {
        Target::Handles(workers) => workers,
        Target::Unhandled(process) => {
            let reason = format!("process {} neither catches nor blocks {signal}, so it was not sent", process.pid);
            return Err(StopTrouble { kind: StopTroubleKind::Unhandled, reason });
        }
        Target::Missing => return Err(failed(format!("{signal}: the container shows no worker"))),
    };
    // Noted first. If the hook dies in between, no signal is far better than a second one, which cuts jobs.
    note(drain, &workers);
    let (sent, refused): (Vec<_>, Vec<_>) =
        workers.iter().partition(|worker| signal_worker(drain, worker, signal).is_ok());
    match refused.first() {
        Some(worker) if sent.is_empty() => {
            drain.state_file.change(|state| state.stop = None);
            Err(failed(format!("{signal} could not be sent to process {}", worker.pid)))
        }
        // One that has had no signal will not leave, and must not be waited for.
        Some(_) => {
            note(drain, &sent.into_iter().cloned().collect::<Vec<_>>());
            Ok(())
        }
        None => Ok(()),
    }
}

fn signal_worker(drain: &Drain<'_>, worker: &Process, signal: Signal) -> Result<(), Errno> {
    let call = Pid::from_raw(worker.pid.cast_signed()).zip(process::Signal::from_named_raw(signal.number));
    let sent = call.ok_or(Errno::INVAL).and_then(|(pid, number)| kill_process(pid, number));
    let what = format!("{signal} to process {} ({})", worker.pid, worker.name);
    drain.log(
        &sent.map_or_else(
            |errno| format!("cannot send {what}: {errno}"),
            |()| format!("stopped the intake with {what}"),
        ),
    );
    sent
}

fn identity(worker: &Process) -> StopTarget {
    StopTarget { pid: worker.pid, start_ticks: worker.start_ticks }
}

fn note(drain: &Drain<'_>, workers: &[Process]) {
    let mut targets = workers.iter().map(identity);
    let done = StopDone { at: Stamp(drain.now()), target: targets.next(), others: targets.collect() };
    drain.state_file.change(|state| state.stop = Some(done.clone()));
}

fn failed(reason: String) -> StopTrouble {
    StopTrouble { kind: StopTroubleKind::Failed, reason }
}
