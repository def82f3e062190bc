//! What a hook tells the state machine of a drain, and what it is told to do next.

use super::outcome::Outcome;
use crate::work::Activity;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What a hook has done so far, and what can be seen only from inside its container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Both are about the first measured container, whichever hook is calling.
    pub plan: Plan,
    pub intake: Intake,
    pub pre_stop_done: bool,
    pub gate_closed: bool,
    /// None if the holds cannot be read.
    pub holds: Option<u32>,
    /// Processes beside the worker are using CPU.
    pub others_are_busy: bool,
    pub seen_busy: bool,
    /// An earlier hook of this container has exited, so the app may have had its TERM and closed its gauge.
    pub ran_before: bool,
    /// Another measured container, whose hook is still waiting for work.
    pub awaited: Option<String>,
}

/// How to end the worker without cutting its jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    pub approach: Approach,
    /// The worker is known to finish its jobs on the signal that it gets, and not to cancel them.
    pub finishes_jobs: bool,
    /// If the container exits with 0 within so many seconds of the signal, its jobs have finished.
    pub finishes_within: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Approach {
    /// The pod's own shutdown lets the jobs finish, so it begins at once.
    AtOnce,
    /// The hook stops the intake. The worker finishes its jobs and stays.
    StopIntake,
    /// The hook stops the intake. The worker finishes its jobs and exits.
    StopWorker,
    /// The worker catches the signal and may finish its jobs on it. If jobs always overlap, the least work will do.
    LeastWork,
    /// The pod's own shutdown would cut a job, or never reach the worker. It waits for a moment with no job.
    #[default]
    #[serde(other)]
    NoWork,
}

impl Approach {
    /// Whether its first step tells the worker to leave.
    pub fn ends_the_worker(self) -> bool {
        matches!(self, Self::AtOnce | Self::StopWorker)
    }

    pub fn stops_intake(self) -> bool {
        !matches!(self, Self::LeastWork | Self::NoWork)
    }
}

/// How far the stop action has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Intake {
    #[default]
    Open,
    /// The first try is under way.
    Stopping,
    /// The app has yet to pass its startup probe, and might forget a stop.
    Starting,
    /// It has not worked so far, and is being retried.
    Failed,
    Stopped,
    /// Every worker that was signalled has exited.
    Exited,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Step {
    Wait(Wait),
    /// Run the app's own preStop now, ahead of the wait for the work.
    PreStop,
    /// Refuse new holds.
    CloseGate,
    /// Run the stop action.
    Stop,
    /// Begin the pod's own shutdown: run its preStop if that has not run, and exit, so that the kubelet sends its signal.
    Begin {
        outcome: Outcome,
        /// What was still there, if a deadline ended the wait.
        held_by: Option<String>,
    },
    /// The container has had its own grace, and has no work. Only the agent takes this step.
    Kill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wait {
    Deletion,
    Endpoints,
    Stop,
    Work(Activity),
    Quiet,
    StoppedTitle,
    WorkerExit,
    Container(String),
    OwnGrace,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deletion => f.write_str("it is not yet known whether the pod was deleted"),
            Self::Endpoints => f.write_str("endpoint-wait has not passed"),
            Self::Stop => f.write_str("the stop action has not finished"),
            Self::Work(activity) => activity.fmt(f),
            Self::Quiet => f.write_str("quiet, but not yet for idle-after"),
            Self::StoppedTitle => f.write_str("the worker's title does not show the stop yet"),
            Self::WorkerExit => f.write_str("the stopped worker has not exited"),
            Self::Container(name) => write!(f, "container {name}"),
            Self::OwnGrace => f.write_str("the app's own grace period has not passed"),
        }
    }
}
