//! Stops the worker's intake: once per container life, and with retries until it has worked.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use idlefirst_core::drain::hook_state::{Stamp, StopDone, StopTarget};
use idlefirst_core::drain::plan::kubelets_signal;
use idlefirst_core::drain::stop_target::{self, Target};
use idlefirst_core::objects::time::millis;
use idlefirst_core::policy::{Preset, Signal, Stop};
use idlefirst_core::protocol::step::{Approach, Intake};
use idlefirst_core::protocol::wire::{StopTrouble, StopTroubleKind};
use idlefirst_core::work::process::Process;
use rustix::io::Errno;
use rustix::process::{self, Pid, kill_process};
use tokio::time::sleep;

use super::drain::{Drain, PACE};
use crate::{actions, container};

const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Waits for the step `Stop`, and carries it out.
pub async fn stop_intake(drain: &Drain<'_>) {
    // A hook that runs again goes on looking for new workers.
    if drain.state_file.get().stop.is_none() {
        let _ = drain.intake.subscribe().wait_for(|intake| *intake == Intake::Stopping).await;
        wait_for_start(drain).await;
    }
    let mut retry = PACE;
    while let Err(trouble) = attempt(drain).await {
        if drain.stop_trouble.replace(Some(trouble.clone())).as_ref() != Some(&trouble) {
            drain.log(&format!("the stop has not worked, and will be tried again: {}", trouble.reason));
        }
        drain.intake.send_replace(Intake::Failed);
        drain.news.notify_one();
        sleep(retry).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
    drain.stop_trouble.take();
    drain.news.notify_one();
    let (stop, preset) = (drain.choice.borrow().stop.clone(), drain.choice.borrow().preset);
    if let Some(Stop::Signal(signal)) = stop
        && drain.state_file.get().plan.approach != Approach::AtOnce
    {
        stop_new_workers(drain, preset, signal).await;
    }
}

pub async fn run_own_pre_stop(drain: &Drain<'_>) {
    if drain.state_file.get().pre_stop_done {
        return;
    }
    let Some(pre_stop) = drain.spec.pre_stop.as_ref() else { return };
    let _turn = drain.state_file.take_turn().await;
    if !drain.state_file.get().pre_stop_done {
        let began = drain.now();
        if let Err(why) = actions::pre_stop(drain.settings, pre_stop, drain.spec.own_grace).await {
            drain.log(&format!("the app's own preStop failed: {why}"));
        }
        let took = millis(drain.now().since(began));
        drain.state_file.change(|state| {
            state.pre_stop_done = true;
            state.pre_stop_ms = took;
        });
    }
}

/// An app that is still starting may take a stop and then forget it.
async fn wait_for_start(drain: &Drain<'_>) {
    let Some(probe) = &drain.spec.startup_probe else { return };
    while container::age() < Duration::from_secs(probe.passed_after_seconds)
        && !actions::has_started(drain.settings, probe).await
    {
        if drain.intake.send_replace(Intake::Starting) != Intake::Starting {
            drain.log("the stop waits for the app to pass its startup probe");
        }
        sleep(PACE * 2).await;
    }
    // The stop is no longer overdue once it is under way.
    drain.intake.send_replace(Intake::Stopping);
}

/// A supervisor replaces a worker that has left, while the others may have hours to go.
async fn stop_new_workers(drain: &Drain<'_>, preset: Option<&Preset>, signal: Signal) {
    let workers = || match stop_target::target(container::processes().ok()?, signal.number, preset) {
        Target::Handles(workers) => Some(workers),
        Target::Unhandled(_) | Target::Missing => None,
    };
    let Some(first) = workers().filter(|workers| workers.iter().all(|worker| worker.pid != 1)) else { return };
    loop {
        sleep(PACE * 2).await;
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

async fn attempt(drain: &Drain<'_>) -> Result<(), StopTrouble> {
    let choice = drain.choice.borrow().clone();
    // With no agent to follow the container, the hook begins the pod's own shutdown itself, and stays.
    if choice.plan.approach == Approach::AtOnce {
        run_own_pre_stop(drain).await;
    }
    let _turn = drain.state_file.take_turn().await;
    if drain.state_file.get().stop.is_some() {
        return Ok(());
    }
    let stop = &choice.stop.ok_or_else(|| failed("the container shows no worker".into()))?;
    let done = match stop {
        Stop::Signal(signal) if choice.plan.approach == Approach::AtOnce => {
            return send_signal(drain, container::first_process().as_slice(), *signal);
        }
        Stop::Signal(signal) => return send_signal(drain, &workers(choice.preset, *signal)?, *signal),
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

fn workers(preset: Option<&Preset>, signal: Signal) -> Result<Vec<Process>, StopTrouble> {
    let processes = container::processes().map_err(|error| failed(format!("{signal}: {error}")))?;
    match stop_target::target(processes, signal.number, preset) {
        Target::Handles(workers) => Ok(workers),
        Target::Unhandled(process) => {
            let reason = format!("process {} neither catches nor blocks {signal}, so it was not sent", process.pid);
            Err(StopTrouble { kind: StopTroubleKind::Unhandled, reason })
        }
        Target::Missing => Err(failed(format!("{signal}: the container shows no worker"))),
    }
}

/// The kubelet's signal is the worker's stop. A hook that runs again must stay, or the kubelet would send a second.
pub fn note_kubelets_signal(drain: &Drain<'_>) {
    if drain.spec.leads() && drain.state_file.get().stop.is_none() {
        note(drain, container::first_process().as_slice());
        drain.state_file.change(|state| state.plan.approach = Approach::AtOnce);
    }
}

/// Sends the first process the signal that a kubelet which has lost the pod never will.
pub fn signal_for_kubelet(drain: &Drain<'_>) {
    if let Some((first, signal)) = container::first_process().zip(kubelets_signal(drain.spec)) {
        drain.log("the kubelet may have lost track of the pod, so the hook sends the signal");
        let _ = signal_worker(drain, &first, signal);
    }
}

fn send_signal(drain: &Drain<'_>, workers: &[Process], signal: Signal) -> Result<(), StopTrouble> {
    // Noted first. If the hook dies in between, no signal is far better than a second one, which cuts jobs.
    note(drain, workers);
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
