//! The wait itself: until the work is over and the other hooks agree, or until a bound.

use std::fmt;
use std::time::{Duration, SystemTime};

use idlefirst_core::drain::progress::{Facts, Intake, Obstacle, Progress};
use idlefirst_core::drain::together::Peer;
use idlefirst_core::policy::{DrainUntil, Policy};
use idlefirst_core::time::Moment;
use idlefirst_core::verdict::Activity;
use idlefirst_core::wire::Outcome;
use idlefirst_sources::holds::Expiry;
use tokio::time::timeout;

use super::drain::{Contact, Drain, TICK};
use crate::container;

/// While holds are all that is left, so that the hook exits within 100 ms of the last one.
const HOLD_TICK: Duration = Duration::from_millis(40);
const LOG_GAP: Duration = Duration::from_secs(10);

pub struct Ending {
    pub outcome: Outcome,
    /// What was still there, if the hook gave way.
    pub held_by: Option<String>,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.outcome {
            Outcome::Idle => "released: no work is left",
            Outcome::Exited => "released: the worker has exited",
            Outcome::Followed | Outcome::Other => "released",
            Outcome::TimedOut => "gave way at the drain timeout",
            Outcome::Deadline => "gave way at the deletion's deadline, less the app's own grace",
            Outcome::Forced => "gave way to a force delete",
            Outcome::NotDeleted => "gave way, since the container is being stopped with no deletion",
            Outcome::NeverKnown => "gave way, since the pod is unknown and was never seen busy",
        })?;
        self.held_by.as_ref().map_or(Ok(()), |held_by| write!(f, " ({held_by})"))
    }
}

/// The wait of a measured container, whose gate is closed.
pub async fn judge(drain: &Drain<'_>, policy: &Policy) -> Ending {
    let gate_closed_at = drain.journal.get().gate_closed_at.map_or(drain.now(), |at| at.0);
    let mut progress = Progress::new(gate_closed_at, drain.journal.released_before, drain.now());
    let (mut peers, mut logged) = (Peers::new(drain), (String::new(), Moment::default()));
    let mut seen_busy = drain.pod.was_seen_busy();
    loop {
        let holds = count_holds(drain);
        drain.holds.set(holds.filter(|_| policy.holds));
        let sample = drain.agent_verdict().or_else(|| drain.own_sample.borrow().clone());
        seen_busy |= holds > Some(0) || drain.journal.get().seen_busy;
        seen_busy |= sample.as_ref().is_some_and(|sample| matches!(sample.activity, Activity::Working { .. }));
        let facts =
            Facts { holds, sample: sample.as_ref(), intake: intake(drain, policy), seen_busy, leads: drain.leads() };
        let standing = progress.observe(&facts, policy, drain.now());
        drain.journal.change(|record| (record.clear, record.seen_busy) = (standing.is_ok(), seen_busy));
        drain.set_eager(standing.as_ref().err().is_none_or(Obstacle::turns_on_samples));

        let (awaited, bound) = (peers.awaited(drain), drain.bound());
        let at_bound = drain.elapsed() >= bound.after;
        match standing {
            Ok(_) if at_bound && awaited.is_some() => {
                return Ending { outcome: bound.outcome, held_by: awaited.map(|name| format!("container {name}")) };
            }
            // The agent's first answer tells whether the gate is closed for good, so it is worth a moment.
            Ok(outcome) if at_bound || (awaited.is_none() && drain.contact.get() != Contact::Untried) => {
                let unknown = sample.filter(|_| outcome == Outcome::NeverKnown);
                return Ending { outcome, held_by: unknown.map(|sample| sample.activity.to_string()) };
            }
            Ok(_) => {}
            Err(obstacle) if at_bound => return Ending { outcome: bound.outcome, held_by: Some(obstacle.to_string()) },
            Err(Obstacle::Stop | Obstacle::Activity(Activity::Measuring)) => {}
            Err(obstacle) if drain.now().since(logged.1) >= LOG_GAP && obstacle.to_string() != logged.0 => {
                logged = (obstacle.to_string(), drain.now());
                drain.log(&format!("waiting: {obstacle}"));
            }
            Err(_) => {}
        }
        let _ = timeout(if holds > Some(0) { HOLD_TICK } else { TICK }, drain.news.notified()).await;
    }
}

/// The wait of a container that is not measured.
pub async fn follow(drain: &Drain<'_>) -> Ending {
    let mut peers = Peers::new(drain);
    while let Some(container) = peers.awaited(drain) {
        let bound = drain.bound();
        if drain.elapsed() >= bound.after {
            // A measured container's hook meets the same bound, and reports it for the pod.
            if drain.volume.records().hook_lives(container) {
                break;
            }
            return Ending { outcome: bound.outcome, held_by: Some(format!("container {container}")) };
        }
        let _ = timeout(TICK, drain.news.notified()).await;
    }
    Ending { outcome: Outcome::Followed, held_by: None }
}

fn count_holds(drain: &Drain<'_>) -> Option<usize> {
    let expiry = if drain.volume.sidecar_is_up() { Expiry::At(SystemTime::now()) } else { Expiry::Suspended };
    drain.volume.holds().count(expiry).ok().map(|count| count.total())
}

fn intake(drain: &Drain<'_>, policy: &Policy) -> Intake {
    if drain.leads() {
        let Some(stop) = drain.journal.get().stop else { return drain.intake.get() };
        return Intake::Stopped { at: stop.at.0, worker_gone: stop.target.is_some_and(container::has_gone) };
    }
    match drain.volume.records().read(drain.leader()).and_then(|record| record.stop) {
        Some(stop) => {
            let worker_gone = policy.drain_until == DrainUntil::Exit && !drain.stopped_worker_lives();
            Intake::Stopped { at: stop.at.0, worker_gone }
        }
        None => Intake::Open,
    }
}

/// The hooks of the other measured containers.
struct Peers<'a>(Vec<(&'a str, Peer)>);

impl<'a> Peers<'a> {
    fn new(drain: &Drain<'a>) -> Self {
        let peer = Peer::new(drain.journal.get().started_at.0, drain.now());
        let others = drain.spec.measured.iter().filter(|container| **container != drain.spec.container);
        Self(others.map(|container| (container.as_str(), peer.clone())).collect())
    }

    /// The first container that keeps this hook from leaving.
    fn awaited(&mut self, drain: &Drain<'_>) -> Option<&'a str> {
        let records = drain.volume.records();
        let working = drain.agent_verdict().is_some_and(|sample| sample.activity != Activity::Quiet);
        let mut awaited = None;
        for (container, peer) in &mut self.0 {
            let lives = records.hook_lives(container);
            let state = peer.observe(records.read(container).as_ref(), lives, working, drain.now());
            if !state.lets_go(drain.spec.is_measured()) {
                awaited = awaited.or(Some(*container));
            }
        }
        awaited
    }
}
