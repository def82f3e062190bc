//! Reads one source of one pod each second, for as long as the index wants it. Each has a task of its own, so none delays another.

use super::reader::ReaderLink;
use crate::index::{Look, Probing, READ_TIMEOUT, ReadBy};
use crate::shared::Agent;
use idlefirst_core::drain::stop_target::{app_processes, finishes_on_term, recognise};
use idlefirst_core::protocol::reader::{Answer, Phase};
use idlefirst_core::work::{Measurement, Reading};
use idlefirst_sources::cgroup::Cgroup;
use idlefirst_sources::probe::{Probe, Read, Target, thread_time};
use idlefirst_sources::proc;
use idlefirst_sources::readers::Readers;
use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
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

enum Link<'a> {
    Own { probe: Arc<dyn Probe>, target: Arc<Target>, may_be_costly: bool },
    Reader(ReaderLink<'a>),
}

impl Link<'_> {
    /// None if there is nothing to say yet.
    async fn read(&mut self, readers: &Readers, phase: Phase) -> Option<Answer> {
        let (read, may_be_costly) = match self {
            Self::Reader(link) => return link.read(phase).await,
            Self::Own { probe, target, may_be_costly } => (probe.clone().read(target.clone()), may_be_costly),
        };
        let mut read = match read {
            Read::Blocking(read) => {
                let failed = |_| (Reading::failed("the reader failed").into(), Duration::ZERO);
                let (measurement, cost) = readers.run(read).await.unwrap_or_else(failed);
                return Some(Answer { measurement, cost, rests: false });
            }
            Read::Async(read) => read,
        };
        let (mut cost, mut at_most) = (Duration::ZERO, Duration::ZERO);
        let measurement = poll_fn(|context| {
            // The thread's CPU time takes a system call, and the clock does not.
            let (since, before) = (Instant::now(), may_be_costly.then(thread_time));
            let step = read.as_mut().poll(context);
            cost += before.map_or(Duration::ZERO, |before| thread_time() - before);
            at_most += since.elapsed();
            step
        })
        .await;
        *may_be_costly = at_most * REST_PER_COST > HURRIED_EVERY;
        Some(Answer { measurement, cost, rests: false })
    }
}

pub async fn run(agent: Arc<Agent>, readers: Readers, Probing { uid, source, by, mut wanted }: Probing) {
    let (mut link, own_probe) = match by {
        ReadBy::Agent(probe, target) => (Link::Own { probe: probe.clone(), target, may_be_costly: true }, Some(probe)),
        ReadBy::Reader(order) => (Link::Reader(ReaderLink::new(agent.config.reader_socket.as_deref(), order)), None),
    };
    while wanted.has_changed().is_ok() {
        let (began, started, phase) = (Instant::now(), agent.now(), *wanted.borrow());
        let record = |result: Measurement| {
            agent.with_pod(&uid, |entry, context| {
                // A probe that has been replaced may have read another container.
                if wanted.has_changed().is_ok() {
                    entry.note_measurement(source, result, started, context);
                }
                own_probe.iter().for_each(|probe| probe.allow_keep_alive(entry.allows_keep_alive()));
            });
        };
        let mut read = pin!(link.read(&readers, phase));
        // One stuck thread for a pod is enough, so the probe waits for it, and says that it lives.
        let answer = loop {
            match timeout(READ_TIMEOUT + HURRIED_EVERY, &mut read).await {
                Ok(answer) => break answer,
                Err(_) if wanted.has_changed().is_err() => return,
                Err(_) => record(Reading::failed("reading /proc is blocked").into()),
            }
        };
        let (cost, rests) = answer.as_ref().map(|answer| (answer.cost, answer.rests)).unwrap_or_default();
        answer.into_iter().for_each(|answer| record(answer.measurement));
        if rests {
            let _ = wanted.wait_for(|phase| *phase != Phase::Running).await;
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

/// `seen` is the `Look::commands` of the last look. Matching is most of the cost, so the same commands are not tried again.
pub async fn look_for_program(agent: Arc<Agent>, readers: Readers, uid: String, cgroup: Cgroup, seen: u64) {
    let proc_root = agent.config.proc_root.clone();
    let look = move || {
        let (mut pids, mut hasher) = (cgroup.pids().ok()?, DefaultHasher::new());
        pids.truncate(MOST_RECOGNISED);
        proc::commands(&proc_root, &pids).ok()?.hash(&mut hasher);
        if hasher.finish() == seen {
            return None;
        }
        let app = app_processes(proc::read(&proc_root, &pids).ok()?);
        let program = recognise(&app);
        let finishes_on_term = program.is_some_and(|program| finishes_on_term(&app, program));
        Some(Look { program, finishes_on_term, commands: hasher.finish() })
    };
    if let Ok((Some(look), _)) = readers.run(look).await {
        agent.with_pod(&uid, |entry, context| entry.note_program(look, context));
    }
}
