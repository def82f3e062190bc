//! A workload's jobs in flight, for a scaler. Wherever a pod may be working, it counts as one job and never as none.

use crate::objects::pod::{Phase, Pod};
use crate::protocol::wire::Load;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its containers have yet to start, and on a new node so has its agent.
    Starting,
    Running,
    Draining,
}

impl Stage {
    /// None once it has finished.
    pub fn of(pod: &Pod) -> Option<Self> {
        if pod.is_finished() {
            None
        } else if pod.is_deleted() {
            Some(Self::Draining)
        } else if pod.status.phase == Phase::Pending {
            Some(Self::Starting)
        } else {
            Some(Self::Running)
        }
    }
}

/// What a pod's agent says of it.
#[derive(Clone, Copy, Debug)]
pub enum Word<'a> {
    Load(&'a Load),
    Unknown,
    Silence,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct InFlight {
    /// The jobs of the pods that count as replicas.
    pub live: f64,
    /// The jobs of terminating pods, which need no replica.
    pub draining: f64,
    /// How many pods were asked about. A misspelt workload has none.
    pub pods: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uncountable;

impl InFlight {
    pub fn add(&mut self, stage: Stage, word: Word) -> Result<(), Uncountable> {
        let jobs = match (word, stage) {
            // A pod is busy between two jobs too, and with no count at all.
            (Word::Load(load), _) if load.busy => load.in_flight.unwrap_or(0.0).max(1.0),
            (Word::Load(_), _) => 0.0,
            // If each new pod counted as a job, every scale-up would cause another.
            (_, Stage::Starting) => 0.0,
            (Word::Silence, Stage::Running) => return Err(Uncountable),
            // A dead node's pods stay Terminating until it is deleted, and must not stop all scaling meanwhile.
            (Word::Silence, Stage::Draining) | (Word::Unknown, _) => 1.0,
        };
        if stage == Stage::Draining {
            self.draining += jobs;
        } else {
            self.live += jobs;
        }
        self.pods += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_may_be_working_never_counts_as_zero() {
        let load = |busy, in_flight| Load { uid: String::new(), busy, in_flight, cpu_demand_cores: None };
        let (three, between, uncounted, idle) =
            (load(true, Some(3.0)), load(true, Some(0.0)), load(true, None), load(false, None));
        for (stage, word, expected) in [
            (Stage::Running, Word::Load(&three), Ok((3.0, 0.0))),
            (Stage::Running, Word::Load(&between), Ok((1.0, 0.0))),
            (Stage::Running, Word::Load(&uncounted), Ok((1.0, 0.0))),
            (Stage::Running, Word::Load(&idle), Ok((0.0, 0.0))),
            (Stage::Running, Word::Unknown, Ok((1.0, 0.0))),
            (Stage::Running, Word::Silence, Err(Uncountable)),
            (Stage::Starting, Word::Load(&three), Ok((3.0, 0.0))),
            (Stage::Starting, Word::Unknown, Ok((0.0, 0.0))),
            (Stage::Starting, Word::Silence, Ok((0.0, 0.0))),
            (Stage::Draining, Word::Load(&three), Ok((0.0, 3.0))),
            (Stage::Draining, Word::Unknown, Ok((0.0, 1.0))),
            (Stage::Draining, Word::Silence, Ok((0.0, 1.0))),
        ] {
            let mut total = InFlight::default();
            assert_eq!(total.add(stage, word).map(|()| (total.live, total.draining)), expected, "{stage:?} {word:?}");
        }
    }
}
