//! A managed pod's readings, verdict and published state.

use super::containers::Containers;
use super::recognition::Recognition;
use super::{Context, Effect, notices, probes};
use idlefirst_core::drain::result::{Evidence, Sight};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::objects::time::Moment;
use idlefirst_core::policy::{Policy, PolicyError, Source};
use idlefirst_core::protocol::reader::Phase;
use idlefirst_core::status::detail::{Detail, Findings};
use idlefirst_core::status::ownership::{Ownership, ownership};
use idlefirst_core::status::publish::{self, Inputs, Publisher, Rules};
use idlefirst_core::work::demand::Meter;
use idlefirst_core::work::{Activity, Coverage, Floor, Measurements, Reading, Readings, State, Tracker, WARM_UP};
use idlefirst_sources::cgroup::Cgroup;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;
use tokio::sync::watch;

/// How late an idle pod may publish a finding that only takes time. A change to the pod, the Node or its rank shows at once.
const REST: Duration = Duration::from_millis(4500);
/// An agent that meets an older pod cannot know that it has never been idle.
const YOUNG: Duration = Duration::from_secs(600);
/// From the word of a scale-down until the ReplicaSet has chosen.
const SCALE_DOWN_LASTS: Duration = Duration::from_secs(2);

pub struct Managed {
    pub policy: Policy,
    pub measurements: Measurements,
    pub tracker: Tracker,
    pub publisher: Publisher,
    pub demand: Meter,
    pub evidence: Evidence,
    pub recognition: Recognition,
    floor: Floor,
    pub findings: Findings,
    /// As it last was before the pod began to stop. A worker that is leaving cannot be counted.
    coverage: Coverage,
    uncounted_since: Option<Moment>,
    is_uncounted_reported: bool,
    /// The measured containers that ran at the last verdict.
    workers: Vec<String>,
    /// Those that have had their Event.
    errors_reported: Vec<PolicyError>,
    /// What the probes were pointed at.
    address: Option<IpAddr>,
    /// See `Probing::wanted`.
    probes_wanted: Option<watch::Sender<Phase>>,
    /// When what to publish was last worked out.
    evaluated_at: Moment,
    policy_is_new: bool,
    /// When its ReplicaSet last said that it would choose pods to delete.
    pub scale_down_at: Option<Moment>,
    /// A hold has asked to be protected at once, since the pod was last idle.
    pub wants_protection: bool,
}

impl Managed {
    pub fn new(policy: Policy, pod: &Pod, now: Moment) -> Self {
        let detail = publish::published(pod);
        let findings = detail.as_ref().map(|detail| detail.findings.clone()).unwrap_or_default();
        let policy = findings.program().and_then(|program| Policy::of_running(pod, Some(program))).unwrap_or(policy);
        let is_young = pod.metadata.creation_timestamp.is_none_or(|at| now.since(at) < YOUNG);
        let mut measurements = Measurements::new(&policy, now);
        measurements.had_logged_work = detail.as_ref().is_some_and(Detail::has_logged_work);
        Self {
            recognition: Recognition::resume(findings.program()),
            floor: if is_young || findings.suggested_cpu.is_some() { Floor::default() } else { Floor::has_been_idle() },
            is_uncounted_reported: findings.uncounted.is_some(),
            findings,
            coverage: Readings::pending(&policy).coverage(&policy),
            uncounted_since: None,
            measurements,
            tracker: detail.as_ref().map_or_else(|| Tracker::new(now), |detail| detail.resume(now)),
            errors_reported: if detail.is_some() { policy.errors.clone() } else { Vec::new() },
            publisher: Publisher::new(detail, now),
            evidence: Evidence::default(),
            workers: Vec::new(),
            demand: Meter::default(),
            address: None,
            probes_wanted: None,
            evaluated_at: now,
            policy_is_new: false,
            scale_down_at: None,
            wants_protection: false,
            policy,
        }
    }

    pub fn state(&self) -> State {
        self.tracker.verdict().state
    }

    /// Whether it would lose a job if it were stopped now. An open connection may be an idle one.
    pub fn has_job(&self) -> bool {
        self.state() == State::Busy
            && !matches!(self.tracker.verdict().why, Activity::Working { source: Source::Connections, .. })
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.measurements.change_policy(&self.policy, &policy);
        self.policy = policy;
        self.policy_is_new = true;
    }

    pub fn has_moved(&self, pod: &Pod) -> bool {
        self.address != pod.addresses().next()
    }

    /// Replaces the probes by ones that point at the pod as it now is.
    pub fn start_probes(&mut self, pod: &Pod, containers: &Containers, context: &mut Context) {
        let can_measure = containers.any_runs(&self.policy.containers);
        let sources = if can_measure { probes::probed(&self.policy) } else { Vec::new() };
        self.recognition.start(context.now);
        self.measurements.start_probes(sources.iter().copied(), context.now);
        self.address = pod.addresses().next();
        // While a cgroup is being looked for they are only awaited: the answer brings us back here.
        self.probes_wanted = probes::start(&sources, &self.policy, pod, containers, context);
    }

    pub fn hurry_probes(&self) {
        if let Some(wanted) = &self.probes_wanted {
            wanted.send_modify(|_| {});
        }
    }

    pub fn follow_phase(&self, is_stopping: bool, now: Moment) {
        let phase = match (is_stopping, self.evidence.is_signalled(now)) {
            (false, _) => Phase::Running,
            (true, false) => Phase::Draining,
            (true, true) => Phase::Signalled,
        };
        if let Some(wanted) = &self.probes_wanted {
            wanted.send_if_modified(|known| std::mem::replace(known, phase) != phase);
        }
    }

    /// Reads what is cheap enough to read at every tick.
    pub fn sample(&mut self, pod: &Pod, containers: &mut Containers, context: &mut Context) {
        if let Some(source) = self.measurements.expire_probes(context.now) {
            context.counters.note_failed_read(Some(source));
            self.start_probes(pod, containers, context);
        }
        if self.policy.recognises
            && let Some(seen) = self.recognition.take_look(context.now)
            && let Some(Ok(mut first)) = self.policy.containers.get(..1).and_then(|first| containers.cgroups(first))
        {
            context.effects.extend(first.pop().map(|cgroup| Effect::Recognise {
                uid: pod.metadata.uid.clone(),
                cgroup,
                seen,
            }));
        }
        self.measurements.expire_observed(&self.policy, context.now);
        if self.policy.cpu.is_some() {
            let used = self.take_cpu(containers, context.now);
            let used = used
                .and_then(|used| containers.any_runs(&self.policy.containers).then_some(used).ok_or(Reading::Pending));
            context.counters.note_failed_read(self.measurements.note_cpu(used, &self.policy, context.now));
        }
        context.counters.note_failed_read(self.measurements.expire_holds(context.now));
    }

    /// It counts towards the demand. A failed read leaves the pod with no value for that.
    fn take_cpu(&mut self, containers: &mut Containers, now: Moment) -> Result<Duration, Reading> {
        let used = containers.take_cpu(&self.policy.containers, now);
        self.recognition.has_run |= used != Ok(Duration::ZERO);
        match used {
            Ok(used) => self.demand.add_use(used),
            Err(_) => self.demand = Meter::default(),
        }
        used
    }

    /// The cgroups whose threads are to be read, if the pod uses CPU.
    pub fn sample_demand(&mut self, containers: &mut Containers, now: Moment) -> Option<Vec<Cgroup>> {
        // With `cpu` as a source, the ticks have read it already.
        if self.policy.cpu.is_none() {
            let _ = self.take_cpu(containers, now);
        }
        let cgroups = || containers.cgroups(&self.policy.containers).and_then(Result::ok).unwrap_or_default();
        self.demand.wants_threads(now).then(cgroups)
    }

    pub fn activity(&self, pod: &Pod, containers: &Containers) -> Activity {
        let runs = match self.policy.busy_until_exit {
            true => containers.running().next().is_some(),
            false => containers.any_runs(&self.policy.containers),
        };
        match runs && !pod.is_finished() {
            true => self.measurements.activity(&self.policy, !containers.all_run(&self.policy.containers)),
            // An init container can take holds too.
            false => match self.measurements.readings().get(Source::Holds) {
                Some(&Reading::Count(amount)) if amount > 0.0 && containers.running().any(|name| pod.is_init(name)) => {
                    Activity::Working { source: Source::Holds, amount }
                }
                _ => Activity::Stopped,
            },
        }
    }

    fn follow_workers(&mut self, pod: &Pod, containers: &Containers, now: Moment) {
        let running = || containers.running().filter(|name| self.policy.containers.iter().any(|own| own == name));
        if running().eq(self.workers.iter().map(String::as_str)) {
            return;
        }
        let running: Vec<_> = running().map(String::from).collect();
        for gone in self.workers.iter().filter(|name| !running.contains(name)) {
            self.evidence.note_departure(Some(gone), now);
            self.hurry_probes();
        }
        if !pod.is_deleted() && running.iter().any(|name| !self.workers.contains(name)) {
            self.evidence.start_over();
            self.measurements.await_observer(now);
        }
        self.workers = running;
    }

    pub fn update_verdict(&mut self, pod: &Pod, containers: &Containers, now: Moment) {
        self.follow_workers(pod, containers, now);
        self.measurements.is_held = self.policy.is_held(now);
        let (activity, before) = (self.activity(pod, containers), self.state());
        self.floor.observe(&activity, self.measurements.readings(), &self.policy, now);
        if activity != Activity::Stopped && !self.evidence.is_signalled(now) {
            self.coverage = self.measurements.proven().coverage(&self.policy);
        }
        if !pod.is_finished() {
            let is_quiet_by_cpu =
                activity == Activity::Quiet && self.policy.cpu.is_some() && !self.policy.is_hint(Source::Cpu);
            let sight = Sight {
                activity: &activity,
                counts_zero: is_quiet_by_cpu || self.measurements.proven().count(&self.policy) == Some(0.0),
                cpu_is_busy_now: self.measurements.is_cpu_busy_now(&self.policy),
            };
            self.evidence.observe(sight, &self.policy, now);
        }
        self.tracker.observe(activity, &self.policy, now);
        if self.state() != before {
            self.wants_protection &= self.state() == State::Busy;
            let (namespace, pod) = (&pod.metadata.namespace, &pod.metadata.name);
            tracing::debug!(namespace, pod, state = self.state().name(), reason = self.tracker.reason(), "verdict");
        }
    }

    /// Whether it is idle, is published as idle, and has had that checked lately.
    pub fn rests(&mut self, pod: &Pod, containers: &Containers, now: Moment) -> bool {
        let published_idle = self.publisher.detail().is_some_and(|detail| detail.state == State::Idle);
        published_idle && now.since(self.evaluated_at) < REST && {
            self.update_verdict(pod, containers, now);
            self.publisher.confirm(self.state(), now)
        }
    }

    /// Of what others have done to the pod.
    fn follow_controls(&mut self, pod: &Pod, context: &Context) {
        if self.findings.is_released(pod) && self.state() == State::Idle && !pod.is_deleted() {
            self.findings.lapsed_release = pod.annotation(keys::RELEASED).map(String::from);
        }
        let cap = context.limits(pod, &self.findings).drain;
        // A pause must not cost a write to each idle pod.
        let shortens =
            pod.hook().is_some_and(|hook| cap < hook.drain_timeout) && (pod.is_deleted() || !context.is_paused);
        if shortens || !context.is_paused {
            self.findings.drain_cap_seconds = shortens.then_some(cap.as_secs());
        }
        // A taint does not say when it was set, so an earlier agent's answer may be the better one.
        let earlier = if context.node.is_none_or(Node::is_leaving) { self.findings.node_ends_at } else { None };
        self.findings.node_ends_at = context.node_ends_at.map(Moment::whole_seconds).into_iter().chain(earlier).min();
        let by = ownership(pod, keys::DELETION_COST);
        self.findings.ranked_by_karpenter |=
            matches!(by, Ownership::Theirs(Some(manager)) if manager.contains("karpenter"));
    }

    fn update_findings(&mut self, pod: &Pod, context: &mut Context) {
        self.follow_controls(pod, context);
        let recognised = self.policy.recognised();
        if recognised.map(|preset| preset.name.as_str()) != self.findings.recognised.as_deref() {
            self.findings.recognised = recognised.map(|preset| preset.name.clone());
        }
        // A worker that is starting or stopping cannot be counted either.
        let uncounted = recognised.and_then(|_| self.measurements.readings().uncounted(&self.policy));
        self.uncounted_since = uncounted.as_ref().map(|_| self.uncounted_since.unwrap_or(context.now));
        if !pod.is_deleted() && self.uncounted_since.is_none_or(|since| context.now.since(since) >= WARM_UP) {
            self.findings.uncounted = uncounted;
        }
        // A slow start is no cause for a warning, and it keeps the CPU busy.
        let has_lasted = self.uncounted_since.is_some_and(|since| context.now.since(since) >= WARM_UP * 4);
        if has_lasted && self.state() == State::Idle && !pod.is_deleted() && !self.is_uncounted_reported {
            self.is_uncounted_reported = true;
            context.record(pod, self.findings.uncounted.as_deref().map(notices::uncounted));
        }
        match self.floor.threshold(&self.policy, context.now) {
            Some(threshold) if self.findings.suggested_cpu.is_none() && !pod.is_deleted() => {
                self.findings.suggested_cpu = Some(threshold.to_string());
                context.record(pod, self.findings.never_idle().map(notices::never_idle));
            }
            None if self.state() == State::Idle => self.findings.suggested_cpu = None,
            _ => {}
        }
    }

    /// The annotations, if they have changed, and whether that is more than an answer to another writer.
    pub fn publish(
        &mut self,
        pod: &Pod,
        released: &BTreeMap<String, Moment>,
        context: &mut Context,
    ) -> Option<(Strings, bool)> {
        self.update_findings(pod, context);
        let inputs = Inputs {
            pod,
            policy: &self.policy,
            tracker: &self.tracker,
            in_flight: self.measurements.readings().in_flight(),
            job_starts: self.measurements.job_starts(&self.policy),
            rank: context.rank,
            disrupted: context.node.is_some_and(Node::is_disrupted),
            node_is_removed: context.node.is_some_and(|node| node.has_taint(keys::AUTOSCALER_TAINT)),
            window_is_open: context.window_is_open,
            released,
            findings: &self.findings,
            scales_down: self.scale_down_at.is_some_and(|at| context.now.since(at) < SCALE_DOWN_LASTS),
            wants_protection: self.wants_protection,
            rules: Rules {
                max_protect_for: context.limits(pod, &self.findings).protection,
                legacy_do_not_evict: context.config.legacy_do_not_evict,
            },
        };
        self.evaluated_at = context.now;
        let change = self.publisher.advance(&inputs, context.now);
        let detail = self.publisher.detail()?;
        if self.errors_reported != self.policy.errors {
            let new = self.policy.errors.iter().filter(|error| !self.errors_reported.contains(error));
            context.record(pod, new.map(notices::invalid_policy));
            self.errors_reported.clone_from(&self.policy.errors);
        }
        let mut news = std::mem::take(&mut self.policy_is_new);
        match change.map(|change| change.before) {
            Some(before) => {
                if before.as_ref().is_none_or(|before| before.state != detail.state) {
                    let (namespace, pod, protected) =
                        (&pod.metadata.namespace, &pod.metadata.name, detail.is_protected());
                    tracing::info!(
                        namespace,
                        pod,
                        state = detail.state.name(),
                        reason = detail.why,
                        protected,
                        "state"
                    );
                }
                context
                    .record(pod, notices::change(pod, &self.policy, before.as_ref(), detail, context.config.dry_run));
                news |= before.is_none_or(|before| Detail { left: detail.left.clone(), ..before } != *detail);
            }
            None if news => {}
            None => return None,
        }
        Some((publish::annotations(detail, &self.policy, inputs.rules), news))
    }
}
