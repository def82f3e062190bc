//! `drain-hook wait`: the preStop hook. Its exit releases the container, so no fault makes it exit early.

mod drain;
mod measure;
mod poll;
mod state_file;
mod stop;
mod work;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use idlefirst_core::drain::hook_state::Stamp;
use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::time::{format_duration, millis};
use idlefirst_core::policy::{Policy, PreStopOrder};
use idlefirst_core::protocol::wire::{Call, Deletion, Outcome, Release};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use tokio::task::LocalSet;
use tokio::time::sleep;

use crate::agent::{Agent, AgentError};
use crate::settings::Settings;
use crate::{actions, container, log, released, sidecar};
use drain::{Drain, TICK};
use work::Ending;

const RESTART_AFTER: Duration = Duration::from_millis(200);
/// A worker that is being stopped may still ask for the holds of jobs that it has fetched, and wait for those jobs.
const GATE_AFTER_STOP: Duration = Duration::from_secs(2);
const RELEASE_TRIES: u32 = 3;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const RELEASE_RETRY: Duration = Duration::from_millis(25);

pub fn wait(settings: &Settings, spec: &HookSpec) {
    // An app's own preStop or stop command may signal by pattern, and our command line holds its words.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2] {
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
    let (started, mut logged) = (Instant::now(), false);
    loop {
        let fault = match catch_unwind(AssertUnwindSafe(|| attempt(settings, spec))) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it panicked".into(),
        };
        if !std::mem::replace(&mut logged, true) {
            let first = container::first_process().map(|first| first.pid);
            log::to_container(first, &format!("the hook starts over: {fault}"));
        }
        if started.elapsed() >= spec.drain_timeout {
            return;
        }
        std::thread::sleep(RESTART_AFTER);
    }
}

fn attempt(settings: &Settings, spec: &HookSpec) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let drain = Drain::begin(settings, spec);
    LocalSet::new().block_on(&runtime, async {
        let ending = tokio::select! {
            biased;
            ending = steps(&drain) => ending,
            () = poll::poll_agent(&drain) => unreachable!(),
            () = keep_state_alive(&drain) => unreachable!(),
        };
        // Only now that the poll has ended: to an earlier release's agent, a later call would withdraw the release.
        if let Err(error) = released::leave(&release(&drain, &ending).await) {
            drain.log(&format!("cannot leave word for the agent: {error}"));
        }
    });
    Ok(())
}

async fn steps(drain: &Drain<'_>) -> Ending {
    let ending = match &drain.policy {
        Some(policy) if drain.spec.is_measured() => drain_work(drain, policy).await,
        Some(policy) => {
            wait_for_endpoints(drain, policy).await;
            work::wait_for_peers(drain).await
        }
        None => {
            drain.log("the pod is no longer managed, so there is no drain");
            Ending { outcome: Outcome::Followed, held_by: None }
        }
    };
    if !matches!(ending.outcome, Outcome::Exited | Outcome::Idle) && drain.stopped_worker_lives() {
        // Reported before the stay too: by its end, the kubelet may have killed this hook.
        release(drain, &ending).await;
        stay_through_own_grace(drain).await;
    }
    run_own_pre_stop(drain).await;
    ending
}

async fn drain_work(drain: &Drain<'_>, policy: &Policy) -> Ending {
    drain.log(&format!("draining, for {} at most", format_duration(drain.deadline().after)));
    if let Some(error) = policy.errors.first() {
        drain.log(&error.to_string());
    }
    let in_order = async {
        wait_for_endpoints(drain, policy).await;
        if drain.spec.pre_stop.as_ref().is_some_and(|own| policy.pre_stop_order(own) == PreStopOrder::Before) {
            run_own_pre_stop(drain).await;
        }
        let wait = async {
            close_gate(drain, policy).await;
            work::wait_for_work(drain, policy).await
        };
        tokio::select! {
            biased;
            () = forever(stop::stop_intake(drain, policy)) => unreachable!(),
            ending = wait => ending,
        }
    };
    let holds = async {
        if policy.holds {
            sidecar::serve_for_sidecar(drain.settings).await;
        }
    };
    tokio::select! {
        biased;
        ending = in_order => ending,
        () = forever(async { tokio::join!(measure::measure(drain, policy), holds).0 }) => unreachable!(),
    }
}

async fn close_gate(drain: &Drain<'_>, policy: &Policy) {
    if policy.holds && policy.stop.is_some() && drain.state_file.get().gate_closed_at.is_none() {
        sleep(GATE_AFTER_STOP.min(drain.deadline().after.saturating_sub(drain.elapsed()))).await;
    }
    let now = Stamp(drain.now());
    drain.state_file.change(|state| state.gate_closed_at = state.gate_closed_at.or(Some(now)));
}

async fn forever(first: impl Future<Output = ()>) {
    first.await;
    std::future::pending().await
}

async fn wait_for_endpoints(drain: &Drain<'_>, policy: &Policy) {
    // A pod that is not deleted stays in its endpoints.
    while drain.elapsed() < policy.endpoint_wait.min(drain.deadline().after) && drain.deletion() != Deletion::NotDeleted
    {
        sleep(TICK).await;
    }
}

async fn run_own_pre_stop(drain: &Drain<'_>) {
    let Some(pre_stop) = drain.spec.pre_stop.as_ref().filter(|_| !drain.state_file.get().pre_stop_done) else { return };
    let _turn = drain.state_file.take_turn().await;
    if !drain.state_file.get().pre_stop_done {
        let began = drain.now();
        if let Err(why) = actions::pre_stop(drain.settings, pre_stop, drain.spec.own_grace).await {
            drain.log(&format!("the app's own preStop failed: {why}"));
        }
        let took = millis(drain.now().since(began));
        drain.state_file.change(|state| (state.pre_stop_done, state.pre_stop_ms) = (true, took));
    }
}

/// The kubelet's TERM would be the worker's second, which cuts its jobs.
async fn stay_through_own_grace(drain: &Drain<'_>) {
    let until = drain.now() + drain.spec.own_grace;
    drain.log(&format!("leaving the stopped worker its own grace of {}", format_duration(drain.spec.own_grace)));
    while drain.now() < until && drain.stopped_worker_lives() {
        sleep(TICK).await;
    }
    drain.stayed.set(drain.spec.own_grace.saturating_sub(until.since(drain.now())));
}

async fn release(drain: &Drain<'_>, ending: &Ending) -> Release {
    let (now, elapsed) = (Stamp(drain.now()), drain.elapsed());
    drain.state_file.change(|state| (state.released_at, state.outcome) = (Some(now), Some(ending.outcome)));
    drain.log(&format!("after {}, {ending}", format_duration(elapsed)));
    let mut release = Release {
        uid: drain.pod.uid.clone(),
        container: drain.spec.container.clone(),
        elapsed_ms: millis(elapsed),
        outcome: ending.outcome,
        held_by: ending.held_by.clone(),
        stop_trouble: drain.stop_trouble.borrow().clone(),
        grace_used_ms: drain.state_file.get().pre_stop_ms + millis(drain.stayed.get()),
        holds_killed: Some(drain.volume.holds().killed()),
        repeat: false,
    };
    let mut agent = Agent::new(drain.settings, &drain.pod, Call::Release);
    for _ in 0..RELEASE_TRIES {
        match agent.tell(&release, RELEASE_TIMEOUT).await {
            // What the hook leaves behind goes on trying.
            Err(AgentError::Http(_)) => sleep(RELEASE_RETRY).await,
            answer => {
                release.repeat = answer.is_ok();
                break;
            }
        }
    }
    release
}

async fn keep_state_alive(drain: &Drain<'_>) {
    let mut logged = false;
    loop {
        let now = drain.now();
        drain.state_file.change(|state| state.renew(now, drain.spec.own_grace));
        if !drain.state_file.is_saved() && !std::mem::replace(&mut logged, true) {
            drain.log("cannot write to the shared volume; draining without it");
        }
        sleep(Duration::from_secs(1)).await;
    }
}
