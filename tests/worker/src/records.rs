//! The queue, and the record of every job and of all that workers noted.

use std::collections::VecDeque;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::job::Job;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub runs: Vec<Run>,
    pub notes: Vec<Note>,
    /// Jobs not yet taken, each for one worker, for those that match `PREFIX*`, or for any.
    pub queue: VecDeque<(Option<String>, Job)>,
    /// When a scaler last asked for the queue's length.
    pub last_counted: Option<SystemTime>,
    endless: Option<Job>,
}

/// One job that a worker started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    /// The pod's name, or `POD.NAME` for a worker given `--name`.
    pub worker: String,
    pub job: Option<Job>,
    pub started: SystemTime,
    pub finished: Option<SystemTime>,
    /// Its worker hung up or started again.
    pub abandoned: bool,
    pub asked_to_end: bool,
}

/// `up`, `signal TERM`, `intake stopped`, `hold refused`, `PUT /drain BODY`, or the text of a `note`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub worker: String,
    pub text: String,
    pub at: SystemTime,
}

/// What a test asks of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Push(Option<String>, Vec<Job>),
    Endless(Option<Job>),
    End(String),
    /// Drops the jobs that are queued for this worker.
    Forget(String),
    /// Empties the queue and ends every job that has no length.
    WindDown,
}

impl Run {
    pub fn pod(&self) -> &str {
        self.worker.split_once('.').map_or(&self.worker, |(pod, _)| pod)
    }

    pub fn is_running(&self) -> bool {
        self.finished.is_none() && !self.abandoned
    }
}

impl Records {
    pub fn apply(&mut self, command: Command) {
        match command {
            Command::Push(worker, jobs) => self.queue.extend(jobs.into_iter().map(|job| (worker.clone(), job))),
            Command::Endless(job) => self.endless = job,
            Command::End(worker) => self.ask_to_end(|run| run.worker == worker),
            Command::Forget(worker) => self.queue.retain(|(only, _)| only.as_ref() != Some(&worker)),
            Command::WindDown => {
                self.endless = None;
                self.queue.clear();
                self.ask_to_end(|run| run.job.is_some_and(|job| job.length.is_none()));
            }
        }
    }

    fn ask_to_end(&mut self, chosen: impl Fn(&Run) -> bool) {
        self.runs.iter_mut().filter(|run| chosen(run)).for_each(|run| run.asked_to_end = true);
    }

    fn next_for(&self, worker: &str) -> Option<usize> {
        let matches = |only: &String| only.strip_suffix('*').map_or(only == worker, |start| worker.starts_with(start));
        self.queue.iter().position(|(only, _)| only.as_ref().is_none_or(matches))
    }

    pub fn has_work_for(&self, worker: &str) -> bool {
        self.endless.is_some() || self.next_for(worker).is_some()
    }

    pub fn take(&mut self, worker: &str) -> Option<(String, Job)> {
        let job = self.next_for(worker).and_then(|at| self.queue.remove(at)).map(|(_, job)| job).or(self.endless)?;
        let id = format!("job-{}", self.runs.len());
        self.start(worker, &id, Some(job));
        Some((id, job))
    }

    pub fn start(&mut self, worker: &str, id: &str, job: Option<Job>) {
        let (id, worker, started) = (id.into(), worker.into(), SystemTime::now());
        self.runs.push(Run { id, worker, job, started, finished: None, abandoned: false, asked_to_end: false });
    }

    pub fn run_mut(&mut self, worker: &str, id: &str) -> Option<&mut Run> {
        self.runs.iter_mut().rfind(|run| run.id == id && run.worker == worker)
    }

    pub fn note(&mut self, worker: &str, text: &str) {
        if text == "up" {
            let earlier = self.runs.iter_mut().filter(|run| run.worker == worker && run.is_running());
            earlier.for_each(|run| run.abandoned = true);
        }
        self.notes.push(Note { worker: worker.into(), text: text.into(), at: SystemTime::now() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pushed_job_goes_once_and_only_to_its_worker() {
        let mut records = Records::default();
        records.apply(Command::Push(Some("a".into()), vec![Job::sleep()]));
        assert_eq!(records.take("b"), None);
        assert_eq!(records.take("a"), Some(("job-0".into(), Job::sleep())));
        assert_eq!(records.take("a"), None);
    }

    #[test]
    fn a_worker_that_starts_again_has_abandoned_its_own_jobs() {
        let mut records = Records::default();
        records.apply(Command::Endless(Some(Job::sleep())));
        records.take("a");
        records.take("b");
        records.note("a", "up");
        assert_eq!(records.runs.iter().map(Run::is_running).collect::<Vec<_>>(), [false, true]);
    }
}
