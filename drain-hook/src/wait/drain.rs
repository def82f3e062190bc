//! What the parts of one hook share. They all run on one thread.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use idlefirst_core::drain::completion::{Intake, Sample};
use idlefirst_core::drain::deadline::{Deadline, drain_timeout};
use idlefirst_core::drain::stop_target::recognise;
use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{DrainUntil, Policy, Shape};
use idlefirst_core::protocol::wire::{Deletion, StopTrouble};
use idlefirst_core::work::Activity;
use idlefirst_sources::holds::Volume;
use tokio::sync::Notify;

use super::state_file::StateFile;
use crate::clock::Clock;
use crate::pod::PodInfo;
use crate::settings::Settings;
use crate::{container, log};

/// How often the hook looks at what nothing announces. Its CPU time counts as the app's, so it looks gently.
pub const TICK: Duration = Duration::from_millis(100);
/// The pace of samples while the next one could end the drain, and otherwise.
const EAGER_PACE: Duration = Duration::from_millis(250);
const RESTING_PACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    Untried,
    Answering,
    Away,
}

pub struct Drain<'a> {
    pub settings: &'a Settings,
    pub spec: &'a HookSpec,
    pub pod: PodInfo,
    /// None if the pod is no longer managed.
    pub policy: Option<Policy>,
    pub volume: Volume,
    pub state_file: StateFile,
    clock: Clock,
    first_pid: Option<u32>,

    pub contact: Cell<Contact>,
    pub deletion: Cell<Deletion>,
    /// The chart's cap on the drain timeout, once the agent has told it.
    pub cap: Cell<Option<Duration>>,
    pub agent_sample: RefCell<Option<Sample>>,
    pub own_sample: RefCell<Option<Sample>>,
    pub holds: Cell<Option<usize>>,
    /// Before the stop has worked. After that the state tells.
    pub intake: Cell<Intake>,
    pub stop_trouble: RefCell<Option<StopTrouble>>,
    /// How long the hook stayed on for a stopped worker, out of its own grace.
    pub stayed: Cell<Duration>,
    /// Wakes the wait for the work.
    pub news: Notify,
    eager: Cell<bool>,
    hurry: Notify,
}

impl<'a> Drain<'a> {
    pub fn begin(settings: &'a Settings, spec: &'a HookSpec) -> Self {
        let (clock, volume, first) = (Clock::start(), settings.volume(), container::first_process());
        let life = first.as_ref().map_or(0, |first| first.start_ticks);
        let state_file = StateFile::open(volume.states(), spec, life, clock.now());
        let pod = PodInfo::read(&settings.pod_info_dir);
        let shape = Shape::of_hook(spec);
        let policy = match pod.policy(&shape, None) {
            Some(policy) if policy.recognises && spec.measured.first() == Some(&spec.container) => {
                pod.policy(&shape, recognise(&container::app_processes()))
            }
            policy => policy,
        };
        Self {
            settings,
            spec,
            pod,
            policy,
            volume,
            state_file,
            clock,
            first_pid: first.map(|first| first.pid),
            contact: Cell::new(Contact::Untried),
            deletion: Cell::default(),
            cap: Cell::default(),
            agent_sample: RefCell::default(),
            own_sample: RefCell::default(),
            holds: Cell::default(),
            intake: Cell::new(Intake::Open),
            stop_trouble: RefCell::default(),
            stayed: Cell::default(),
            news: Notify::new(),
            eager: Cell::default(),
            hurry: Notify::new(),
        }
    }

    pub fn now(&self) -> Moment {
        self.clock.now()
    }

    /// Since the first hook's start.
    pub fn elapsed(&self) -> Duration {
        self.now().since(self.state_file.get().started_at.0)
    }

    pub fn deletion(&self) -> Deletion {
        self.deletion.get()
    }

    pub fn deadline(&self) -> Deadline {
        let timeout = drain_timeout(self.policy.as_ref(), Some(self.spec.drain_timeout), self.cap.get());
        Deadline::of(timeout, self.spec.own_grace, self.deletion())
    }

    pub fn log(&self, message: &str) {
        log::to_container(self.first_pid, message);
    }

    /// The container whose hook runs the stop action.
    pub fn leader(&self) -> &str {
        self.spec.measured.first().unwrap_or(&self.spec.container)
    }

    pub fn leads(&self) -> bool {
        self.leader() == self.spec.container
    }

    /// Whether a worker that was told to finish and leave is still there.
    pub fn stopped_worker_lives(&self) -> bool {
        if self.policy.as_ref().is_none_or(|policy| policy.drain_until != DrainUntil::Exit) {
            return false;
        }
        if self.leads() {
            // With no process to watch, the worker's exit ends the container, and this hook with it.
            return self.state_file.get().stop.is_some_and(|stop| !container::have_gone(&stop));
        }
        let states = self.volume.states();
        states.hook_lives(self.leader())
            && states.read(self.leader()).is_some_and(|state| state.stop.is_some() && !state.clear)
    }

    /// The agent's latest sample, if it tells busy from idle. `Stopped` does not: this container runs.
    pub fn agent_verdict(&self) -> Option<Sample> {
        self.agent_sample.borrow().clone().filter(|sample| {
            sample.is_current(self.now()) && matches!(sample.activity, Activity::Working { .. } | Activity::Quiet)
        })
    }

    pub fn set_eager(&self, eager: bool) {
        if !self.eager.replace(eager) && eager {
            self.hurry();
        }
    }

    /// Cuts short every `pace` under way.
    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

    /// Waits until the next sample is due.
    pub async fn pace(&self, last_asked_at: Moment) {
        let pace = if self.eager.get() { EAGER_PACE } else { RESTING_PACE };
        let _ = tokio::time::timeout((last_asked_at + pace).since(self.now()), self.hurry.notified()).await;
    }
}
