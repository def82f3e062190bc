//! Takes and ends the holds that come over HTTP, and keeps what the agent last said about the pod.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use idlefirst_core::drain::hook_state::{HookState, PodFacts};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::hold::{HoldName, MAX_HOLDS};
use idlefirst_core::protocol::wire::REPORT_EVERY;
use idlefirst_core::text::quoted;
use idlefirst_core::work::JobStarts;
use idlefirst_sources::holds::{Count, Expiry, Volume};
use tokio::sync::{Notify, watch};

use crate::{clock, log};

/// How long it may take until the agent learns that a container has restarted.
const RESTART_NEWS: Duration = Duration::from_secs(3);
/// The name of the state that the agent's word leaves. No container can have this name.
const AGENTS_STATE: &str = "_agent";

/// Which process serves the holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Sidecar,
    /// A hook stands in while the sidecar is down. No hold expires then, and nothing is reported to the agent.
    Hook,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the pod is draining, and takes no new work")]
    GateClosed,
    #[error("the pod has {MAX_HOLDS} holds already; DELETE each one when its job ends")]
    TooMany,
    #[error("the shared volume cannot be used: {0}")]
    Volume(#[from] io::Error),
}

/// What the agent answered to the last report: whether the pod's protection is published, or is still to come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Protection {
    pub reported_at: Option<Instant>,
    pub answered: bool,
    /// The agent has heard of a hold.
    pub holding: bool,
    pub published: bool,
    pub pending: bool,
}

pub struct HoldService {
    volume: Volume,
    server: Server,
    /// Wakes the task that sends reports to the agent.
    pub changed: Notify,
    /// Set while a caller waits for the agent's answer. The next report then goes out even if nothing has changed.
    pub awaited: Cell<bool>,
    pub protection: watch::Sender<Protection>,
    pub pod_deleted: Cell<bool>,
    /// None until the agent has answered once.
    pub pod_initializing: Cell<Option<bool>>,
    /// When the agent last said that a measured container had restarted.
    pub restart_seen_at: Cell<Option<Moment>>,
    pub agents_deadline: Cell<Option<Moment>>,
}

impl HoldService {
    pub fn new(volume: Volume, server: Server) -> Self {
        Self {
            volume,
            server,
            changed: Notify::new(),
            awaited: Cell::new(false),
            protection: watch::Sender::default(),
            pod_deleted: Cell::new(false),
            pod_initializing: Cell::new(None),
            restart_seen_at: Cell::new(None),
            agents_deadline: Cell::new(None),
        }
    }

    /// Takes a hold, or renews it. A renewal is granted even if the gate is closed, because its job has already
    /// started.
    pub fn take(&self, name: &HoldName, ttl: Duration) -> Result<(), Refusal> {
        let (holds, until) = (self.volume.holds(), SystemTime::now() + ttl);
        if holds.has(name) {
            return match holds.put(name, until) {
                // Only a file's owner may set its time, and the hook may run as another user than the sidecar. The
                // failure does no harm, since no hold expires while the sidecar is down.
                Err(_) if self.server == Server::Hook => Ok(()),
                renewed => Ok(renewed?),
            };
        }
        if self.gate_is_closed()? {
            return Err(Refusal::GateClosed);
        }
        if holds.count(Expiry::Suspended)?.timed >= MAX_HOLDS && self.count()?.timed >= MAX_HOLDS {
            return Err(Refusal::TooMany);
        }
        // The gate is read again after the hold is made. A hook may have closed it and counted the holds since the
        // check above, and would then not wait for this job.
        let closed = holds.put(name, until).and_then(|()| self.gate_is_closed());
        self.changed.notify_one();
        if matches!(closed, Ok(false)) {
            return Ok(());
        }
        holds.remove(name)?;
        Err(closed.map_or_else(Refusal::Volume, |_| Refusal::GateClosed))
    }

    pub fn end(&self, name: &HoldName) -> io::Result<()> {
        self.changed.notify_one();
        self.volume.holds().remove(name)
    }

    /// Clears away the holds that have run out, and counts the rest.
    pub fn count(&self) -> io::Result<Count> {
        let holds = self.volume.holds();
        if self.server == Server::Sidecar {
            for name in holds.sweep(SystemTime::now())? {
                log::to_stderr(&format!("hold {} expired: it was neither renewed nor deleted", quoted(&name)));
            }
        }
        holds.count(Expiry::Suspended)
    }

    /// The latest time at which the pod's own shutdown begins. The agent can know it before any hook runs, and a hook
    /// can know it with no agent, so this is the earlier of the two.
    pub fn deadline(&self) -> Option<Moment> {
        self.agents_deadline.get().into_iter().chain(self.volume.states().deadline()).min()
    }

    pub fn starts(&self) -> Option<JobStarts> {
        self.volume.holds().starts().ok()?
    }

    pub fn killed(&self) -> u64 {
        self.volume.holds().killed()
    }

    /// Closes the gate for good. It takes a state file, so that `drain-hook run` is refused too.
    pub fn close_gate(&self) {
        let closed = |stored: Option<HookState>| stored.unwrap_or_else(|| HookState::closed(clock::wall_time()));
        if let Err(error) = self.volume.states().update(AGENTS_STATE, closed) {
            log::to_stderr(&format!("cannot close the gate: {error}"));
        }
    }

    pub fn gate_is_closed(&self) -> io::Result<bool> {
        self.volume.states().gate_is_closed(|state, hook_lives| {
            state.closes_gate(hook_lives, clock::wall_time(), || {
                let restarted = self.restart_seen_at.get().is_some_and(|at| at > state.started_at.0);
                PodFacts { deleted: self.pod_deleted.get(), restarted }
            })
        })
    }

    /// Waits briefly for the agent to say whether the container has restarted, and gives true if it had to wait.
    ///
    /// If the gate is closed, but the hook has gone and the pod is not deleted, the caller may be the restarted
    /// container. The agent learns of a restart a moment late. Without this wait, the new container would be told that
    /// the pod is draining.
    pub async fn wait_for_restart_news(&self) -> bool {
        let mut waited = false;
        let for_certain = |state: &HookState, hook_lives| state.deleted || hook_lives;
        let until = Instant::now() + RESTART_NEWS;
        while self.protection.borrow().answered
            && !self.pod_deleted.get()
            && Instant::now() < until
            && matches!(self.gate_is_closed(), Ok(true))
            && matches!(self.volume.states().gate_is_closed(for_certain), Ok(false))
        {
            self.ask_agent();
            tokio::time::sleep(RESTART_NEWS / 20).await;
            waited = true;
        }
        waited
    }

    /// Whether the pod's protection is published. If it is not, but the agent says that it may still come, this waits
    /// for up to `patience`.
    pub async fn is_protected(&self, patience: Duration) -> bool {
        let (since, mut news) = (Some(Instant::now()), self.protection.subscribe());
        let settled = async {
            loop {
                self.ask_agent();
                let _ = news.changed().await;
                let latest = *news.borrow();
                if latest.reported_at >= since && (latest.published || !latest.pending) {
                    return;
                }
            }
        };
        if self.server == Server::Sidecar && !patience.is_zero() {
            let _ = tokio::time::timeout(patience, settled).await;
        }
        self.protection.borrow().published
    }

    /// Ends when the sidecar may follow its signal. The kubelet stops a sidecar after the app, but does not wait for an
    /// init container, and the agent would kill that in mid-job if its holds were no longer reported.
    pub async fn outlast_init_container(&self) {
        let (since, mut news) = (Instant::now(), self.protection.subscribe());
        let has_holds = || self.count().is_ok_and(|count| count.total() > 0);
        if !has_holds() {
            return;
        }
        // An agent that has never answered may only be slow to learn of a new pod.
        while self.pod_initializing.get().unwrap_or(since.elapsed() < REPORT_EVERY) {
            // The report of the last hold's end goes out first, so that the init container's own grace begins.
            let _ = news.changed().await;
            if !news.borrow().holding && !has_holds() {
                return;
            }
        }
    }

    fn ask_agent(&self) {
        self.awaited.set(true);
        self.changed.notify_one();
    }
}
