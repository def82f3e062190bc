//! Reads one source of one pod each second, for as long as the index wants it. Each has a task of its own, so none delays another.

use super::readers::Readers;
use crate::index::{Look, Probing};
use crate::shared::Agent;
use idlefirst_core::drain::stop_target::{app_processes, finishes_on_term, may_start_more, recognise};
use idlefirst_core::work::{Measurement, Reading};
use idlefirst_sources::cgroup::Cgroup;
use idlefirst_sources::probe::{Read, thread_time};
use idlefirst_sources::proc;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout};

/// While a hook waits for a reading.
const HURRIED_EVERY: Duration = Duration::from_millis(250);
/// A source rests for so many times what its read took, which holds it to 5 millicores.
const REST_PER_COST: u32 = 200;
/// Any longer, and the probe would be taken for dead.
const LONGEST_REST: Duration = Duration::from_secs(9);
/// A program is recognised by its first processes.
const MOST_RECOGNISED: usize = 64;

pub async fn run(agent: Arc<Agent>, readers: Readers, Probing { uid, source, probe, target, mut wanted }: Probing) {
    let mut may_be_costly = true;
    while wanted.has_changed().is_ok() {
        let (began, started, mut cost) = (Instant::now(), agent.now(), Duration::ZERO);
        let record = |result: Measurement| {
            agent.with_pod(&uid, |entry, context| {
                // A probe that has been replaced may have read another container.
                if wanted.has_changed().is_ok() {
                    entry.note_measurement(source, result, started, context);
                }
                probe.allow_keep_alive(entry.allows_keep_alive());
            });
        };
        match probe.clone().read(target.clone()) {
            Read::Async(mut read) => {
                let mut at_most = Duration::ZERO;
                let timed = poll_fn(|context| {
                    // The thread's CPU time takes a system call, and the clock does not.
                    let (since, before) = (Instant::now(), may_be_costly.then(thread_time));
                    let step = read.as_mut().poll(context);
                    cost += before.map_or(Duration::ZERO, |before| thread_time() - before);
                    at_most += since.elapsed();
                    step
                });
                record(timed.await);
                may_be_costly = at_most * REST_PER_COST > HURRIED_EVERY;
            }
            Read::Blocking(read) => {
                let mut answer = readers.run(read);
                match timeout(target.timeout, &mut answer).await {
                    Ok(Ok((result, took))) => {
                        cost = took;
                        record(result);
                    }
                    Ok(Err(_)) => record(Reading::failed("the reader failed").into()),
                    // One stuck thread for a pod is enough, so the probe waits, and says that it lives.
                    Err(_) => loop {
                        record(Reading::failed("reading /proc is blocked").into());
                        if timeout(target.timeout, &mut answer).await.is_ok() {
                            break;
                        }
                    },
                }
            }
        }
        let rested = began + (cost * REST_PER_COST).clamp(HURRIED_EVERY, LONGEST_REST);
        tokio::select! {
            () = sleep_until(agent.next_second()) => {}
            _ = wanted.changed() => {}
        }
        if Instant::now() < rested {
            sleep_until(rested).await;
        }
    }
}

pub async fn look_for_program(agent: Arc<Agent>, readers: Readers, uid: String, cgroup: Cgroup) {
    let proc_root = agent.config.proc_root.clone();
    let look = move || {
        let pids = cgroup.pids().ok()?;
        let app = app_processes(proc::read(&proc_root, &pids[..pids.len().min(MOST_RECOGNISED)]).ok()?);
        let program = recognise(&app);
        let finishes_on_term = program.is_some_and(|program| finishes_on_term(&app, program));
        Some(Look { program, may_start_more: app.is_empty() || may_start_more(&app), finishes_on_term })
    };
    if let Ok((Some(look), _)) = readers.run(look).await {
        agent.with_pod(&uid, |entry, context| entry.note_program(look, context));
    }
}
