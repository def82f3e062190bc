//! The settings in force for a pod, and what follows from them.

use super::gauge::Gauge;
use super::{
    DrainUntil, LogRule, Mode, Origin, PolicyError, Pool, Ports, PreStopEffect, PreStopOrder, Preset, ProcessRule,
    Setting, Shape, Source, Stop, Value,
};
use crate::objects::injection::PreStop;
use crate::objects::keys;
use crate::objects::pod::{Pod, Strings};
use crate::objects::quantity::Millicores;
use crate::objects::time::Moment;
use std::time::Duration;

pub(super) const DEFAULT_CPU: Millicores = Millicores(50);

/// The `exec` source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exec {
    pub command: Vec<String>,
    pub every: Duration,
}

/// Who reads a source while the pod runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Agent,
    /// The privileged process beside the agent.
    Reader,
    /// The observer, in the app's own container.
    Pod,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub mode: Mode,
    pub preset: Option<&'static Preset>,
    /// It sets no count, stop or preset, so it takes the preset of the program that runs in it.
    pub recognises: bool,
    /// The hook may look for a known worker among its processes, to end it as that worker is best ended.
    pub finds_worker: bool,
    /// Whose CPU and processes count. The first runs the stop action.
    pub containers: Vec<String>,
    /// Busy above this, summed over `containers`.
    pub cpu: Option<Millicores>,
    /// What a percentage in `cpu` refers to.
    pub cpu_basis: Option<Millicores>,
    pub gauge: Option<Gauge>,
    /// `$(NAME)` is still to be read from the container's environment.
    pub gauge_headers: Vec<(String, String)>,
    pub connections: Vec<u16>,
    pub requests: Option<Ports>,
    pub calls: Option<Ports>,
    pub exec: Option<Exec>,
    pub pool: Option<Pool>,
    /// The counts that came from the preset. One that fails is passed over while another count works.
    pub alternatives: Vec<Source>,
    pub meshed: bool,
    pub process: Option<ProcessRule>,
    pub logs: Option<LogRule>,
    pub holds: bool,
    pub busy_until: Option<Moment>,
    /// A batch Job's pod with no work count.
    pub busy_until_exit: bool,
    pub stop: Option<Stop>,
    /// The stop action is the preset's, so the hook checks that it suits the processes which it finds.
    pub stop_is_presets: bool,
    /// None leaves it to `pre_stop_order`.
    pub pre_stop: Option<PreStopOrder>,
    pub drain_until: DrainUntil,
    pub idle_after: Duration,
    pub endpoint_wait: Duration,
    pub drain_timeout: Duration,
    pub protect_after: Duration,
    pub protect_for: Duration,
    pub pack: bool,
    pub rank: bool,
    pub burst_cpu: Option<Millicores>,
    pub wants_hook: bool,
    pub batch: bool,
    pub bound_to_node: bool,
    /// Each setting in force, and where it came from.
    pub values: Vec<Value>,
    /// A wrong setting has its default meanwhile.
    pub errors: Vec<PolicyError>,
}

impl Policy {
    /// Whether two versions of a pod have one policy, without resolving it.
    pub fn is_same_for(old: &Pod, new: &Pod) -> bool {
        fn settings(pod: &Pod) -> impl Iterator<Item = (&String, &String)> {
            let all = pod.metadata.labels.iter().chain(&pod.metadata.annotations);
            all.filter(|(key, _)| key.starts_with(keys::SETTING_PREFIX))
        }
        settings(old).eq(settings(new)) && Shape::of(old) == Shape::of(new)
    }

    /// The sources that are measured for it.
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        Source::ALL.iter().copied().filter(|source| match source {
            Source::Holds => self.holds,
            Source::Logs => self.logs.is_some(),
            Source::Gauge => self.gauge.is_some(),
            Source::Process => self.process.is_some(),
            Source::Connections => !self.connections.is_empty(),
            Source::Requests => self.requests.is_some(),
            Source::Calls => self.calls.is_some(),
            Source::Exec => self.exec.is_some(),
            Source::Pool => self.pool.is_some(),
            Source::Cpu => self.cpu.is_some(),
            Source::Unfinished | Source::BusyUntil | Source::Job | Source::Other => false,
        })
    }

    pub fn is_held(&self, now: Moment) -> bool {
        self.busy_until.is_some_and(|until| now < until)
    }

    /// Whether some source counts work, rather than guessing at it from CPU.
    pub fn counts_work(&self) -> bool {
        self.sources().any(|source| source != Source::Cpu)
    }

    /// Whether a count of zero means that there is no job at all.
    pub fn counts_all_work(&self) -> bool {
        let misses_some = self.preset.is_some_and(|preset| preset.misses.is_some());
        self.sources().any(|source| {
            !(matches!(source, Source::Cpu | Source::Calls) || misses_some && self.alternatives.contains(&source))
        })
    }

    /// Whether a source only guesses at work. A hint may lengthen a drain, but it is no evidence that the work is over.
    pub fn is_hint(&self, source: Source) -> bool {
        match source {
            // Injection writes the default out, so it is told by its value. Beside a count, CPU is off by default.
            Source::Cpu => {
                let is_count = |source| !matches!(source, Source::Cpu | Source::Calls | Source::Logs);
                self.cpu == Some(DEFAULT_CPU) && (self.recognises || !self.sources().any(is_count))
            }
            Source::Pool => self.pool == Some(Pool::LockWaiters),
            // A worker often serves its health checks or metrics with a well-known server, whose requests are not its jobs.
            Source::Requests => {
                self.mode == Mode::Job && self.recognised().is_some_and(|own| own.mode == Mode::Service)
            }
            source => matches!(source, Source::Calls | Source::Unfinished),
        }
    }

    pub fn place(&self, source: Source) -> Place {
        let is_presets = self.alternatives.contains(&source);
        match source {
            Source::Requests | Source::Calls | Source::Logs | Source::Unfinished => Place::Reader,
            // The kernel tells a stranger which processes there are, but not what they wait for.
            Source::Pool if self.pool != Some(Pool::GroupLeaders) => Place::Reader,
            Source::Gauge if is_presets && (self.meshed || !self.gauge_headers.is_empty()) => Place::Reader,
            Source::Gauge if !self.gauge_headers.is_empty() => Place::Pod,
            Source::Exec => Place::Pod,
            _ => Place::Agent,
        }
    }

    /// Whether only the observer, or a hook, can read this source.
    pub fn is_read_inside(&self, source: Source) -> bool {
        self.place(source) == Place::Pod
    }

    pub fn needs_observer(&self) -> bool {
        let is_behind_mesh = self.meshed && self.gauge.is_some() && self.place(Source::Gauge) == Place::Agent;
        self.sources().any(|source| self.is_read_inside(source)) || (is_behind_mesh && !self.holds)
    }

    /// Whether it may have jobs that none of its sources counts. A server can run tasks after it has answered, and a log
    /// may not have the lines that are looked for.
    pub fn may_hide_jobs(&self) -> bool {
        self.sources().all(|source| {
            self.is_hint(source)
                || matches!(source, Source::Cpu | Source::Logs)
                || (source == Source::Requests && self.recognises)
        })
    }

    /// The settings in force, from which `Policy::restate` makes the same sources in another process.
    pub fn settings(&self) -> Strings {
        let in_force = self.values.iter().map(|value| (value.setting.key(), value.text.clone()));
        let is_about_sources =
            |(key, _): &(String, String)| !key.contains("/stop") && *key != Setting::Containers.key();
        let preset = self.preset.map(|preset| (Setting::Preset.key(), preset.name.clone()));
        in_force.filter(is_about_sources).chain(preset).collect()
    }

    /// Injection writes the default out, so it is told by its value.
    pub fn has_default_timeout(&self) -> bool {
        self.drain_timeout == self.mode.usual_drain_timeout()
    }

    pub fn recognised(&self) -> Option<&'static Preset> {
        if self.recognises { self.preset } else { None }
    }

    /// The error that keeps a pod with no work in sight from being idle.
    pub fn doubt(&self) -> Option<&PolicyError> {
        self.errors.iter().find(|error| error.may_hide_work())
    }

    /// For a measured container. Any other's runs after the wait.
    pub fn pre_stop_order(&self, own: &PreStop) -> PreStopOrder {
        self.pre_stop.unwrap_or(match PreStopEffect::of(own) {
            PreStopEffect::SendsTerm | PreStopEffect::EndsTheWorker => PreStopOrder::After,
            PreStopEffect::Harmless | PreStopEffect::Unclear => PreStopOrder::Before,
        })
    }

    /// How long CPU is averaged, so that a probe or a garbage collection is not work.
    pub fn cpu_window(&self) -> Duration {
        self.idle_after.clamp(Duration::from_secs(1), Duration::from_secs(10))
    }

    /// Whether a hook can keep new work away, so that a drain ends even on an endless queue.
    pub fn can_stop_intake(&self) -> bool {
        self.holds || self.stop.is_some()
    }

    /// Whether its work holds its node.
    pub fn protects(&self) -> bool {
        self.mode == Mode::Job && !self.bound_to_node && !self.protect_for.is_zero()
    }

    /// The preset's values and the defaults that a drain depends on. Injection writes them into the pod, so that its
    /// hook and an agent of another release agree.
    pub fn written_out(&self) -> impl Iterator<Item = &Value> {
        use Setting::{
            Calls, Containers, Cpu, DrainTimeout, DrainUntil, EndpointWait, GaugeHeaders, IdleAfter, LogEnd, LogStart,
            Requests,
        };
        self.values.iter().filter(|value| match value.origin {
            Origin::Annotation => false,
            // A wrong annotation stays as it is, for its owner to fix.
            _ if self.errors.iter().any(|error| error.key == value.setting.key()) => false,
            // An earlier release's agent would take these for wrong keys.
            Origin::Preset => !matches!(value.setting, Requests | Calls | GaugeHeaders | LogStart | LogEnd),
            // It follows from the program.
            Origin::Default if value.setting == DrainUntil => !self.recognises,
            Origin::Default => {
                matches!(value.setting, Containers | Cpu | IdleAfter | EndpointWait | DrainTimeout)
            }
        })
    }
}
