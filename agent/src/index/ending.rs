//! How far a pod has come in being stopped.

use idlefirst_core::drain::containers::{Containers, Obstacle};
use idlefirst_core::drain::deadline::Grant;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::status::publish;
use idlefirst_core::work::State;
use std::time::Duration;

#[derive(Default)]
pub struct Ending {
    pub containers: Containers,
    /// Since when the kubelet has been ending the whole pod.
    pub since: Option<Moment>,
    pub grant: Option<Grant>,
    /// None until a hook calls, or a worker is found finishing its jobs.
    pub drain: Option<Box<DrainReport>>,
    /// When the last survey was asked for, and when the last one that has answered was.
    pub surveys: (Moment, Moment),
    /// Why it is still there after its own grace. Each kind gets one Event.
    pub obstacle: Option<Obstacle>,
    /// Its result has been given, by this agent or an earlier one.
    pub is_judged: bool,
}

/// What has been heard and reported of one drain.
#[derive(Default)]
pub struct DrainReport {
    pub since: Moment,
    /// A live read showed no deletion. The watch will show any later one.
    pub is_undeleted: bool,
    pub live_read_at: Moment,
    /// The reasons of the Events that it has had. Each comes once.
    pub reported: Vec<&'static str>,
    /// How long it took, once it has ended.
    pub took: Option<Duration>,
}

impl Ending {
    pub fn resume(pod: &Pod, now: Moment) -> Self {
        let detail = publish::published(pod);
        // An agent that sees a pod finish publishes it as idle.
        let is_judged = pod.is_finished() && detail.as_ref().is_none_or(|detail| detail.state == State::Idle);
        Self {
            containers: Containers::resume(detail.map(|detail| detail.released).unwrap_or_default()),
            // The API server has dropped the milliseconds, and the app must not lose them.
            since: (pod.first_deletion().or(pod.active_deadline().filter(|at| *at <= now)))
                .map(|at| (at + Duration::from_secs(1)).min(now)),
            surveys: (now, now),
            is_judged,
            ..Self::default()
        }
    }
}
