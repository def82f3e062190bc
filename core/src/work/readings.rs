//! What the sources show at one moment.

use crate::objects::quantity::Millicores;
use crate::policy::{DrainUntil, Policy, Source};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// No answer yet.
    Pending,
    /// Units of work; cores for CPU.
    Count(f64),
    Failed(String),
}

impl Reading {
    pub fn failed(why: impl fmt::Display) -> Self {
        Self::Failed(why.to_string())
    }
}

impl<E: fmt::Display> From<Result<f64, E>> for Reading {
    fn from(result: Result<f64, E>) -> Self {
        result.map_or_else(Self::failed, Self::Count)
    }
}

/// The latest reading of each source that is in use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings(Vec<(Source, Reading)>);

impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Readings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::deserialize(deserializer)?.into_iter().collect())
    }
}

impl FromIterator<(Source, Reading)> for Readings {
    fn from_iter<I: IntoIterator<Item = (Source, Reading)>>(readings: I) -> Self {
        Self(readings.into_iter().collect())
    }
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

impl Activity {
    /// Of a pod whose `busy-until` has not passed.
    pub const HELD: Self = Self::Working { source: Source::BusyUntil, amount: 1.0 };
    pub const STOPPED_TEXT: &str = "no container is running";
}

impl Readings {
    /// Each source that the policy uses, with no answer yet.
    pub fn pending(policy: &Policy) -> Self {
        policy.sources().map(|source| (source, Reading::Pending)).collect()
    }

    /// A source that is not in use takes no reading.
    pub fn set(&mut self, source: Source, reading: Reading) {
        if let Some((_, slot)) = self.0.iter_mut().find(|(own, _)| *own == source) {
            *slot = reading;
        }
    }

    pub fn get(&self, source: Source) -> Option<&Reading> {
        self.iter().find_map(|(own, reading)| (own == source).then_some(reading))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Source, &Reading)> {
        self.0.iter().map(|(source, reading)| (*source, reading))
    }

    /// For a hook, which counts the holds itself.
    pub fn without_holds(&self) -> Self {
        self.0.iter().filter(|(source, _)| *source != Source::Holds).cloned().collect()
    }

    /// For a pod in which a measured container is down. A source that fails is that worker's, and it has no work.
    pub fn without_failures(mut self) -> Self {
        self.0.retain(|(source, reading)| {
            matches!(source, Source::Cpu | Source::Holds) || !matches!(reading, Reading::Failed(_))
        });
        self
    }

    /// For a recognised pod, which is judged by CPU where nothing counts.
    pub fn only_answers(mut self) -> Self {
        self.0.retain(|(source, reading)| *source == Source::Cpu || matches!(reading, Reading::Count(_)));
        self
    }

    /// Why none of the preset's counts works, if so.
    pub fn uncounted(&self, policy: &Policy) -> Option<String> {
        let counts = || self.iter().filter(|(source, _)| !matches!(source, Source::Cpu | Source::Calls));
        let failure = |(source, reading): (Source, &Reading)| match reading {
            Reading::Failed(why) => Some(format!("{}: {why}", source.name())),
            Reading::Pending | Reading::Count(_) => None,
        };
        // The pool comes last, and its reason says the most.
        counts().map(failure).collect::<Option<Vec<_>>>()?.pop().filter(|_| !policy.alternatives.is_empty())
    }

    /// The same, for a drain. It ends a wait for a worker's exit only on the word of a count.
    pub fn activity_in_drain(self, policy: &Policy) -> Activity {
        let by_cpu = policy.recognised().is_some() && policy.drain_until == DrainUntil::Idle;
        if by_cpu { self.without_failures() } else { self }.activity(policy)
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
        if policy.busy_until_exit {
            return Activity::Working { source: Source::Job, amount: 1.0 };
        }
        if policy.sources().next().is_none() {
            let reason = "nothing is measured: turn cpu on, or set a count of work".into();
            return Activity::Unknown { reason };
        }
        let counts = |source: &Source| !matches!(source, Source::Cpu | Source::Calls);
        let any_counts = policy.holds
            || self.iter().any(|(source, reading)| counts(&source) && !matches!(reading, Reading::Failed(_)));
        let mut activity = Activity::Quiet;
        for (source, reading) in self.iter() {
            let floor = if source == Source::Cpu { policy.cpu.map_or(f64::MAX, Millicores::cores) } else { 0.0 };
            let unknown = |why: &str| Activity::Unknown { reason: format!("{}: {why}", source.name()) };
            activity = match (reading, activity) {
                (Reading::Count(amount), _) if *amount > floor => return Activity::Working { source, amount: *amount },
                (_, first @ Activity::Unknown { .. }) => first,
                (Reading::Count(amount), so_far) if *amount >= 0.0 => so_far,
                (Reading::Count(_), _) => unknown("the count is below zero: check what is subtracted"),
                (Reading::Failed(_), so_far) if any_counts && policy.alternatives.contains(&source) => so_far,
                (Reading::Failed(why), _) => {
                    self.uncounted(policy).map_or_else(|| unknown(why), |reason| Activity::Unknown { reason })
                }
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
            Self::Working { source: Source::Job, .. } => {
                f.write_str("a pod that runs to completion is busy until it exits")
            }
            Self::Working { source: Source::BusyUntil, .. } => f.write_str("held by busy-until"),
            Self::Working { source, amount } if *amount < 1e12 => write!(f, "{}: {amount}", source.name()),
            Self::Working { source, amount } => write!(f, "{}: {amount:e}", source.name()),
            Self::Quiet => f.write_str("no work"),
            Self::Stopped => f.write_str(Self::STOPPED_TEXT),
            Self::Unknown { reason } => f.write_str(reason),
            Self::Measuring => f.write_str("waiting for a first reading"),
        }
    }
}
