//! What the agent has measured of one pod, and how recently.

use super::{Activity, CpuWindow, JobStarts, Reading, Readings, Sample};
use crate::objects::time::Moment;
use crate::policy::{Policy, Source};
use crate::text::plain;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A thread that is ready to run for this much of the time has work, however little it gets to run.
const STARVED_CORES: f64 = 0.75;
/// A sidecar or an observer that is silent for this long makes its pod `unknown`.
const REPORT_STALE: Duration = Duration::from_secs(15);
/// A probe answers within seconds, if only to say that it failed. One that is silent for this long has died.
const PROBE_STALE: Duration = Duration::from_secs(15);

/// One answer of a probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub reading: Reading,
    /// The pod, or the node's reader, could not be reached. So reading from inside it may still work.
    pub unreachable: bool,
    /// See `ProcessRule::awaits_stop`.
    pub awaits_stop: bool,
    /// See `Sample::totals`.
    pub totals: Option<(u64, u64)>,
    pub starts: Option<JobStarts>,
    /// The only request in flight was too young to count, so another reading should follow soon.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_early: bool,
}

impl From<Reading> for Measurement {
    fn from(reading: Reading) -> Self {
        Self { reading, unreachable: false, awaits_stop: false, totals: None, starts: None, is_early: false }
    }
}

/// Each method that takes a reading in returns its source if the read failed.
#[derive(Clone, Debug)]
pub struct Measurements {
    readings: Readings,
    cpu: CpuWindow,
    cpu_read_at: Moment,
    /// Each source that is being probed, and when its last finished read began.
    probed: Vec<(Source, Option<Moment>)>,
    probes_started_at: Moment,
    gauge_unreachable: bool,
    reader_unreachable: bool,
    totals: Option<(u64, u64)>,
    logged_starts: Option<JobStarts>,
    pub hold_starts: Option<JobStarts>,
    is_unfinished: bool,
    fetches: u64,
    /// The last count from the logs was above zero.
    pub had_logged_work: bool,
    awaits_stop: bool,
    holds_at: Option<Moment>,
    relayed_gauge_at: Option<Moment>,
    observed_at: Moment,
    /// The observer runs a command, whose CPU is not the app's. One more sample is left out after that.
    command_runs: bool,
    command_ran: bool,
    /// Samples in a row in which the pod wanted most of a core.
    starved_for: u8,
    /// `busy-until` has not passed.
    pub is_held: bool,
}

impl Measurements {
    pub fn new(policy: &Policy, now: Moment) -> Self {
        Self {
            readings: Readings::pending(policy),
            cpu: CpuWindow::default(),
            cpu_read_at: now,
            probed: Vec::new(),
            probes_started_at: now,
            gauge_unreachable: false,
            reader_unreachable: false,
            totals: None,
            logged_starts: None,
            hold_starts: None,
            is_unfinished: false,
            fetches: 0,
            had_logged_work: false,
            awaits_stop: false,
            holds_at: None,
            relayed_gauge_at: None,
            observed_at: now,
            command_runs: false,
            command_ran: false,
            starved_for: 0,
            is_held: policy.is_held(now),
        }
    }

    /// Keeps what the new policy would measure in the same way, and could not have again at once.
    pub fn change_policy(&mut self, old: &Policy, new: &Policy) {
        let before = std::mem::replace(&mut self.readings, Readings::pending(new));
        let is_kept = |source| {
            source == Source::Holds || new.is_read_inside(source) || (source == Source::Cpu && old.cpu == new.cpu)
        };
        for (source, reading) in before.iter().filter(|(source, _)| is_kept(*source)) {
            self.readings.set(source, reading.clone());
        }
        if new.cpu.is_none() || new.containers != old.containers {
            self.cpu = CpuWindow::default();
        }
        self.gauge_unreachable = false;
        self.awaits_stop = false;
    }

    pub fn readings(&self) -> &Readings {
        &self.readings
    }

    /// The readings, less a log in which no job has begun yet. Its zero may only mean that the app logs no such line.
    pub fn proven(&self) -> Readings {
        let is_unproven = self.totals.is_some_and(|(begun, _)| begun == 0);
        if is_unproven { self.readings.without(Source::Logs) } else { self.readings.clone() }
    }

    /// None unless holds or logs show every job that any source counts.
    pub fn job_starts(&self, policy: &Policy) -> Option<JobStarts> {
        let (mut starts, mut dated, mut undated) = (None::<JobStarts>, 0.0, 0.0);
        for (source, reading) in self.readings.iter().filter(|(source, _)| !policy.is_hint(*source)) {
            match (source, reading) {
                (Source::Cpu, _) => {}
                (_, Reading::Count(count)) if *count <= 0.0 => {}
                (Source::Holds | Source::Logs, Reading::Count(count)) => {
                    let own = if source == Source::Holds { self.hold_starts? } else { self.logged_starts? };
                    starts = Some(starts.map_or(own, |others| others.with(own)));
                    dated = count.max(dated);
                }
                // A preset's sources count the same jobs. Any other count may be of a job that neither of the two shows.
                (_, Reading::Count(count)) if policy.alternatives.contains(&source) => undated = count.max(undated),
                _ if policy.alternatives.contains(&source) => {}
                _ => return None,
            }
        }
        if dated >= undated { starts } else { None }
    }

    pub fn is_counted_by_logs(&self) -> bool {
        matches!(self.proven().get(Source::Logs), Some(Reading::Count(_)))
    }

    /// A preset's count that fails is passed over. But a job that its log showed has not ended just because of that.
    fn doubt(&self, policy: &Policy) -> Option<Activity> {
        let has_lost_sight = self.had_logged_work && policy.logs.is_some() && self.readings.count(policy).is_none();
        has_lost_sight.then(Activity::log_is_lost)
    }

    /// Whether the sidecar should read the gauge, since the node cannot.
    pub fn wants_relayed_gauge(&self) -> bool {
        self.gauge_unreachable
    }

    /// From now on these sources are probed, and none has answered.
    pub fn start_probes(&mut self, sources: impl IntoIterator<Item = Source>, now: Moment) {
        self.probes_started_at = now;
        self.totals = None;
        self.is_unfinished = false;
        self.fetches = 0;
        self.probed = sources.into_iter().map(|source| (source, None)).collect();
    }

    /// Fails a source whose probe has stopped answering. The caller then starts the probes again.
    pub fn expire_probes(&mut self, now: Moment) -> Option<Source> {
        let is_stale = |read_at: Option<Moment>| now.since(read_at.unwrap_or(self.probes_started_at)) > PROBE_STALE;
        let (source, _) = *self.probed.iter().find(|(_, read_at)| is_stale(*read_at))?;
        self.record(source, Reading::failed("its reader has stopped"))
    }

    pub fn is_cpu_busy_now(&self, policy: &Policy) -> bool {
        self.is_starved(policy) || policy.cpu.is_some_and(|threshold| self.cpu.is_busy_now(threshold))
    }

    /// `worker_down` says that one of the measured containers does not run.
    pub fn activity(&self, policy: &Policy, worker_down: bool) -> Activity {
        if self.is_held {
            return Activity::HELD;
        }
        if policy.recognised().is_some() {
            let activity = self.readings.clone().only_answers(policy).activity(policy);
            return match activity {
                Activity::Quiet => self.doubt(policy).unwrap_or(activity),
                _ => activity,
            };
        }
        if worker_down {
            return self.readings.clone().without_those_of_a_dead_worker(self.gauge_unreachable).activity(policy);
        }
        self.readings.activity(policy)
    }

    pub fn are_probed_since(&self, since: Moment) -> bool {
        self.probed.iter().all(|(_, read_at)| *read_at >= Some(since))
    }

    fn record(&mut self, source: Source, reading: Reading) -> Option<Source> {
        let failed = matches!(reading, Reading::Failed(_));
        self.readings.set(source, reading);
        failed.then_some(source)
    }

    /// `used` is the CPU time since the last call, or the reading that stands in its place.
    pub fn note_cpu(&mut self, used: Result<Duration, Reading>, policy: &Policy, now: Moment) -> Option<Source> {
        self.cpu_read_at = now;
        let is_ours = std::mem::replace(&mut self.command_ran, self.command_runs);
        let reading = match self.cpu.read(used.map(|used| if is_ours { Duration::ZERO } else { used }), policy, now) {
            // It wants that much, whatever it gets.
            Reading::Count(cores) if self.is_starved(policy) => Reading::Count(cores.max(STARVED_CORES)),
            reading => reading,
        };
        self.record(Source::Cpu, reading)
    }

    /// `cores` is the last second's use of CPU, plus the wait for it.
    pub fn note_demand(&mut self, cores: f64) {
        self.starved_for =
            if cores >= STARVED_CORES && !self.command_ran { self.starved_for.saturating_add(1) } else { 0 };
    }

    /// On a full node even a health check waits for seconds. So it takes most of the window, and shows before a drain ends.
    fn is_starved(&self, policy: &Policy) -> bool {
        u64::from(self.starved_for) >= policy.cpu_window().as_secs().saturating_sub(3).max(3)
    }

    /// What the observer has read. The pod wrote any text in it, and the API is open to all.
    pub fn note_observed(&mut self, readings: &Readings, command_runs: bool, policy: &Policy, now: Moment) {
        self.observed_at = now;
        self.command_runs = command_runs;
        self.command_ran |= command_runs;
        for (source, reading) in readings.iter() {
            match reading {
                _ if source == Source::Gauge && !policy.is_read_inside(source) => {
                    _ = self.note_relayed_gauge(reading.clone(), now)
                }
                _ if !policy.is_read_inside(source) => {}
                Reading::Failed(why) => self.readings.set(source, Reading::Failed(plain(why, 200))),
                reading => self.readings.set(source, reading.clone()),
            }
        }
    }

    /// A new container has a new observer, which gets the time to start.
    pub fn await_observer(&mut self, now: Moment) {
        self.observed_at = now;
    }

    pub fn expire_observed(&mut self, policy: &Policy, now: Moment) {
        if now.since(self.observed_at) > REPORT_STALE {
            self.observed_at = now;
            self.command_runs = false;
            for source in policy.sources().filter(|source| policy.is_read_inside(*source)) {
                self.readings.set(source, Reading::failed("the observer has stopped reporting: restart the pod"));
            }
        }
    }

    /// `started` is when the read began.
    pub fn note_probe(&mut self, source: Source, result: Measurement, started: Moment, now: Moment) -> Option<Source> {
        if source == Source::Unfinished {
            self.is_unfinished = matches!(result.reading, Reading::Count(count) if count > 0.0);
            self.fetches = result.totals.map_or(0, |(begun, _)| begun);
            return None;
        }
        if let Some((_, read_at)) = self.probed.iter_mut().find(|(own, _)| *own == source) {
            *read_at = Some(started);
        }
        match source {
            Source::Gauge => self.gauge_unreachable = result.unreachable,
            Source::Process => self.awaits_stop = result.awaits_stop,
            Source::Logs => {
                self.totals = result.totals;
                self.logged_starts = result.starts;
                if let Reading::Count(jobs) = result.reading {
                    self.had_logged_work = jobs > 0.0;
                }
            }
            Source::Requests | Source::Calls | Source::Pool => self.reader_unreachable = result.unreachable,
            _ => {}
        }
        let is_relayed = source == Source::Gauge
            && result.unreachable
            && self.relayed_gauge_at.is_some_and(|at| now.since(at) <= REPORT_STALE);
        if is_relayed { None } else { self.record(source, result.reading) }
    }

    pub fn note_holds(&mut self, count: u32, now: Moment) {
        self.holds_at = Some(now);
        self.readings.set(Source::Holds, Reading::Count(count.into()));
    }

    pub fn expire_holds(&mut self, now: Moment) -> Option<Source> {
        self.holds_at.take_if(|at| now.since(*at) > REPORT_STALE)?;
        self.record(Source::Holds, Reading::Failed("the sidecar has stopped reporting".into()))
    }

    /// The gauge as the sidecar read it.
    pub fn note_relayed_gauge(&mut self, reading: Reading, now: Moment) -> Option<Source> {
        if !self.gauge_unreachable {
            return None;
        }
        self.relayed_gauge_at = Some(now);
        let reading = match reading {
            // The pod wrote this text, and the API is open to all.
            Reading::Failed(_) => {
                Reading::Failed("it can be read neither from the node nor from inside the pod".into())
            }
            other => other,
        };
        self.record(Source::Gauge, reading)
    }

    /// For a container whose hook has exited.
    pub fn sample(&self, policy: &Policy, worker_down: bool, now: Moment) -> Sample {
        self.sample_of(self.proven(), policy, worker_down, now)
    }

    /// For a hook, which counts the holds itself. It is `Unknown` where only a read from inside can show that there is no work.
    pub fn sample_for_hook(&self, policy: &Policy, worker_down: bool, now: Moment) -> Sample {
        let sample = self.sample_of(self.proven().without(Source::Holds), policy, worker_down, now);
        // The observer and the sidecar report only changes, so the age of what they said is not known.
        let is_read_inside = self.gauge_unreachable
            || self.reader_unreachable
            || policy.sources().any(|source| policy.is_read_inside(source));
        if is_read_inside && !worker_down && !matches!(sample.activity, Activity::Working { .. }) {
            let activity = Activity::Unknown { reason: "only the hook can tell".into() };
            return Sample { activity, count: None, ..sample };
        }
        sample
    }

    /// Whether a hook's own reading can stand in for this one. No hook can read the logs.
    pub fn hook_can_tell(&self, policy: &Policy) -> bool {
        (policy.alternatives.contains(&Source::Logs) && self.doubt(policy).is_none())
            || self.readings.get(Source::Logs).is_none_or(|logs| matches!(logs, Reading::Count(_)))
    }

    fn sample_of(&self, mut readings: Readings, policy: &Policy, worker_down: bool, now: Moment) -> Sample {
        if worker_down {
            readings = readings.without_those_of_a_dead_worker(self.gauge_unreachable);
        }
        let reads = self.probed.iter().map(|(_, read_at)| read_at.unwrap_or_default());
        let taken_at = reads.chain(policy.cpu.map(|_| self.cpu_read_at)).min().unwrap_or(now);
        let sample = readings.sample(policy, self.awaits_stop, taken_at);
        let activity = match sample.activity {
            Activity::Quiet => self.doubt(policy).unwrap_or(Activity::Quiet),
            other => other,
        };
        let is_unfinished = self.is_unfinished && !self.is_counted_by_logs();
        let sample = Sample { activity, totals: self.totals, is_unfinished, fetches: self.fetches, ..sample };
        if self.is_held { Sample { activity: Activity::HELD, ..sample } } else { sample }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Preset;
    use crate::testing::{at, pod};

    #[test]
    fn the_starts_of_jobs_are_known_only_while_no_other_source_may_count_an_older_one() {
        let policy = crate::testing::policy("job", &[("holds", "true"), ("gauge", ":80/metrics#jobs")]);
        let held = JobStarts::of([at(1), at(2)]);
        for (gauge, expected) in
            [(Reading::Count(0.0), held), (Reading::Count(1.0), None), (Reading::failed("no"), None)]
        {
            let mut measurements = Measurements::new(&policy, at(0));
            measurements.note_holds(2, at(2));
            measurements.hold_starts = held;
            measurements.record(Source::Gauge, gauge);
            assert_eq!(measurements.job_starts(&policy), expected);
        }
    }

    #[test]
    fn a_job_that_a_presets_log_showed_is_not_over_when_the_log_fails() {
        let policy = Policy::of_running(&pod("job", &[]), Preset::named("arq")).unwrap();
        for (jobs, after) in [(0.0, Activity::Quiet), (1.0, Activity::log_is_lost())] {
            let mut measurements = Measurements::new(&policy, at(0));
            measurements.record(Source::Cpu, Reading::Count(0.0));
            for reading in [Reading::Count(jobs), Reading::failed("no answer")] {
                measurements.note_probe(Source::Logs, reading.into(), at(1), at(1));
            }
            assert_eq!(measurements.activity(&policy, false), after);
            assert_eq!(measurements.sample_for_hook(&policy, false, at(1)).activity, after);
            assert_eq!(measurements.hook_can_tell(&policy), jobs == 0.0);
        }
    }
}
