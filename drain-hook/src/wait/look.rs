//! Looks at the container's processes, its holds and the other hooks, and sums them up as the hook's progress.

use std::time::Duration;

use idlefirst_core::drain::peers::{Peer, PeerState, RESTART_PATIENCE};
use idlefirst_core::drain::plan::InsideView;
use idlefirst_core::drain::stop_target::{app_processes, beside};
use idlefirst_core::objects::time::{Moment, format_duration};
use idlefirst_core::policy::Policy;
use idlefirst_core::protocol::step::{Intake, Plan, Progress};
use idlefirst_core::work::process::{Process, with_descendants};
use idlefirst_core::work::{Activity, CpuWindow, Reading};
use idlefirst_sources::proc::TICK_MILLIS;

use super::drain::{Drain, PACE};
use crate::container;

const LOOK_EVERY: Duration = PACE.saturating_mul(2);

pub struct Look<'a> {
    peers: Vec<(&'a str, Peer)>,
    looked_at: Moment,
    /// The processes beside the worker that were there before this hook. A probe is never among them for long.
    others: Option<Vec<Process>>,
    others_ticks: u64,
    others_cpu: CpuWindow,
    others_were_runnable: bool,
    others_are_busy: bool,
}

impl<'a> Look<'a> {
    pub async fn begin(drain: &Drain<'a>) -> Self {
        let peer = Peer::new(drain.state_file.get().started_at.0, drain.now());
        let peers = drain.spec.measured.iter().filter(|container| **container != drain.spec.container);
        let mut look = Self {
            peers: peers.map(|container| (container.as_str(), peer.clone())).collect(),
            looked_at: Moment::default(),
            others: None,
            others_ticks: 0,
            others_cpu: CpuWindow::default(),
            others_were_runnable: false,
            others_are_busy: false,
        };
        match drain.policy.as_ref() {
            Some(policy) if drain.spec.is_measured() => {
                drain.log(&format!("draining, for {} at most", format_duration(drain.deadline().after)));
                policy.errors.iter().take(1).for_each(|error| drain.log(&error.to_string()));
                look.at_processes(drain, policy);
                // It takes two looks to see whether they use CPU, and the first step may end the container.
                if drain.spec.leads() && look.others.as_ref().is_some_and(|others| !others.is_empty()) {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
            }
            Some(_) => {}
            None => drain.log("the pod is no longer managed, so there is no drain"),
        }
        drain.state_file.change(|state| state.seen_busy |= drain.pod.detail().is_some_and(|detail| detail.seen_busy));
        drain.heard_at.set(drain.now());
        look
    }

    pub fn progress(&mut self, drain: &Drain<'_>) -> Progress {
        let is_measured = drain.spec.is_measured();
        drain.state_file.refresh();
        if let Some(policy) = drain.policy.as_ref()
            && is_measured
            && drain.now().since(self.looked_at) >= LOOK_EVERY
        {
            self.at_processes(drain, policy);
        }
        // A taker makes its hold and then reads the gate; a hook closes the gate and then reads the holds.
        let gate_closed = drain.state_file.get().gate_closed_at.is_some();
        let holds = drain.holds();
        if holds > Some(0) || matches!(drain.sample().activity, Activity::Working { .. }) {
            drain.state_file.change(|state| state.seen_busy = true);
        }

        let (states, state) = (drain.volume.states(), drain.state_file.get());
        let intake = match &state.stop {
            Some(stop) if container::have_gone(stop) => Intake::Exited,
            Some(_) => Intake::Stopped,
            None => *drain.intake.borrow(),
        };
        let mut progress = Progress {
            plan: state.plan,
            intake,
            pre_stop_done: state.pre_stop_done,
            gate_closed,
            holds,
            others_are_busy: self.others_are_busy,
            seen_busy: state.seen_busy,
            ran_before: drain.state_file.released_before,
            awaited: None,
        };
        // Only the agent can tell when a worker that has no hook beside it has finished, so it gets the time to come back.
        let awaits_agent = !drain.agent_decides() && drain.now().since(drain.heard_at.get()) < RESTART_PATIENCE;
        for (container, peer) in &mut self.peers {
            let (lives, theirs) = (states.hook_lives(container), states.read(container));
            let seen = peer.observe(theirs.as_ref(), lives, drain.now());
            if seen.holds_back(is_measured) || (seen == PeerState::Finishing && awaits_agent) {
                progress.awaited.get_or_insert_with(|| (*container).to_owned());
            }
            if let Some(leader) = theirs
                && drain.spec.measured[0] == *container
            {
                progress.plan = leader.plan;
                progress.intake = leaders_intake(leader.plan, leader.stop.is_some(), seen);
            }
        }
        progress
    }

    fn at_processes(&mut self, drain: &Drain<'_>, policy: &Policy) {
        self.looked_at = drain.now();
        let is_open = drain.spec.leads() && drain.state_file.get().stop.is_none();
        if !is_open && self.others.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        let Ok(all) = container::processes() else { return };
        if is_open || (drain.spec.leads() && self.others.is_none()) {
            let processes = &app_processes(all.clone());
            let tini_signals_group = std::env::var_os("TINI_KILL_PROCESS_GROUP").is_some();
            let choice =
                InsideView { policy, spec: drain.spec, processes, read: &container::script, tini_signals_group }
                    .choose();
            if is_open {
                drain.state_file.change(|state| state.plan = choice.plan);
            }
            drain.choice.replace(choice);
        }
        let choice = drain.choice.borrow();
        let knows_worker = choice.plan.approach.stops_intake() && !choice.workers.is_empty();
        if self.others.is_none() && (knows_worker || !is_open) {
            let hook_ticks = drain.state_file.get().hook_ticks;
            let counts = |other: &Process| {
                policy.cpu.is_some() && other.start_ticks < hook_ticks && (knows_worker || !drain.spec.leads())
            };
            self.others = Some(beside(all.clone(), &choice.workers).into_iter().filter(counts).collect());
        }
        let (Some(others), Some(threshold)) = (&self.others, policy.cpu) else { return };
        let theirs = with_descendants(&all, others);
        let ticks: u64 = all.iter().filter(|own| theirs.contains(&own.pid)).map(|own| own.cpu_ticks).sum();
        let used =
            Duration::from_millis(ticks.saturating_sub(std::mem::replace(&mut self.others_ticks, ticks)) * TICK_MILLIS);
        let average = self.others_cpu.read(Ok(used), policy, self.looked_at);
        // On a full node a busy process gets little CPU, but it always wants more.
        let are_runnable = all.iter().any(|own| theirs.contains(&own.pid) && own.is_runnable);
        self.others_are_busy = (std::mem::replace(&mut self.others_were_runnable, are_runnable) && are_runnable)
            || matches!(average, Reading::Count(cores) if cores > threshold.cores())
            || self.others_cpu.is_busy_now(threshold);
    }
}

/// How far the stop of the first measured container has come, as another container's hook can tell.
fn leaders_intake(plan: Plan, has_stopped: bool, hook: PeerState) -> Intake {
    match hook {
        _ if !has_stopped => Intake::Open,
        PeerState::Draining => Intake::Stopped,
        _ if plan.approach.ends_the_worker() => Intake::Exited,
        _ => Intake::Stopped,
    }
}
