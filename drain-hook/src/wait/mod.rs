//! `drain-hook wait`: the preStop hook. It asks for the next step, takes it, and asks again.
//!
//! Its exit makes the kubelet signal the container, so no fault makes it exit early.

mod drain;
mod look;
mod measure;
mod poll;
mod state_file;
mod stop;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idlefirst_core::drain::hook_state::Stamp;
use idlefirst_core::drain::machine::{self, Facts, Hook};
use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::time::{Moment, format_duration, millis};
use idlefirst_core::policy::Preset;
use idlefirst_core::protocol::step::{Intake, Progress, Step, Wait};
use idlefirst_core::protocol::wire::{Call, HEARTBEAT, Outcome, Parting, Release};
use idlefirst_core::work::Activity;
use rustix::process::getppid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::settings::{FLAGS_ENV, IS_CHILD_ENV, Settings};
use crate::{container, log, sidecar};
use drain::{Drain, PACE, TICK};
use look::Look;
use stop::run_own_pre_stop;

const LOG_GAP: Duration = Duration::from_secs(10);

pub fn wait(settings: &Settings, arguments: &[String]) {
    let (token, flags) = hide_flags(arguments);
    let spec = &HookSpec::from_flags(&flags);
    let _ = Preset::add(spec.presets.as_deref().unwrap_or("{}"));
    // An app's own preStop or stop command may signal every process that it finds.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2] {
        let _ = signal_hook::flag::register(signal, Arc::default());
    }
    if spec.has_sidecar && token.is_some() && wait_in_child(arguments) {
        return;
    }
    let (started, mut logged) = (Instant::now(), false);
    loop {
        let fault = match catch_unwind(AssertUnwindSafe(|| attempt(settings, spec, token))) {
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
        std::thread::sleep(TICK);
    }
}

/// Starts this program again with only a random number on its command line, and gives that number and the flags.
///
/// An app's `pgrep -f` would otherwise find the container's name and its own preStop there. The number tells the agent
/// that a call comes from this hook: the agent can read it, and other pods cannot.
fn hide_flags(arguments: &[String]) -> (Option<u64>, Vec<String>) {
    if let [token] = arguments
        && let Ok(token) = token.parse()
        && let Some(flags) = std::env::var(FLAGS_ENV).ok().and_then(|json| serde_json::from_str(&json).ok())
    {
        return (Some(token), flags);
    }
    if let Ok(program) = std::env::current_exe() {
        let (token, flags) = (RandomState::new().hash_one(()), serde_json::json!(arguments).to_string());
        // This returns only if it fails. The hook then goes on as it is.
        let _ = Command::new(program).args(["wait", &token.to_string()]).env(FLAGS_ENV, flags).exec();
    }
    (None, arguments.to_vec())
}

/// A runtime that shuts down may kill the process that it started. In a pod with a native sidecar the kubelet then neither
/// runs the hook again nor sends its signal, so a child does the work there. True once that child has finished.
fn wait_in_child(arguments: &[String]) -> bool {
    let run = |program| Command::new(program).arg("wait").args(arguments).env(IS_CHILD_ENV, "true").status();
    std::env::var_os(IS_CHILD_ENV).is_none()
        && std::env::current_exe().and_then(run).is_ok_and(|status| status.success())
}

fn attempt(settings: &Settings, spec: &HookSpec, token: Option<u64>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let drain = &Drain::begin(settings, spec, token);
    let serve_holds = async {
        if spec.is_measured() && drain.policy.as_ref().is_some_and(|policy| policy.holds) {
            sidecar::serve_for_sidecar(settings).await;
        }
    };
    LocalSet::new().block_on(&runtime, async {
        let (outcome, held_by) = tokio::select! {
            biased;
            ending = take_steps(drain) => ending,
            _ = async {
                tokio::join!(poll::poll_agent(drain), measure::measure(drain), stop::stop_intake(drain), serve_holds, keep_state_alive(drain))
            } => unreachable!("the state is kept alive for ever"),
        };
        begin_shutdown(drain, outcome, held_by).await;
    });
    Ok(())
}

/// Until the pod's own shutdown is to begin. Gives the outcome, and what was still there if a deadline ended the wait.
async fn take_steps(drain: &Drain<'_>) -> (Outcome, Option<String>) {
    let (mut look, mut machine) = (Look::begin(drain).await, machine::Drain::new(drain.now()));
    let mut logged = (String::new(), Moment::default());
    loop {
        let progress = look.progress(drain);
        drain.progress.send_if_modified(|known| known.replace(progress.clone()).as_ref() != Some(&progress));
        let step = if drain.agent_decides() {
            drain.agents_step(&progress)
        } else {
            Some(own_step(drain, &mut machine, &progress))
        };
        match step {
            Some(Step::Begin { outcome, held_by }) => return (outcome, held_by),
            Some(Step::PreStop) => run_own_pre_stop(drain).await,
            Some(Step::CloseGate) => close_gate(drain),
            Some(Step::Stop) => drain.intake.send_modify(|intake| *intake = Intake::Stopping),
            Some(Step::Wait(ref reason)) => note_wait(drain, reason, &mut logged),
            Some(Step::Kill) | None => {}
        }
        if matches!(step, Some(Step::Wait(_) | Step::Kill) | None) {
            // While holds are left it looks more often, so that it exits within 100 ms of the last one.
            let _ = timeout(if progress.holds > Some(0) { TICK / 3 } else { TICK }, drain.news.notified()).await;
        }
    }
}

fn own_step(drain: &Drain<'_>, machine: &mut machine::Drain, progress: &Progress) -> Step {
    let facts = Facts {
        policy: drain.policy.as_ref(),
        since: drain.state_file.get().started_at.0,
        deadline: drain.deadline(),
        deletion: drain.deletion.get(),
        sample: &drain.sample(),
        hook: Hook::Runs { spec: drain.spec, progress, has_agent: false },
    };
    machine.step(&facts, drain.now())
}

fn note_wait(drain: &Drain<'_>, reason: &Wait, logged: &mut (String, Moment)) {
    drain.state_file.change(|state| state.clear = drain.spec.is_measured() && matches!(reason, Wait::Container(_)));
    if *reason == Wait::OwnGrace && drain.grace_began.get().is_none() {
        drain.grace_began.set(Some(drain.now()));
        drain.log(&format!("leaving the stopped worker its own grace of {}", format_duration(drain.spec.own_grace)));
    }
    let is_news = matches!(reason, Wait::Work(_) | Wait::Quiet | Wait::StoppedTitle | Wait::WorkerExit)
        && *reason != Wait::Work(Activity::Measuring);
    if is_news && drain.now().since(logged.1) >= LOG_GAP && reason.to_string() != logged.0 {
        *logged = (reason.to_string(), drain.now());
        drain.log(&format!("waiting: {reason}"));
    }
}

fn close_gate(drain: &Drain<'_>) {
    let now = Stamp(drain.now());
    drain.state_file.change(|state| state.gate_closed_at = state.gate_closed_at.or(Some(now)));
}

async fn begin_shutdown(drain: &Drain<'_>, outcome: Outcome, held_by: Option<String>) {
    let stayed = drain.grace_began.get().map(|at| drain.now().since(at)).unwrap_or_default();
    if drain.spec.is_measured() {
        close_gate(drain);
    }
    run_own_pre_stop(drain).await;
    if outcome == Outcome::Signalled {
        stop::note_kubelets_signal(drain);
    }
    let (now, elapsed) = (Stamp(drain.now()), drain.elapsed());
    drain.state_file.change(|state| {
        state.released_at = Some(now);
        state.outcome = Some(outcome);
    });
    let held = held_by.as_ref().map(|held_by| format!(" ({held_by})")).unwrap_or_default();
    drain.log(&format!("after {}, {}{held}", format_duration(elapsed), outcome.describe()));
    let mut release = Release {
        uid: drain.pod.uid.clone(),
        container: drain.spec.container.clone(),
        token: drain.token,
        elapsed_ms: millis(elapsed),
        outcome,
        held_by,
        stop_trouble: drain.stop_trouble.borrow().clone(),
        grace_used_ms: drain.state_file.get().pre_stop_ms + millis(stayed),
        holds_killed: Some(drain.volume.holds().killed()),
        repeat: false,
    };
    if drain.parent.get() != getppid() {
        // The runtime has just killed the hook that it started, and the agent needs a moment to see the runtime go.
        sleep(HEARTBEAT).await;
    }
    // An agent that does not hear this sees that the hook has gone, and only knows less about why.
    let mut agent = Agent::new(drain.settings, &drain.pod, Call::Release);
    loop {
        match agent.ask(&release).await.unwrap_or_default() {
            Parting::Exit => return,
            Parting::Stay => sleep(PACE).await,
            Parting::Signal => break,
        }
        release.repeat = true;
    }
    stop::signal_for_kubelet(drain);
    // If the kubelet has not lost the pod after all, its signal would be a second one.
    sleep(drain.spec.own_grace).await;
}

async fn keep_state_alive(drain: &Drain<'_>) {
    let mut logged = false;
    loop {
        let now = drain.now();
        let deadline = Some(Stamp(drain.state_file.get().started_at.0 + drain.deadline().after));
        drain.state_file.change(|state| {
            state.renew(now, drain.spec.own_grace);
            state.deadline = deadline;
        });
        if !drain.state_file.is_saved() && !std::mem::replace(&mut logged, true) {
            drain.log("cannot write to the shared volume; draining without it");
        }
        let parent = getppid();
        sleep(HEARTBEAT).await;
        drain.parent.set(parent);
    }
}
