//! What the sources show at one moment.

use crate::policy::Policy;
use crate::quantity::Millicores;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Holds,
    Gauge,
    Process,
    Connections,
    Cpu,
    /// A batch Job's pod that has not exited.
    Job,
    /// One that a later release added.
    #[serde(other)]
    Other,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Gauge => "gauge",
            Self::Process => "process",
            Self::Connections => "connections",
            Self::Cpu => "cpu",
            Self::Job => "job",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// No answer yet.
    Pending,
    /// Units of work; cores for CPU.
    Count(f64),
    Failed(String),
}

impl<E: fmt::Display> From<Result<f64, E>> for Reading {
    fn from(result: Result<f64, E>) -> Self {
        result.map_or_else(|error| Self::Failed(error.to_string()), Self::Count)
    }
}

/// None where the source is not in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<Reading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gauge: Option<Reading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<Reading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Reading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Reading>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Activity {
    Working {
        source: Source,
        amount: f64,
    },
    Quiet,
    /// No measured container is running.
    Stopped,
    Unknown {
        reason: String,
    },
    /// A source has not answered yet.
    #[default]
    #[serde(other)]
    Measuring,
}

impl Readings {
    /// Each source that the policy uses, with no answer yet.
    pub fn pending(policy: &Policy) -> Self {
        let pending = |used: bool| used.then_some(Reading::Pending);
        Self {
            holds: pending(policy.holds),
            gauge: pending(policy.gauge.is_some()),
            process: pending(policy.process.is_some()),
            connections: pending(!policy.connections.is_empty()),
            cpu: pending(policy.cpu.is_some()),
        }
    }

    /// A source that is not in use takes no reading.
    pub fn set(&mut self, source: Source, reading: Reading) {
        let slot = match source {
            Source::Holds => &mut self.holds,
            Source::Gauge => &mut self.gauge,
            Source::Process => &mut self.process,
            Source::Connections => &mut self.connections,
            Source::Cpu => &mut self.cpu,
            Source::Job | Source::Other => return,
        };
        if let Some(slot) = slot {
            *slot = reading;
        }
    }

    /// Counts come before CPU, since they say more.
    pub fn iter(&self) -> impl Iterator<Item = (Source, &Reading)> {
        [
            (Source::Holds, &self.holds),
            (Source::Gauge, &self.gauge),
            (Source::Process, &self.process),
            (Source::Connections, &self.connections),
            (Source::Cpu, &self.cpu),
        ]
        .into_iter()
        .filter_map(|(source, reading)| Some((source, reading.as_ref()?)))
    }

    /// The largest work count. Sources may count the same job, so they are not added.
    pub fn in_flight(&self) -> Option<f64> {
        let counts = self.iter().filter_map(|(source, reading)| match reading {
            Reading::Count(count) if source != Source::Cpu && *count >= 0.0 => Some(*count),
            _ => None,
        });
        counts.reduce(f64::max)
    }

    /// Of a pod that is running. Any work wins; then any failure; then any source that has yet to answer.
    pub fn activity(&self, policy: &Policy) -> Activity {
        if let Some(error) = policy.errors.first() {
            return Activity::Unknown { reason: error.to_string() };
        }
        if policy.busy_until_exit {
            return Activity::Working { source: Source::Job, amount: 1.0 };
        }
        if policy.cpu.is_none() && !policy.counts_work() {
            let reason = "nothing is measured: turn cpu on, or set gauge, process, connections or holds".into();
            return Activity::Unknown { reason };
        }
        let mut activity = Activity::Quiet;
        for (source, reading) in self.iter() {
            let floor = if source == Source::Cpu { policy.cpu.map_or(f64::MAX, Millicores::cores) } else { 0.0 };
            let unknown = |why: &str| Activity::Unknown { reason: format!("{}: {why}", source.name()) };
            activity = match (reading, activity) {
                (Reading::Count(amount), _) if *amount > floor => return Activity::Working { source, amount: *amount },
                (_, first @ Activity::Unknown { .. }) => first,
                (Reading::Count(amount), so_far) if *amount >= 0.0 => so_far,
                (Reading::Count(_), _) => unknown("the count is below zero: check what is subtracted"),
                (Reading::Failed(why), _) => unknown(why),
                (Reading::Pending, _) => Activity::Measuring,
            };
        }
        activity
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Working { source: Source::Cpu, amount } => write!(f, "cpu: {}", Millicores::from_cores(*amount)),
            Self::Working { source: Source::Job, .. } => f.write_str("a batch Job's pod is busy until it exits"),
            Self::Working { source, amount } if *amount < 1e12 => write!(f, "{}: {amount}", source.name()),
            Self::Working { source, amount } => write!(f, "{}: {amount:e}", source.name()),
            Self::Quiet => f.write_str("no work"),
            Self::Stopped => f.write_str("no container is running"),
            Self::Unknown { reason } => f.write_str(reason),
            Self::Measuring => f.write_str("waiting for a first reading"),
        }
    }
}
