//! The records over HTTP. Any program can keep its own record there, by any method:
//! `/start/POD/JOB`, `/finish/POD/JOB` and `/note/POD/TEXT`.

use std::time::{Duration, SystemTime};

use axum::extract::{Path, State};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use tokio::sync::watch;

use crate::job::Job;
use crate::records::{Command, Records, Run};

const OVERDUE: Duration = Duration::from_secs(5);

pub type SharedRecords = watch::Sender<Records>;

pub fn router(records: SharedRecords) -> Router {
    Router::new()
        .route("/start/{worker}/{job}", any(start))
        .route("/finish/{worker}/{job}", any(finish))
        .route("/note/{worker}/{text}", any(note_from_path))
        .route("/note/{worker}", post(note))
        .route("/wait/{worker}", post(wait_for_work))
        .route("/take/{worker}", post(take))
        .route("/attend/{worker}/{job}", post(attend))
        .route("/command", post(command))
        .route("/unfinished", get(unfinished))
        .route("/records", get(async |records: State<SharedRecords>| Json(records.borrow().clone())))
        .with_state(records)
}

async fn start(records: State<SharedRecords>, Path((worker, job)): Path<(String, String)>) {
    records.send_modify(|records| records.start(&worker, &job, None));
}

async fn finish(records: State<SharedRecords>, Path((worker, job)): Path<(String, String)>) {
    records.send_modify(|records| {
        if let Some(run) = records.run_mut(&worker, &job) {
            run.finished.get_or_insert_with(SystemTime::now);
        }
    });
}

async fn note_from_path(records: State<SharedRecords>, Path((worker, text)): Path<(String, String)>) {
    note(records, Path(worker), text).await;
}

async fn note(records: State<SharedRecords>, Path(worker): Path<String>, text: String) {
    records.send_modify(|records| records.note(&worker, &text));
}

/// As a broker counts its messages: those that wait, and those not yet acknowledged.
async fn unfinished(records: State<SharedRecords>) -> String {
    records.send_modify(|records| records.last_counted = Some(SystemTime::now()));
    let records = records.borrow();
    // A worker that dies just as it takes a job never hangs up on it.
    let is_overdue = |run: &Run| {
        run.job.and_then(|job| job.length).is_some_and(|length| run.started + length + OVERDUE < SystemTime::now())
    };
    let jobs = records.queue.len() + records.runs.iter().filter(|run| run.is_running() && !is_overdue(run)).count();
    serde_json::json!({"jobs": jobs}).to_string()
}

/// Waiting claims nothing, so a worker can take its hold before it takes the job.
async fn wait_for_work(records: State<SharedRecords>, Path(worker): Path<String>) {
    let _ = records.subscribe().wait_for(|records| records.has_work_for(&worker)).await;
}

async fn take(records: State<SharedRecords>, Path(worker): Path<String>) -> Json<Option<(String, Job)>> {
    let mut taken = None;
    records.send_modify(|records| taken = records.take(&worker));
    Json(taken)
}

/// Answers when the test ends the job. A worker that dies hangs up, which drops this future.
async fn attend(State(records): State<SharedRecords>, Path((worker, job)): Path<(String, String)>) {
    let mut changes = records.subscribe();
    let mut attendance = Attendance { records, worker, job, answered: false };
    let _ =
        changes.wait_for(|records| records.runs.iter().any(|run| run.id == attendance.job && run.asked_to_end)).await;
    attendance.answered = true;
}

struct Attendance {
    records: SharedRecords,
    worker: String,
    job: String,
    answered: bool,
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.records.send_modify(|records| {
            if let Some(run) = records.run_mut(&self.worker, &self.job) {
                run.abandoned |= !self.answered && run.finished.is_none();
            }
        });
    }
}

async fn command(records: State<SharedRecords>, body: String) -> Result<(), String> {
    let command: Command = serde_json::from_str(&body).map_err(|error| error.to_string())?;
    records.send_modify(|records| records.apply(command));
    Ok(())
}
