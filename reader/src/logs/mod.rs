//! The `logs` source: jobs in flight, by the lines of the containers' logs that begin and end them.

mod files;
mod lines;
mod patterns;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use idlefirst_core::drain::stop_target::oldest;
use idlefirst_core::objects::time::{Moment, format_duration};
use idlefirst_core::policy::Policy;
use idlefirst_core::protocol::reader::Order;
use idlefirst_core::work::open_jobs::{Doubt, OpenJobs};
use idlefirst_core::work::{JobStarts, Measurement, Reading};
use idlefirst_sources::probe::{Probe, Read, Target, thread_time};
use idlefirst_sources::proc;

use files::{LogFiles, Next};
use lines::Lines;
use patterns::Patterns;

/// The CPU time of one reading. The agent lets a source rest for 200 times that, which is this source's share.
const MOST_TIME: Duration = Duration::from_millis(40);
/// The time is looked at after each piece, so a piece must be quick under the costliest pattern.
const PIECE_BYTES: usize = 8 * 1024;
/// So many readings may go on the log's past before it counts as too much to read.
const READINGS_TO_CATCH_UP: u32 = 2;
/// A job may take this long, or as long as the pod's drain timeout.
const LONGEST_JOB_AT_LEAST: Duration = Duration::from_secs(3600);
/// A rotated log whose first line is later than this after the container's start has lost its oldest file.
const FIRST_LINE_WITHIN: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct LogProbe {
    patterns: Arc<Patterns>,
    longest_job: Duration,
    logs: Mutex<Vec<Log>>,
}

/// One container's.
#[derive(Debug)]
struct Log {
    folder: PathBuf,
    files: Option<LogFiles>,
    lines: Lines,
    jobs: OpenJobs,
    /// Readings in a row that did not reach the end.
    behind_for: u32,
}

impl Probe for LogProbe {
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Blocking(Box::new(move || self.measure(|| started_at(&target), SystemTime::now().into())))
    }
}

impl LogProbe {
    pub fn new(order: &Order, policy: &Policy, root: &Path) -> Result<Self, String> {
        let is_plain = |name: &str| !name.contains('/') && !name.starts_with('.');
        if !is_plain(&order.log_folder) || !order.containers.iter().all(|(name, _)| is_plain(name)) {
            return Err("the name of the pod's log is not a plain name".into());
        }
        let log = |(name, _): &(String, String)| Log {
            folder: root.join(&order.log_folder).join(name),
            files: None,
            lines: Lines::default(),
            jobs: OpenJobs::default(),
            behind_for: 0,
        };
        Ok(Self {
            patterns: Patterns::shared(policy.logs.as_ref().ok_or("there are no patterns")?)?,
            longest_job: policy.drain_timeout.max(LONGEST_JOB_AT_LEAST),
            logs: Mutex::new(order.containers.iter().map(log).collect()),
        })
    }

    fn measure(&self, started_at: impl Fn() -> Moment, now: Moment) -> Measurement {
        let (mut logs, until) = (self.logs.lock().unwrap_or_else(PoisonError::into_inner), thread_time() + MOST_TIME);
        let readings: Vec<_> = logs.iter_mut().map(|log| self.read_on(log, &started_at, until, now)).collect();
        let jobs: f64 =
            readings.iter().map(|reading| if let Reading::Count(jobs) = reading { *jobs } else { 0.0 }).sum();
        let is_whole = readings.iter().all(|reading| matches!(reading, Reading::Count(_)));
        let starts = logs.iter().filter_map(|log| log.jobs.starts(self.longest_job, now)).reduce(JobStarts::with);
        match readings.into_iter().find(|reading| !matches!(reading, Reading::Count(_))) {
            Some(doubt) if jobs == 0.0 => doubt.into(),
            _ => {
                let totals = logs.iter().fold((0, 0), |sum, log| (sum.0 + log.jobs.begun, sum.1 + log.jobs.ended));
                let starts = if is_whole { starts } else { None };
                Measurement { totals: Some(totals), starts, ..Reading::Count(jobs).into() }
            }
        }
    }

    fn read_on(&self, log: &mut Log, started_at: impl Fn() -> Moment, until: Duration, now: Moment) -> Reading {
        match log.catch_up(&self.patterns, started_at, until, now) {
            Ok(true) => log.behind_for = 0,
            Ok(false) => log.behind_for += 1,
            Err(error) => return Reading::failed(format!("the container's log cannot be read: {}", error.kind())),
        }
        match (log.behind_for, log.jobs.count(self.longest_job, now)) {
            (0, Ok(jobs)) => Reading::Count(jobs as f64),
            (0, Err(Doubt::NeverEnded)) => Reading::failed(format!(
                "a job began over {} ago, and has not been seen to end: add the lines of failures to log-end",
                format_duration(self.longest_job)
            )),
            (0, Err(Doubt::LinesLost)) => Reading::failed("lines of the log were lost, or too many jobs are open"),
            (1..=READINGS_TO_CATCH_UP, _) => Reading::Pending,
            _ => Reading::failed("the log grows faster than it can be read: log less, or make the patterns simpler"),
        }
    }
}

impl Log {
    /// False if the time ran out before the end.
    fn catch_up(
        &mut self,
        patterns: &Patterns,
        started_at: impl Fn() -> Moment,
        until: Duration,
        now: Moment,
    ) -> std::io::Result<bool> {
        let files = match &mut self.files {
            Some(files) => files,
            None => {
                let files = LogFiles::open(&self.folder)?;
                if let Some(first) = files.first_rotated_line()?.filter(|at| at.since(started_at()) > FIRST_LINE_WITHIN)
                {
                    self.jobs.lose_lines(first);
                }
                self.files.insert(files)
            }
        };
        let mut piece = [0; PIECE_BYTES];
        loop {
            match files.read(&mut piece)? {
                Next::End => return Ok(true),
                Next::Gap => {
                    self.lines = Lines::default();
                    self.jobs.lose_lines(now);
                }
                Next::Bytes(length) => self.lines.push(&piece[..length], |line| patterns.apply(&line, &mut self.jobs)),
            }
            if thread_time() >= until {
                return Ok(false);
            }
        }
    }
}

/// When the oldest of the measured containers started.
fn started_at(target: &Target) -> Moment {
    let processes = target.pids().ok().and_then(|pids| proc::read(&target.proc_root, &pids).ok()).unwrap_or_default();
    let age = oldest(&processes).and_then(|first| proc::age(&target.proc_root, first).ok());
    Moment::from(SystemTime::now()) - age.unwrap_or(Duration::MAX)
}
