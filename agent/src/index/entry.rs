//! One pod of the node, managed or not.

use super::burst::{self, Burst, Done};
use super::containers::Containers;
use super::ending::Ending;
use super::inherit::Inheritance;
use super::managed::Managed;
use super::recognition::Look;
use super::tallies::Counting;
use super::{Context, Effect, TICK, notices};
use idlefirst_core::burst::{Failure, Step};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{Policy, Source};
use idlefirst_core::protocol::wire::{Observed, Report};
use idlefirst_core::status::pacing::WriteQueue;
use idlefirst_core::status::publish;
use idlefirst_core::work::{Measurement, State};
use idlefirst_sources::cgroup::{Cgroup, CgroupError};
use std::time::Duration;
use tokio::sync::watch;

pub struct Entry {
    pub pod: Pod,
    /// The object is gone. After a forced deletion its containers run on, and their hooks still need answers.
    pub(super) gone: bool,
    pub(super) containers: Containers,
    pub(super) managed: Option<Box<Managed>>,
    pub(super) burst: Option<Box<Burst>>,
    pub(super) writes: WriteQueue,
    pub(super) ending: Ending,
    pub(super) counting: Counting,
    inheritance: Inheritance,
    /// When an answer of the API server last overtook the watch.
    overtaken_at: Option<Moment>,
    /// Only its CPU use can change between one second and the next. While that stays low, it is spared the ticks in between.
    pub(super) is_dormant: bool,
    /// The CPU time that ends its dormancy, if CPU is a source.
    pub(super) waking_cpu: Option<Duration>,
    /// Wakes the calls that wait on this pod.
    pub changed: watch::Sender<()>,
}

/// How long the watch may be behind an answer. Any longer, and a lower version means that etcd was restored.
const WATCH_LAG: Duration = Duration::from_secs(10);

fn is_older(pod: &Pod, than: &Pod) -> bool {
    let version = |pod: &Pod| pod.metadata.resource_version.parse::<u64>().ok();
    version(pod).zip(version(than)).is_some_and(|(version, than)| version <= than)
}

impl Entry {
    pub(super) fn new(mut pod: Pod, context: &mut Context) -> Self {
        let mut inheritance = Inheritance::default();
        inheritance.apply(&mut pod, context);
        let mut entry = Self {
            containers: Containers::default(),
            ending: Ending::resume(&pod, context.now),
            pod,
            gone: false,
            managed: None,
            burst: None,
            writes: WriteQueue::default(),
            counting: Counting::default(),
            inheritance,
            overtaken_at: None,
            is_dormant: false,
            waking_cpu: None,
            changed: watch::Sender::new(()),
        };
        entry.reconcile(true, context);
        entry.ask_for_killings(context);
        entry
    }

    /// From the watch, which has the last word.
    pub(super) fn note_watched(&mut self, pod: Pod, context: &mut Context) {
        let is_behind =
            self.overtaken_at.is_some_and(|at| context.now.since(at) < WATCH_LAG) && is_older(&pod, &self.pod);
        if pod.metadata.resource_version == self.pod.metadata.resource_version {
            self.overtaken_at = None;
        } else if !is_behind {
            self.overtaken_at = None;
            self.replace(pod, context);
        }
    }

    /// From the answer to a write or a read.
    pub(super) fn update(&mut self, pod: Pod, context: &mut Context) {
        if !is_older(&pod, &self.pod) {
            self.overtaken_at = Some(context.now);
            self.replace(pod, context);
        }
    }

    pub(super) fn note_namespace_changed(&mut self, context: &mut Context) {
        let mut own = self.pod.clone();
        self.inheritance.undo(&mut own);
        self.replace(own, context);
    }

    fn replace(&mut self, mut pod: Pod, context: &mut Context) {
        if self.gone {
            return;
        }
        self.inheritance.apply(&mut pod, context);
        let old = std::mem::replace(&mut self.pod, pod);
        if self.pod.is_deleted() && !old.is_deleted() {
            self.note_deletion(context);
        }
        self.reconcile(!Policy::is_same_for(&old, &self.pod), context);
    }

    pub(super) fn note_gone(&mut self, context: &mut Context) {
        if !std::mem::replace(&mut self.gone, true) && !self.pod.is_deleted() {
            self.note_deletion(context);
        }
        self.follow_ending(context.now);
        self.writes = WriteQueue::default();
        self.changed.send_replace(());
    }

    fn note_deletion(&self, context: &mut Context) {
        if let Some(managed) = self.managed.as_ref().filter(|managed| managed.state() == State::Busy) {
            context.counters.note_busy_deletion(self.pod.hook().is_none() && managed.has_job());
            context.tallies.of(&self.pod).deleted_while_busy += 1;
            if self.pod.hook().is_none() {
                context.record(&self.pod, [notices::deleted_while_busy(&managed.tracker.reason())]);
            }
        }
    }

    fn reconcile(&mut self, policy_changed: bool, context: &mut Context) {
        if policy_changed {
            let program = self.managed.as_ref().and_then(|managed| managed.recognition.program);
            match (Policy::of_running(&self.pod, program), &mut self.managed) {
                (Some(policy), Some(managed)) => managed.set_policy(policy),
                (Some(policy), None) => self.managed = Some(Box::new(Managed::new(policy, &self.pod, context.now))),
                (None, _) => self.managed = None,
            }
            // Its series start at zero, or `increase` would miss their first step.
            if self.managed.is_some() && !self.pod.is_finished() {
                context.tallies.of(&self.pod);
            }
            if self.managed.is_none() || context.config.dry_run {
                self.writes.want(&self.pod, Strings::new(), true);
            }
        }
        // A hook that outlives its label has still lengthened the grace period, which is still to be enforced.
        if self.managed.is_some() || self.pod.hook().is_some() {
            let restarted = self.containers.follow(&self.pod, context);
            self.ending.containers.follow(&self.pod, context.now);
            self.follow_ending(context.now);
            if let Some(managed) = &mut self.managed
                && (restarted || policy_changed || managed.has_moved(&self.pod))
            {
                managed.start_probes(&self.pod, &self.containers, context);
            }
        }
        let inputs = burst::inputs(&self.pod, self.managed.as_deref(), context);
        Burst::follow(&mut self.burst, &inputs, context.now);
        self.writes.note_pod_changed(&self.pod);
        self.evaluate(context);
        self.judge(context);
        if self.writes.due().is_some() {
            context.effects.push(Effect::Write);
        }
    }

    /// At each tick.
    pub(super) fn sample(&mut self, context: &mut Context) {
        self.containers.find_missing(&self.pod, context);
        self.inheritance.write(&self.pod, context);
        self.follow_ending(context.now);
        self.follow_stopping(context);
        if let Some(managed) = &mut self.managed {
            managed.sample(&self.pod, &mut self.containers, context);
        }
    }

    pub fn note_cgroup(&mut self, container_id: &str, cgroup: Result<Cgroup, CgroupError>, context: &mut Context) {
        if self.containers.note_cgroup(container_id, cgroup, context.now)
            && let Some(managed) = &mut self.managed
        {
            managed.start_probes(&self.pod, &self.containers, context);
        }
    }

    /// `started` is when the read began.
    pub fn note_measurement(&mut self, source: Source, result: Measurement, started: Moment, context: &mut Context) {
        let mut is_idle_as_before = false;
        if let Some(managed) = &mut self.managed {
            let is_same = managed.measurements.readings().get(source) == Some(&result.reading);
            is_idle_as_before = is_same && managed.state() == State::Idle && self.ending.since.is_none();
            managed.evidence.note_reading(source, &result, started, context.now);
            context.counters.note_failed_read(managed.measurements.note_probe(source, result, started, context.now));
        }
        // A call that waits on the pod must hear of each reading. Otherwise the next tick is soon enough for no news.
        if self.changed.receiver_count() > 0 || !(is_idle_as_before || self.rests(context.now)) {
            self.evaluate(context);
        }
    }

    /// An open connection would hold up a graceful stop, take a worker from the work, or look like work to another source.
    pub fn allows_keep_alive(&self) -> bool {
        let is_alone = |managed: &Managed| managed.policy.sources().eq([Source::Gauge]);
        self.state() == Some(State::Idle)
            && !self.is_deleted()
            && !self.is_stopping()
            && self.managed.as_deref().is_some_and(is_alone)
    }

    pub fn note_report(&mut self, report: &Report, context: &mut Context) {
        if let Some(Managed { measurements, evidence, wants_protection, .. }) = self.managed.as_deref_mut() {
            *wants_protection |= report.await_protection && report.holds > 0;
            evidence.note_holds_killed(report.holds_killed, context.now);
            measurements.note_holds(report.holds, context.now);
            measurements.hold_starts = report.starts;
            let failed = report.gauge.clone().and_then(|gauge| measurements.note_relayed_gauge(gauge, context.now));
            context.counters.note_failed_read(failed);
        }
        self.evaluate(context);
    }

    pub fn note_observed(&mut self, observed: &Observed, context: &mut Context) {
        if let Some(Managed { measurements, policy, .. }) = self.managed.as_deref_mut() {
            measurements.note_observed(&observed.readings, observed.command_runs, policy, context.now);
        }
        self.evaluate(context);
    }

    pub fn note_program(&mut self, look: Look, context: &mut Context) {
        let Some(managed) = &mut self.managed else { return };
        if managed.recognition.note(look) {
            managed.findings.finishes_on_term = look.finishes_on_term && self.pod.hook().is_none();
            self.reconcile(true, context);
        }
    }

    /// Its ReplicaSet is about to choose pods to delete, so its cost must follow from a fresh reading.
    pub fn note_scale_down(&mut self, context: &mut Context) {
        if let Some(managed) = &mut self.managed {
            managed.scale_down_at = Some(context.now);
            managed.hurry_probes();
        }
        self.evaluate(context);
    }

    pub fn is_ready_for_scale_down(&self) -> bool {
        if self.is_deleted() {
            return true;
        }
        let Some(managed) = self.managed.as_deref() else { return true };
        let is_read = managed.scale_down_at.is_none_or(|at| managed.measurements.are_probed_since(at));
        // A pod that is not Ready goes first whatever its cost, and the kubelet tells of a start up to a second late.
        let works_unready =
            self.pod.status.ready_since.is_none() && managed.measurements.readings().in_flight() > Some(0.0);
        is_read && !works_unready && !self.writes.has_next()
    }

    /// Most pods are idle most of the time, so for them a tick skips working out what to publish.
    pub(super) fn rests(&mut self, now: Moment) -> bool {
        self.ending.drain.is_none()
            && self.ending.containers.stored().is_empty()
            && self.managed.as_mut().is_some_and(|managed| managed.rests(&self.pod, &self.containers, now))
    }

    /// After anything that may have changed it.
    pub(super) fn settle(&mut self) {
        let is_idle = |managed: &Managed| {
            managed.state() == State::Idle
                && managed.publisher.detail().is_some_and(|detail| detail.state == State::Idle)
        };
        self.is_dormant = self.managed.as_deref().is_some_and(is_idle)
            && !self.is_stopping()
            && self.ending.containers.stored().is_empty();
        let threshold = self.managed.as_ref().and_then(|managed| managed.policy.cpu);
        self.waking_cpu = threshold.map(|threshold| TICK.mul_f64(threshold.cores()));
    }

    /// Takes the latest readings into the verdict, and queues what is to be published.
    pub(super) fn evaluate(&mut self, context: &mut Context) {
        self.follow_counting(context);
        if let Some(managed) = &mut self.managed {
            if std::mem::take(&mut self.is_dormant) {
                managed.publisher.confirm(State::Idle, context.now);
            }
            managed.update_verdict(&self.pod, &self.containers, context.now);
            if context.synced
                && !self.gone
                && let Some((annotations, news)) = managed.publish(&self.pod, self.ending.containers.stored(), context)
                && !context.config.dry_run
            {
                self.writes.want(&self.pod, annotations, news);
                context.effects.push(Effect::Write);
            }
        }
        if self.changed.receiver_count() > 0 {
            self.changed.send_replace(());
        }
    }

    /// The cgroups whose threads are to be read. With none, the sample has been closed.
    pub(super) fn sample_demand(&mut self, context: &mut Context) -> Option<Vec<Cgroup>> {
        let cgroups =
            self.managed.as_mut().and_then(|managed| managed.sample_demand(&mut self.containers, context.now));
        if cgroups.is_none() {
            self.close_demand_sample(Duration::ZERO, context.now, context);
        }
        cgroups
    }

    /// `waited` is how long the pod's threads waited for a core, in the second up to `at`.
    pub fn close_demand_sample(&mut self, waited: Duration, at: Moment, context: &mut Context) {
        let sample = self.managed.as_mut().and_then(|managed| {
            managed.demand.close(waited, at).inspect(|sample| managed.measurements.note_demand(sample.cores))
        });
        if let Some(burst) = self.burst.as_mut()
            && !self.gone
        {
            burst.observe(&burst::inputs(&self.pod, self.managed.as_deref(), context), sample, context);
        }
    }

    pub fn has_burst(&self) -> bool {
        self.burst.is_some()
    }

    pub fn next_burst_step(&mut self, context: &mut Context) -> Option<(Pod, Step)> {
        let step =
            self.burst.as_ref()?.next(&burst::inputs(&self.pod, self.managed.as_deref(), context), context.now)?;
        Some((self.pod.clone(), step))
    }

    pub fn note_burst_step(&mut self, step: &Step, result: Result<Done, Failure>, context: &mut Context) {
        let inputs = burst::inputs(&self.pod, self.managed.as_deref(), context);
        if let Some(written) = self.burst.as_mut().and_then(|burst| burst.note_step(&inputs, step, result, context)) {
            self.update(written, context);
        }
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.gone || self.pod.is_deleted()
    }

    /// Nothing more can happen to it.
    pub(super) fn is_over(&self) -> bool {
        self.gone && (self.pod.hook().is_none() || !self.containers.any_may_have_processes())
    }

    /// Whether the API server holds a protection key for it, whoever set it.
    pub(super) fn is_protected(&self) -> bool {
        keys::PROTECTION.iter().any(|(key, value)| self.pod.annotation(key) == Some(value))
    }

    /// Since when the agent's own protection has kept the node.
    pub fn holds_node_since(&self) -> Option<Moment> {
        if self.is_dormant || self.gone {
            return None;
        }
        let detail = self.managed.as_ref()?.publisher.detail().filter(|detail| detail.is_protected())?;
        Some(detail.protection?.since)
    }

    /// Whether its cost holds the node's rank.
    pub(super) fn holds_rank(&self) -> bool {
        if self.is_deleted() {
            return false;
        }
        let Some(managed) = self.managed.as_ref() else { return false };
        match managed.publisher.detail() {
            Some(detail) => detail.node.is_some(),
            None => publish::published(&self.pod).is_some_and(|detail| detail.node.is_some()),
        }
    }
}
