//! Reads one source of one pod each second, for as long as the index wants it. Each such probe has a task of its own,
//! so a slow one delays no other.

use super::reader::{NodeReader, ReaderLink};
use crate::index::{Look, Probing, READ_TIMEOUT, ReadBy};
use crate::shared::Agent;
use idlefirst_core::drain::result::CLOSELY;
use idlefirst_core::drain::stop_target::{app_processes, finishes_on_term, recognise};
use idlefirst_core::policy::Source;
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

/// The shortest time between two reads. A source is read this often while a hook waits for a reading.
const HURRIED_EVERY: Duration = Duration::from_millis(250);
/// The time from one read to the next is at least this many times the CPU time of the read. That holds a costly source
/// to 5 millicores.
const REST_PER_COST: u32 = 200;
/// The longest time between two reads. The index takes a probe that is silent for much longer to be dead.
const LONGEST_REST: Duration = Duration::from_secs(9);
/// Recognition looks at no more than this many of a container's processes, those with the lowest PIDs.
const MOST_RECOGNISED: usize = 64;

/// Who does the reading: the agent itself, or the node's reader.
enum Link {
    Own { probe: Arc<dyn Probe>, target: Arc<Target>, may_be_costly: bool },
    Reader(ReaderLink),
}

impl Link {
    /// Takes one reading. Gives None while the node's reader may still be starting.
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
            // Reading the thread's CPU time takes a system call, and reading the clock does not. So CPU time is
            // measured only if the clock showed that the last read may have been costly.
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

pub async fn run(
    agent: Arc<Agent>,
    readers: Readers,
    node_reader: NodeReader,
    Probing { uid, source, by, mut wanted }: Probing,
) {
    let (mut link, own_probe) = match by {
        ReadBy::Agent(probe, target) => (Link::Own { probe: probe.clone(), target, may_be_costly: true }, Some(probe)),
        ReadBy::Reader(order) => (Link::Reader(node_reader.link(order)), None),
    };
    let mut reads_again = false;
    while wanted.has_changed().is_ok() {
        let (began, started, phase) = (Instant::now(), agent.now(), *wanted.borrow());
        let record = |result: Measurement| {
            agent.with_pod(&uid, |entry, context| {
                // If the index has replaced this probe, the reading may be of an earlier container, and is dropped.
                if wanted.has_changed().is_ok() {
                    entry.note_measurement(source, result, started, context);
                }
                own_probe.iter().for_each(|probe| probe.allow_keep_alive(entry.allows_keep_alive()));
            });
        };
        let mut read = pin!(link.read(&readers, phase));
        // If the read hangs, a second one would only tie up another thread. So the probe goes on waiting for the first,
        // and reports a failure at intervals so that the index does not take it for dead.
        let answer = loop {
            match timeout(READ_TIMEOUT + HURRIED_EVERY, &mut read).await {
                Ok(answer) => break answer,
                Err(_) if wanted.has_changed().is_err() => return,
                Err(_) => record(Reading::failed("reading /proc is blocked").into()),
            }
        };
        let (cost, rests) = answer.as_ref().map(|answer| (answer.cost, answer.rests)).unwrap_or_default();
        // Only one reading in each second is repeated, so that a stream of quick requests costs little.
        reads_again = !reads_again && answer.as_ref().is_some_and(|answer| answer.measurement.is_early);
        let is_zero = answer.as_ref().is_some_and(|answer| answer.measurement.reading == Reading::Count(0.0));
        answer.into_iter().for_each(|answer| record(answer.measurement));
        let is_between_jobs = || agent.with_pod(&uid, |entry, context| entry.is_between_jobs(context.now));
        if source == Source::Gauge && is_zero && phase != Phase::Running && is_between_jobs() == Some(true) {
            // This lasts for three seconds at most. A gauge that is slow to answer gets as long again to rest.
            sleep_until(began + CLOSELY.max(began.elapsed() * 2)).await;
            continue;
        }
        if rests {
            let _ = wanted.wait_for(|phase| *phase != Phase::Running).await;
        }
        let rested = began + (cost * REST_PER_COST).clamp(HURRIED_EVERY, LONGEST_REST);
        if !reads_again {
            tokio::select! {
                () = sleep_until(agent.next_second()) => {}
                _ = wanted.changed() => {}
            }
        }
        if Instant::now() < rested {
            sleep_until(rested).await;
        }
    }
}

/// Tries to recognise the program that runs in a container. `seen` is the hash of the command lines at the last look
/// (`Look::commands`). Matching them is most of the cost, so it is skipped if they have not changed.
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
