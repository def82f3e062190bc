//! The agent's API. Hooks outlive upgrades, so these only grow, and unknown fields and variants are ignored.

pub use super::outcome::Outcome;
use super::step::{Progress, Step};
pub use super::tally::{Tally, TallyList};
use crate::objects::time::Moment;
use crate::policy::Mode;
use crate::status::detail::{Findings, Protection};
use crate::work::{Activity, Coverage, JobStarts, Reading, Readings, Sample, State};
use serde::{Deserialize, Deserializer, Serialize};
use std::time::Duration;

/// The longest that the agent holds a drain or report call before it answers.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A sidecar reports at each change, and at least this often.
pub const REPORT_EVERY: Duration = Duration::from_secs(5);

/// The calls that a pod makes about itself: a POST of JSON, from its own address.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// `DrainRequest` → `DrainReply`.
    Drain,
    /// `Release` → `Parting`, or 204 for a hook with no token.
    Release,
    /// `Report` → `ReportReply`.
    Report,
    /// `Observed` → `ReportReply`.
    Observe,
}

impl Call {
    pub fn path(self, namespace: &str, name: &str) -> String {
        let verb = match self {
            Self::Drain => "drain",
            Self::Release => "release",
            Self::Report => "report",
            Self::Observe => "observe",
        };
        format!("/v1/pods/{namespace}/{name}/{verb}")
    }
}

/// The answer comes as soon as there is a step to take, and after `HEARTBEAT` at the latest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainRequest {
    pub uid: String,
    pub container: String,
    /// The number on the hook's command line, by which the agent knows the caller. Hooks before 0.3 have none.
    pub token: Option<u64>,
    /// Since the first hook's start.
    pub elapsed_ms: u64,
    /// What the hook last heard.
    pub deletion: Deletion,
    /// A sidecar that dies in a drain stays down, so the hook counts for it. None if the pod does not set `holds`.
    pub holds: Option<u32>,
    pub stop_trouble: Option<StopTrouble>,
    /// How far into the drain the stop action worked.
    pub stopped_after_ms: Option<u64>,
    /// Hooks before 0.3 send none. They take their own steps, by the `activity` in the reply.
    pub progress: Option<Progress>,
    /// What the hook has read where the agent cannot tell, and how many milliseconds ago that read began.
    pub sample: Option<(Sample, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainReply {
    pub deletion: Deletion,
    /// From every source but holds, which the hook reads itself. `Quiet` if there is no other, and `Measuring` if no
    /// reading since the call is in yet.
    pub activity: Activity,
    pub seen_busy: bool,
    /// Since work was last seen. The answer comes at the first gap, so it is all that tells of jobs within the call.
    pub quiet_ms: Option<u64>,
    /// See `ProcessRule::awaits_stop`.
    pub awaits_stop: bool,
    /// The least that the chart, the namespace, a release and the node's end allow.
    pub max_drain_timeout_seconds: Option<u64>,
    /// Agents before 0.3 send none. The hook then decides for itself, as it does if it does not know the step.
    #[serde(deserialize_with = "known_step")]
    pub step: Option<Step>,
}

fn known_step<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Step>, D::Error> {
    Ok(Step::deserialize(serde_json::Value::deserialize(deserializer)?).ok())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Deletion {
    /// A live read showed none: a probe failed, or the pod's deadline passed.
    NotDeleted,
    /// The grace counts from the first delete, which is when the first hook started, so no two clocks are compared.
    /// The agent restates a later deletion's in the same way.
    Deleted { grace_seconds: u64 },
    /// The pod object is gone.
    Forced,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopTrouble {
    pub kind: StopTroubleKind,
    /// Goes into an Event, so it holds no secret, command line or reply.
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopTroubleKind {
    /// The worker neither catches nor blocks the signal, so none was sent.
    Unhandled,
    /// It is being retried.
    #[serde(other)]
    Failed,
}

/// One container's hook is about to exit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    pub uid: String,
    pub container: String,
    /// See `DrainRequest::token`.
    pub token: Option<u64>,
    pub elapsed_ms: u64,
    pub outcome: Outcome,
    /// What the hook was still waiting for, if it stopped waiting.
    pub held_by: Option<String>,
    pub stop_trouble: Option<StopTrouble>,
    /// How much of the app's own grace has passed already, as in its own preStop.
    pub grace_used_ms: u64,
    /// See `Report::holds_killed`.
    pub holds_killed: Option<u64>,
    /// An agent has heard it before, and reported it. A hook of 0.2 leaves a process behind that says it again.
    pub repeat: bool,
}

/// What a hook does once it has reported its release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Parting {
    /// It exits, and the kubelet sends its signal.
    #[default]
    Exit,
    /// A native sidecar's turn has not come. Until it has, the kubelet may yet lose the pod.
    Stay,
    /// After a fault of the container runtime the kubelet may never send its signal, so the hook does.
    Signal,
}

/// From the observer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Observed {
    pub uid: String,
    pub readings: Readings,
    /// The CPU of a command that it is running is not the app's work.
    pub command_runs: bool,
}

/// From the sidecar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub uid: String,
    pub holds: u32,
    /// When they were taken. Sidecars before 0.3 send none.
    pub starts: Option<JobStarts>,
    /// How many holds have ended because their process was killed, in the pod's whole life.
    pub holds_killed: u64,
    /// Only while the agent asks for it.
    pub gauge: Option<Reading>,
    /// Hold the answer until protection is published or cannot come, for `HEARTBEAT` at most.
    pub await_protection: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportReply {
    /// The API server holds a protection key for the pod.
    pub protected: bool,
    /// Not protected yet, but waiting will help.
    pub protection_pending: bool,
    /// The agent cannot reach the gauge.
    pub wants_gauge: bool,
    pub deleted: bool,
    /// The pod is deleted, and its worker's shutdown is under way. So the gate must be closed, even if no hook has run.
    pub closes_gate: bool,
    /// The app has yet to start, so the holds are an init container's.
    pub initializing: bool,
    /// The measured containers' IDs. It changes when one of them restarts, which voids a gate unless `deleted`.
    pub life: String,
    /// When the pod's own shutdown begins at the latest, if the pod is deleted or its node's end is known.
    pub deadline: Option<Moment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodList {
    pub pods: Vec<PodStatus>,
    /// Since when one pod or another has held the node without a break.
    #[serde(default)]
    pub held_since: Option<Moment>,
}

/// The live verdict on one pod. It carries no command line, environment or scraped text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub state: State,
    pub since: Moment,
    pub reason: String,
    pub mode: Mode,
    pub readings: Readings,
    /// Agents before 0.3 send none.
    #[serde(default)]
    pub coverage: Option<Coverage>,
    #[serde(flatten)]
    pub findings: Findings,
    /// The state in the pod's annotation, which lags while the pod flaps.
    pub published_state: Option<State>,
    pub cost: Option<i32>,
    pub protected: bool,
    pub protection: Option<Protection>,
    pub hooked: bool,
    pub drain: Option<DrainStatus>,
    /// Why it is still there after its own grace period.
    #[serde(default)]
    pub lingers: Option<String>,
    /// Wrong settings, keys left to other writers, and the like.
    #[serde(default)]
    pub problems: Vec<String>,
    /// Over the last ten seconds. Absent until measured.
    pub cpu_use_cores: Option<f64>,
    pub cpu_demand_cores: Option<f64>,
    /// Only for a pod that sets `burst-cpu` or is raised.
    pub burst: Option<BurstStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BurstStatus {
    pub loaded: bool,
    /// Set while the request is raised.
    pub raised: Option<crate::objects::burst_record::BurstRecord>,
    /// The node has no room for the raised request yet.
    pub deferred: bool,
    pub refused: Option<String>,
}

/// `GET /v1/load/{namespace}`: what an HPA can scale on. A pod that is `unknown` is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadList {
    pub pods: Vec<Load>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub uid: String,
    pub busy: bool,
    pub in_flight: Option<f64>,
    pub cpu_demand_cores: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainStatus {
    pub since: Moment,
    /// The containers whose hooks have exited, and that have only their own grace left.
    pub released: Vec<String>,
    /// When the drain stops waiting for the work.
    #[serde(default)]
    pub deadline: Option<Moment>,
    #[serde(default)]
    pub waits_for: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_agents_reply_is_read_as_not_knowing() {
        let reply: DrainReply =
            serde_json::from_str(r#"{"deletion":{"kind":"new"},"activity":{"kind":"new","x":1},"more":1}"#).unwrap();
        assert_eq!((reply.deletion, reply.activity), (Deletion::Unknown, Activity::Measuring));
    }

    #[test]
    fn the_first_hooks_calls_are_read_whole() {
        let request: DrainRequest = serde_json::from_str(
            r#"{"uid":"u","container":"app","elapsedMs":5,"deletion":{"kind":"deleted","graceSeconds":9},"holds":2,
                "stopTrouble":{"kind":"unhandled","reason":"r"}}"#,
        )
        .unwrap();
        let trouble = StopTrouble { kind: StopTroubleKind::Unhandled, reason: "r".into() };
        assert_eq!(
            (request.elapsed_ms, request.deletion, request.holds, request.stop_trouble),
            (5, Deletion::Deleted { grace_seconds: 9 }, Some(2), Some(trouble))
        );
        let release: Release = serde_json::from_str(r#"{"uid":"u","outcome":"timedOut","heldBy":"a hold"}"#).unwrap();
        assert_eq!((release.outcome, release.held_by.as_deref()), (Outcome::TimedOut, Some("a hold")));
    }
}
