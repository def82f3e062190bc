//! What the sources show at one moment.

use crate::objects::quantity::Millicores;
use crate::objects::time::Moment;
use crate::policy::{Policy, Source};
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

/// What a drain goes by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sample {
    pub activity: Activity,
    /// The jobs in flight, by the counts alone. None if no count gives an answer.
    pub count: Option<f64>,
    /// See `ProcessRule::awaits_stop`.
    pub awaits_stop: bool,
    /// How many jobs the logs have shown to begin, and to end. Unlike the count, these miss no job that replaces another.
    pub totals: Option<(u64, u64)>,
    /// See `Source::Unfinished`.
    pub is_unfinished: bool,
    /// How many jobs an unknown worker has been seen to fetch since its drain began.
    pub fetches: u64,
    /// When the oldest of its reads began. A job may have started since.
    #[serde(skip)]
    pub taken_at: Moment,
}

/// How well a pod's work can be seen, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coverage {
    CpuOnly,
    Hinted,
    Counted,
}

impl Coverage {
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuOnly => "cpu-only",
            Self::Hinted => "hinted",
            Self::Counted => "counted",
        }
    }
}

impl Activity {
    /// Of a pod whose `busy-until` has not passed.
    pub const HELD: Self = Self::Working { source: Source::BusyUntil, amount: 1.0 };
    pub const STOPPED_TEXT: &str = "no container is running";

    pub fn log_is_lost() -> Self {
        Self::Unknown { reason: "logs: a job was in flight, and the log gives no count now".into() }
    }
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

    pub fn without(&self, unwanted: Source) -> Self {
        self.0.iter().filter(|(source, _)| *source != unwanted).cloned().collect()
    }

    /// A source that has gone with its container says nothing of the containers that still run. A gauge that was reached
    /// and did not answer in time has not gone.
    pub fn without_those_of_a_dead_worker(mut self, gauge_is_unreachable: bool) -> Self {
        let has_gone = |source| match source {
            Source::Cpu | Source::Holds => false,
            Source::Gauge => gauge_is_unreachable,
            _ => true,
        };
        self.0.retain(|(source, reading)| !(matches!(reading, Reading::Failed(_)) && has_gone(*source)));
        self
    }

    /// For a recognised pod, which is judged by its other sources where the preset's give no count.
    pub fn only_answers(mut self, policy: &Policy) -> Self {
        self.0
            .retain(|(source, reading)| !policy.alternatives.contains(source) || matches!(reading, Reading::Count(_)));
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
        if policy.alternatives.is_empty() { None } else { counts().map(failure).collect::<Option<Vec<_>>>()?.pop() }
    }

    /// For a drain, which waits for every first answer. A recognised pod is judged by CPU where its counts fail.
    pub fn sample(mut self, policy: &Policy, awaits_stop: bool, taken_at: Moment) -> Sample {
        let count = self.count(policy);
        if policy.recognised().is_some() {
            self.0.retain(|(source, own)| !(policy.alternatives.contains(source) && matches!(own, Reading::Failed(_))));
        }
        Sample { activity: self.activity(policy), count, awaits_stop, taken_at, ..Sample::default() }
    }

    /// The jobs in flight, by the counts alone. A zero takes the word of every count that the pod relies on.
    pub fn count(&self, policy: &Policy) -> Option<f64> {
        let is_count = |source: Source| source != Source::Cpu && !policy.is_hint(source);
        let counts: Self = self.0.iter().filter(|(source, _)| is_count(*source)).cloned().collect();
        match counts.activity(policy) {
            Activity::Working { .. } | Activity::Quiet => counts.in_flight().or(policy.holds.then_some(0.0)),
            _ => None,
        }
    }

    /// A preset's count that fails covers nothing. One that the owner set makes the pod `unknown` instead.
    pub fn coverage(&self, policy: &Policy) -> Coverage {
        let of_source = |(source, reading): (Source, &Reading)| match reading {
            Reading::Failed(_) if policy.alternatives.contains(&source) => Coverage::CpuOnly,
            _ if !policy.is_hint(source) => Coverage::Counted,
            _ if source == Source::Cpu => Coverage::CpuOnly,
            _ => Coverage::Hinted,
        };
        let of_task = policy.busy_until_exit.then_some(Coverage::Counted);
        self.iter().map(of_source).chain(of_task).max().unwrap_or(Coverage::CpuOnly)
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
