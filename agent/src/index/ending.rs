//! How far a pod has come in being stopped.

use idlefirst_core::drain::grace::{Grace, Obstacle};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::status::publish;
use idlefirst_core::work::State;
use std::time::Duration;

#[derive(Default)]
pub struct Ending {
    pub grace: Grace,
    /// Since when the kubelet has been ending the whole pod.
    pub since: Option<Moment>,
    pub surveyed_at: Moment,
    pub awaits_survey: bool,
    pub runtime_asked_at: Moment,
    /// Why it is still there after its own grace. Each kind gets one Event.
    pub obstacle: Option<Obstacle>,
    /// Its result has been given, by this agent or an earlier one.
    pub is_judged: bool,
}

impl Ending {
    pub fn resume(pod: &Pod, now: Moment) -> Self {
        let detail = publish::published(pod);
        // An agent that sees a pod finish publishes it as idle.
        let is_judged = pod.is_finished() && detail.as_ref().is_none_or(|detail| detail.state == State::Idle);
        Self {
            grace: Grace::resume(detail.map(|detail| detail.released).unwrap_or_default(), now),
            since: pod.first_deletion().map(|at| (at + Duration::from_secs(1)).min(now)),
            surveyed_at: now,
            is_judged,
            ..Self::default()
        }
    }
}
