//! The wait itself: until the work is over and the other hooks agree, or until the deadline.

use std::fmt;
use std::time::{Duration, SystemTime};

use idlefirst_core::drain::completion::{Completion, Facts, Intake, WaitReason};
use idlefirst_core::drain::peers::{Peer, PeerState, START_SPREAD};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{DrainUntil, Policy};
use idlefirst_core::protocol::wire::{Deletion, Outcome};
use idlefirst_core::work::Activity;
use idlefirst_sources::holds::Expiry;
use tokio::time::timeout;

use super::drain::{Contact, Drain, TICK};
use crate::container;

/// While holds are all that is left, so that the hook exits within 100 ms of the last one.
const HOLD_TICK: Duration = Duration::from_millis(30);
const LOG_GAP: Duration = Duration::from_secs(10);

pub struct Ending {
    pub outcome: Outcome,
    /// What was still there, if the hook stopped waiting.
    pub held_by: Option<String>,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.outcome {
            Outcome::Idle => "released: no work is left",
            Outcome::Exited => "released: the worker has exited",
            Outcome::Followed | Outcome::Released | Outcome::Other => "released",
            Outcome::TimedOut => "stopped waiting at the drain timeout",
            Outcome::Deadline => "stopped waiting at the deletion's deadline, less the app's own grace",
            Outcome::Forced => "stopped waiting, since the pod was force-deleted",
            Outcome::NotDeleted => "stopped waiting, since the container is being stopped with no deletion",
            Outcome::NeverKnown => "stopped waiting, since the pod is unknown and was never seen busy",
        })?;
        self.held_by.as_ref().map_or(Ok(()), |held_by| write!(f, " ({held_by})"))
    }
}

/// The wait of a measured container, whose gate is closed.
pub async fn wait_for_work(drain: &Drain<'_>, policy: &Policy) -> Ending {
    let gate_closed_at = drain.state_file.get().gate_closed_at.map_or(drain.now(), |at| at.0);
    let mut completion = Completion::new(gate_closed_at, drain.state_file.released_before, drain.now());
    let (mut peers, mut logged) = (Peers::new(drain), (String::new(), Moment::default()));
    let mut seen_busy = drain.pod.was_seen_busy();
    loop {
        let holds = count_holds(drain);
        drain.holds.set(holds.filter(|_| policy.holds));
        let sample = drain.agent_verdict().or_else(|| drain.own_sample.borrow().clone());
        seen_busy |= holds > Some(0) || drain.state_file.get().seen_busy;
        seen_busy |= sample.as_ref().is_some_and(|sample| matches!(sample.activity, Activity::Working { .. }));
        let (intake, leads, peer_is_down) = (intake(drain, policy), drain.leads(), peers.any_is_down);
        let facts = Facts { holds, sample: sample.as_ref(), intake, seen_busy, leads, peer_is_down };
        let result = completion.observe(&facts, policy, drain.now());
        drain.state_file.change(|state| (state.clear, state.seen_busy) = (result.is_ok(), seen_busy));
        drain.set_eager(result.as_ref().err().is_none_or(WaitReason::turns_on_samples));

        let (awaited, deadline) = (peers.awaited(drain), drain.deadline());
        let at_deadline = drain.elapsed() >= deadline.after;
        match result {
            Ok(_) if at_deadline && awaited.is_some() => {
                return Ending { outcome: deadline.outcome, held_by: awaited.map(|name| format!("container {name}")) };
            }
            // The agent's first answer tells whether the gate is closed for good, so it is worth a moment.
            Ok(outcome) if at_deadline || (awaited.is_none() && drain.contact.get() != Contact::Untried) => {
                let unknown = sample.filter(|_| outcome == Outcome::NeverKnown);
                return Ending { outcome, held_by: unknown.map(|sample| sample.activity.to_string()) };
            }
            Ok(_) => {}
            Err(reason) if at_deadline => {
                return Ending { outcome: deadline.outcome, held_by: Some(reason.to_string()) };
            }
            Err(WaitReason::Stop | WaitReason::Activity(Activity::Measuring)) => {}
            Err(reason) if drain.now().since(logged.1) >= LOG_GAP && reason.to_string() != logged.0 => {
                logged = (reason.to_string(), drain.now());
                drain.log(&format!("waiting: {reason}"));
            }
            Err(_) => {}
        }
        let _ = timeout(if holds > Some(0) { HOLD_TICK } else { TICK }, drain.news.notified()).await;
    }
}

/// The wait of a container that is not measured.
pub async fn wait_for_peers(drain: &Drain<'_>) -> Ending {
    let mut peers = Peers::new(drain);
    while let Some(container) = peers.awaited(drain) {
        // The kubelet is stopping this container alone, or the workers have ended by themselves.
        let is_stopped =
            drain.agent_sample.borrow().as_ref().is_some_and(|sample| sample.activity == Activity::Stopped);
        let is_alone = drain.deletion() == Deletion::NotDeleted && drain.elapsed() >= START_SPREAD;
        if (is_stopped || is_alone) && !drain.spec.measured.iter().any(|name| drain.volume.states().hook_lives(name)) {
            break;
        }
        let deadline = drain.deadline();
        if drain.elapsed() >= deadline.after {
            // A measured container's hook meets the same deadline, and reports it for the pod.
            if drain.volume.states().hook_lives(container) {
                break;
            }
            return Ending { outcome: deadline.outcome, held_by: Some(format!("container {container}")) };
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
        let Some(stop) = drain.state_file.get().stop else { return drain.intake.get() };
        return Intake::Stopped { at: stop.at.0, worker_gone: container::have_gone(&stop) };
    }
    match drain.volume.states().read(drain.leader()).and_then(|state| state.stop) {
        Some(stop) => {
            let worker_gone = policy.drain_until == DrainUntil::Exit && !drain.stopped_worker_lives();
            Intake::Stopped { at: stop.at.0, worker_gone }
        }
        None => Intake::Open,
    }
}

/// The hooks of the other measured containers.
struct Peers<'a> {
    all: Vec<(&'a str, Peer)>,
    any_is_down: bool,
}

impl<'a> Peers<'a> {
    fn new(drain: &Drain<'a>) -> Self {
        let peer = Peer::new(drain.state_file.get().started_at.0, drain.now());
        let others = drain.spec.measured.iter().filter(|container| **container != drain.spec.container);
        Self { all: others.map(|container| (container.as_str(), peer.clone())).collect(), any_is_down: false }
    }

    /// The first container that keeps this hook from leaving.
    fn awaited(&mut self, drain: &Drain<'_>) -> Option<&'a str> {
        let states = drain.volume.states();
        let working = drain.agent_verdict().is_some_and(|sample| sample.activity != Activity::Quiet);
        let mut awaited = None;
        self.any_is_down = false;
        for (container, peer) in &mut self.all {
            let lives = states.hook_lives(container);
            let state = peer.observe(states.read(container).as_ref(), lives, working, drain.now());
            self.any_is_down |= state == PeerState::Down;
            if !state.lets_go(drain.spec.is_measured()) {
                awaited = awaited.or(Some(*container));
            }
        }
        awaited
    }
}
