//! A managed pod's readings, verdict and published state.

use super::Containers;
use crate::demand::Demand;
use crate::notices;
use crate::pollers::Pollers;
use crate::state::Context;
use idlefirst_core::detail::Detail;
use idlefirst_core::drain::hearing::Sight;
use idlefirst_core::node::Node;
use idlefirst_core::pod::{Pod, Strings};
use idlefirst_core::policy::Policy;
use idlefirst_core::publish::{self, Publisher, Situation};
use idlefirst_core::time::Moment;
use idlefirst_core::verdict::{Activity, CpuWindow, Judge, Reading, Readings, Source, State};
use idlefirst_core::wire::{REPORT_STALE, Report};
use std::collections::BTreeMap;
use std::time::Duration;

/// How late an idle pod may take up a new node rank. A change to the pod or the Node shows at once.
const REST: Duration = Duration::from_millis(1500);

/// One answer of a source that is read by its own task.
pub struct Polled {
    pub reading: Reading,
    /// The gauge's port could not be reached from the node.
    pub unreachable: bool,
    /// See `ProcessRule::awaits_stop`.
    pub awaits_stop: bool,
}

impl From<Reading> for Polled {
    fn from(reading: Reading) -> Self {
        Self { reading, unreachable: false, awaits_stop: false }
    }
}

pub struct Managed {
    pub policy: Policy,
    pub readings: Readings,
    pub judge: Judge,
    pub publisher: Publisher,
    pub pollers: Pollers,
    pub gauge_unreachable: bool,
    pub awaits_stop: bool,
    pub demand: Demand,
    cpu: CpuWindow,
    sampled_at: Moment,
    /// When what to publish was last weighed.
    weighed_at: Moment,
    holds_at: Option<Moment>,
    relayed_gauge_at: Option<Moment>,
    policy_is_new: bool,
}

impl Managed {
    pub fn new(policy: Policy, pod: &Pod, now: Moment) -> Self {
        let detail = publish::published(pod);
        Self {
            readings: Readings::pending(&policy),
            judge: detail.as_ref().map_or_else(|| Judge::new(now), |detail| Judge::resume(detail, now)),
            publisher: Publisher::new(detail, now),
            pollers: Pollers::default(),
            gauge_unreachable: false,
            awaits_stop: false,
            demand: Demand::default(),
            cpu: CpuWindow::default(),
            sampled_at: now,
            weighed_at: now,
            holds_at: None,
            relayed_gauge_at: None,
            policy_is_new: false,
            policy,
        }
    }

    pub fn set_policy(&mut self, policy: Policy) {
        let holds = self.readings.holds.take().filter(|_| policy.holds);
        self.readings = Readings::pending(&policy);
        self.readings.holds = holds.or(self.readings.holds.take());
        if policy.cpu.is_none() || policy.containers != self.policy.containers {
            self.cpu = CpuWindow::default();
        }
        (self.policy, self.policy_is_new, self.gauge_unreachable, self.awaits_stop) = (policy, true, false, false);
    }

    /// Points the pollers at the pod as it now is.
    pub fn aim(&mut self, pod: &Pod, containers: &Containers, changed: bool, context: &Context) {
        if changed || self.pollers.address != pod.addresses().next() {
            self.pollers = Pollers::start(&self.policy, pod, containers, context);
        }
    }

    /// Reads what is cheap enough to read at every tick.
    pub fn sample(&mut self, containers: &mut Containers, context: &Context) {
        let now = context.now;
        self.sampled_at = now;
        if let Some(threshold) = self.policy.cpu {
            let reading = match self.demand.take_cpu(containers, &self.policy.containers, now) {
                Ok(used) if containers.any_runs(&self.policy.containers) => {
                    self.cpu.record(now, used, self.policy.cpu_window(), threshold)
                }
                other => {
                    self.cpu = CpuWindow::default();
                    other.map_or_else(|error| Reading::Failed(error.to_string()), |_| Reading::Pending)
                }
            };
            self.record(Source::Cpu, reading, context);
        }
        if self.holds_at.take_if(|at| now.since(*at) > REPORT_STALE).is_some() {
            self.record(Source::Holds, Reading::Failed("the sidecar has stopped reporting".into()), context);
        }
    }

    fn record(&mut self, source: Source, reading: Reading, context: &Context) {
        if let Reading::Failed(_) = reading {
            context.agent.metrics.note_source_error(source);
        }
        self.readings.set(source, reading);
    }

    /// `started` is when the read began.
    pub fn note_polled(&mut self, source: Source, polled: Polled, started: Moment, context: &Context) {
        self.pollers.note_read(source, started);
        match source {
            Source::Gauge => self.gauge_unreachable = polled.unreachable,
            Source::Process => self.awaits_stop = polled.awaits_stop,
            _ => {}
        }
        if !(polled.unreachable && self.relayed_gauge_at.is_some_and(|at| context.now.since(at) <= REPORT_STALE)) {
            self.record(source, polled.reading, context);
        }
    }

    pub fn note_holds(&mut self, count: u32, context: &Context) {
        self.holds_at = Some(context.now);
        self.record(Source::Holds, Reading::Count(count.into()), context);
    }

    pub fn note_report(&mut self, report: &Report, context: &Context) {
        self.note_holds(report.holds, context);
        if let Some(reading) = report.gauge.as_ref().filter(|_| self.gauge_unreachable) {
            self.relayed_gauge_at = Some(context.now);
            let reading = match reading {
                // The pod wrote this text, and the API is open to all.
                Reading::Failed(_) => Reading::Failed("neither the node nor the sidecar can read it".into()),
                other => other.clone(),
            };
            self.record(Source::Gauge, reading, context);
        }
    }

    pub fn judge(&mut self, pod: &Pod, containers: &Containers, now: Moment) {
        let runs = match self.policy.busy_until_exit {
            true => containers.any_runs_at_all(),
            false => containers.any_runs(&self.policy.containers),
        };
        let activity =
            if runs && !pod.is_finished() { self.readings.activity(&self.policy) } else { Activity::Stopped };
        let before = self.judge.verdict().state;
        self.judge.observe(activity, &self.policy, now);
        let state = self.judge.verdict().state;
        if state != before {
            let (namespace, pod) = (&pod.metadata.namespace, &pod.metadata.name);
            tracing::debug!(namespace, pod, state = state.name(), reason = self.judge.reason(), "judged");
        }
    }

    /// Whether it is idle, is published as idle, and has had that checked lately.
    pub fn rests(&mut self, pod: &Pod, containers: &Containers, now: Moment) -> bool {
        let published_idle = self.publisher.detail().is_some_and(|detail| detail.state == State::Idle);
        // A poll can fail, and how long that has lasted counts from the last weighing.
        published_idle && self.pollers.is_empty() && now.since(self.weighed_at) < REST && {
            self.judge(pod, containers, now);
            self.judge.verdict().state == State::Idle
        }
    }

    /// For a hook that asked at `since`. It reads the holds itself.
    pub fn sight(&self, since: Moment) -> Sight {
        let mut readings = Readings { holds: None, ..self.readings.clone() };
        if self.gauge_unreachable {
            readings.set(Source::Gauge, Reading::Failed("it cannot be reached from the node".into()));
        }
        let activity = readings.activity(&self.policy);
        let cpu_is_fresh = self.policy.cpu.is_none() || self.sampled_at > since;
        if self.policy.cpu.is_none() && self.pollers.is_empty() {
            Sight::Settled(activity)
        } else if cpu_is_fresh && self.pollers.have_read_since(since) {
            Sight::Fresh(activity)
        } else {
            Sight::Stale(activity)
        }
    }

    /// The annotations, if they have changed, and whether that is more than an answer to another writer.
    pub fn publish(
        &mut self,
        pod: &Pod,
        released: &BTreeMap<String, Moment>,
        context: &Context,
    ) -> Option<(Strings, bool)> {
        let situation = Situation {
            pod,
            policy: &self.policy,
            judge: &self.judge,
            in_flight: self.readings.in_flight(),
            rank: context.rank,
            disrupted: context.node.is_some_and(Node::is_disrupted),
            released,
            rules: context.agent.config.rules(),
        };
        self.weighed_at = context.now;
        let change = self.publisher.advance(&situation, context.now);
        let detail = self.publisher.detail()?;
        let mut news = std::mem::take(&mut self.policy_is_new);
        match change {
            Some(change) => {
                notices::report_change(context, pod, &self.policy, change.before.as_ref(), detail);
                news |= change.before.is_none_or(|before| Detail { left: detail.left.clone(), ..before } != *detail);
            }
            None if news => {}
            None => return None,
        }
        Some((publish::annotations(detail, &self.policy, situation.rules), news))
    }
}
