//! What the parts of one hook share. They all run on one thread.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use idlefirst_core::drain::deadline::{Deadline, drain_timeout};
use idlefirst_core::drain::plan::Choice;
use idlefirst_core::drain::stop_target::recognise;
use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{Policy, Shape, Source};
use idlefirst_core::protocol::step::{Intake, Progress, Step};
use idlefirst_core::protocol::wire::{Deletion, DrainReply, StopTrouble};
use idlefirst_core::work::{Activity, Sample};
use idlefirst_sources::holds::{Expiry, Volume};
use rustix::process::{Pid, getppid};
use tokio::sync::{Notify, watch};

use super::state_file::StateFile;
use crate::agent::CALL_TIMEOUT;
use crate::clock::Clock;
use crate::pod::PodInfo;
use crate::settings::Settings;
use crate::{container, log};

/// How often the hook looks at what nothing announces. Its CPU time counts as the app's, so it looks gently.
pub const TICK: Duration = Duration::from_millis(100);
/// The least time between two samples, or two calls that have nothing new to say.
pub const PACE: Duration = Duration::from_millis(250);

pub enum Contact {
    Untried,
    /// The last reply, and the progress that it was an answer to.
    Answered(Box<(DrainReply, Progress)>),
    Away,
}

pub struct Drain<'a> {
    pub settings: &'a Settings,
    pub spec: &'a HookSpec,
    pub token: Option<u64>,
    pub pod: PodInfo,
    /// None if the pod is no longer managed.
    pub policy: Option<Policy>,
    pub volume: Volume,
    pub state_file: StateFile,
    clock: Clock,
    first_pid: Option<u32>,
    /// As it was a second or two ago.
    pub parent: Cell<Option<Pid>>,

    pub contact: RefCell<Contact>,
    /// When the agent last answered, or this hook was first ready to ask.
    pub heard_at: Cell<Moment>,
    /// These two outlast the agent that told them.
    pub deletion: Cell<Deletion>,
    pub cap: Cell<Option<Duration>>,
    /// What an agent last said of the logs, which the hook cannot read.
    pub had_logged_work: Cell<bool>,
    /// None until the hook has looked at its container.
    pub progress: watch::Sender<Option<Progress>>,
    pub own_sample: RefCell<Option<Sample>>,
    pub choice: RefCell<Choice>,
    /// Until the stop has worked. After that the state file tells.
    pub intake: watch::Sender<Intake>,
    pub stop_trouble: RefCell<Option<StopTrouble>>,
    /// Since when the hook has only been staying through the app's own grace.
    pub grace_began: Cell<Option<Moment>>,
    /// Wakes the taker of steps.
    pub news: Notify,
}

impl<'a> Drain<'a> {
    pub fn begin(settings: &'a Settings, spec: &'a HookSpec, token: Option<u64>) -> Self {
        let (clock, volume, first) = (Clock::start(), settings.volume(), container::first_process());
        let life = first.as_ref().map_or(0, |first| first.start_ticks);
        let state_file = StateFile::open(volume.states(), spec, life, clock.now());
        let pod = PodInfo::read(&settings.pod_info_dir);
        let shape = Shape::of_hook(spec);
        let policy = match pod.policy(&shape, None) {
            Some(policy) if policy.recognises && spec.leads() => {
                pod.policy(&shape, recognise(&container::app_processes()))
            }
            policy => policy,
        };
        Self {
            settings,
            spec,
            token,
            had_logged_work: Cell::new(pod.detail().is_some_and(|detail| detail.has_logged_work())),
            pod,
            policy,
            volume,
            state_file,
            clock,
            first_pid: first.map(|first| first.pid),
            parent: Cell::new(getppid()),
            contact: RefCell::new(Contact::Untried),
            heard_at: Cell::new(clock.now()),
            deletion: Cell::default(),
            cap: Cell::default(),
            progress: watch::Sender::default(),
            own_sample: RefCell::default(),
            choice: RefCell::default(),
            intake: watch::Sender::default(),
            stop_trouble: RefCell::default(),
            grace_began: Cell::default(),
            news: Notify::new(),
        }
    }

    pub fn now(&self) -> Moment {
        self.clock.now()
    }

    /// Since the first hook's start.
    pub fn elapsed(&self) -> Duration {
        self.now().since(self.state_file.get().started_at.0)
    }

    pub fn deadline(&self) -> Deadline {
        let timeout = drain_timeout(self.policy.as_ref(), Some(self.spec.drain_timeout), self.cap.get());
        Deadline::of(timeout, self.spec.own_grace, self.deletion.get())
    }

    pub fn log(&self, message: &str) {
        log::to_container(self.first_pid, message);
    }

    fn reply(&self) -> Option<(DrainReply, Progress)> {
        match &*self.contact.borrow() {
            Contact::Answered(answer) => Some(*answer.clone()),
            Contact::Untried | Contact::Away => None,
        }
    }

    /// Whether an agent gives the steps, or may be about to.
    pub fn agent_decides(&self) -> bool {
        let gives_steps = match &*self.contact.borrow() {
            Contact::Untried => true,
            Contact::Answered(answer) => answer.0.step.is_some(),
            Contact::Away => false,
        };
        gives_steps && self.now().since(self.heard_at.get()) < CALL_TIMEOUT
    }

    /// None until the agent has answered to this very progress. A hold may have begun since an earlier answer.
    pub fn agents_step(&self, progress: &Progress) -> Option<Step> {
        self.reply().filter(|(_, asked)| asked == progress)?.0.step
    }

    /// None if they cannot be read.
    pub fn holds(&self) -> Option<u32> {
        let expiry = if self.volume.sidecar_is_up() { Expiry::At(SystemTime::now()) } else { Expiry::Suspended };
        self.volume.holds().count(expiry).ok().map(|count| count.total() as u32)
    }

    pub fn has_only_holds(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.sources().all(|source| source == Source::Holds))
    }

    pub fn has_to_measure(&self) -> bool {
        !self.agent_decides()
            || self.reply().is_some_and(|(reply, _)| matches!(reply.activity, Activity::Unknown { .. }))
    }

    /// What the hook goes by when it decides. An agent that gives no steps can still see work in other containers.
    pub fn sample(&self) -> Sample {
        let sample = self.own_sample.borrow().clone().unwrap_or_default();
        match self.reply().map(|(reply, _)| reply.activity) {
            Some(activity @ Activity::Working { .. }) => Sample { activity, ..sample },
            _ if self.has_only_holds() => Sample { taken_at: self.now(), ..sample },
            _ => sample,
        }
    }
}
