//! What a workload asks for, from its label and annotations.

mod presets;
mod process_rule;
mod resolve;
mod setting;
mod shape;
mod stop;
#[cfg(test)]
mod tests;
mod values;

pub use presets::{PRESETS, Preset};
pub use process_rule::ProcessRule;
pub use setting::{Origin, PolicyError, Setting, Value};
pub use shape::Shape;
pub use stop::{HttpStop, Signal, Stop};

use crate::gauge::Gauge;
use crate::keys;
use crate::pod::{Pod, Strings};
use crate::quantity::Millicores;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const JOB_DRAIN_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Job,
    Service,
}

impl Mode {
    /// None for `off`.
    pub fn parse(label: &str) -> Result<Option<Self>, PolicyError> {
        match label.trim().to_lowercase().as_str() {
            "job" => Ok(Some(Self::Job)),
            "service" => Ok(Some(Self::Service)),
            other if other.is_empty() || values::is_off(other) => Ok(None),
            _ => Err(PolicyError {
                key: keys::MODE.into(),
                message: format!("{} is not a mode: use job, service or off", crate::text::quoted(label)),
            }),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Service => "service",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainUntil {
    #[default]
    Idle,
    Exit,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub mode: Mode,
    pub preset: Option<&'static Preset>,
    /// Whose CPU and processes count. The first runs the stop action.
    pub containers: Vec<String>,
    /// Busy above this, summed over `containers`.
    pub cpu: Option<Millicores>,
    /// What a percentage in `cpu` refers to.
    pub cpu_basis: Option<Millicores>,
    pub gauge: Option<Gauge>,
    pub connections: Vec<u16>,
    pub process: Option<ProcessRule>,
    pub holds: bool,
    /// A batch Job's pod with no work count.
    pub busy_until_exit: bool,
    pub stop: Option<Stop>,
    pub drain_until: DrainUntil,
    pub idle_after: Duration,
    pub endpoint_wait: Duration,
    pub drain_timeout: Duration,
    pub protect_for: Duration,
    pub pack: bool,
    pub rank: bool,
    pub burst_cpu: Option<Millicores>,
    pub wants_hook: bool,
    pub batch: bool,
    pub bound_to_node: bool,
    /// Each setting in force, and where it came from.
    pub values: Vec<Value>,
    /// Any error makes the pod `unknown`. The wrong setting has its default meanwhile.
    pub errors: Vec<PolicyError>,
}

impl Policy {
    /// None if the pod is not managed.
    pub fn of(pod: &Pod) -> Option<Self> {
        pod.metadata.labels.get(keys::MODE)?;
        Self::resolve(&pod.metadata.labels, &pod.metadata.annotations, &Shape::of(pod))
    }

    /// None if the label is absent or `off`.
    pub fn resolve(labels: &Strings, annotations: &Strings, shape: &Shape) -> Option<Self> {
        resolve::resolve(labels, annotations, shape)
    }

    /// Whether two versions of a pod have one policy, without resolving it.
    pub fn is_same_for(old: &Pod, new: &Pod) -> bool {
        fn settings(pod: &Pod) -> impl Iterator<Item = (&String, &String)> {
            let all = pod.metadata.labels.iter().chain(&pod.metadata.annotations);
            all.filter(|(key, _)| key.starts_with(keys::SETTING_PREFIX))
        }
        settings(old).eq(settings(new)) && Shape::of(old) == Shape::of(new)
    }

    /// Whether some source counts work, rather than guessing at it from CPU.
    pub fn counts_work(&self) -> bool {
        self.gauge.is_some() || !self.connections.is_empty() || self.process.is_some() || self.holds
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
        use Setting::{Containers, Cpu, DrainTimeout, DrainUntil, EndpointWait, IdleAfter};
        self.values.iter().filter(|value| match value.origin {
            Origin::Annotation => false,
            // A wrong annotation stays as it is, for its owner to mend.
            _ if self.errors.iter().any(|error| error.key == value.setting.key()) => false,
            Origin::Preset => true,
            Origin::Default => {
                matches!(value.setting, Containers | Cpu | DrainUntil | IdleAfter | EndpointWait | DrainTimeout)
            }
        })
    }
}
