//! The book over HTTP. Any program can keep its own record there, by any method:
//! `/start/POD/JOB`, `/finish/POD/JOB` and `/note/POD/TEXT`.

use std::time::SystemTime;

use axum::extract::{Path, State};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use tokio::sync::watch;

use crate::book::{Book, Command};
use crate::job::Job;

pub type SharedBook = watch::Sender<Book>;

pub fn router(book: SharedBook) -> Router {
    Router::new()
        .route("/start/{worker}/{job}", any(start))
        .route("/finish/{worker}/{job}", any(finish))
        .route("/note/{worker}/{text}", any(note_from_path))
        .route("/note/{worker}", post(note))
        .route("/wait/{worker}", post(wait_for_work))
        .route("/take/{worker}", post(take))
        .route("/attend/{worker}/{job}", post(attend))
        .route("/command", post(command))
        .route("/book", get(async |book: State<SharedBook>| Json(book.borrow().clone())))
        .with_state(book)
}

async fn start(book: State<SharedBook>, Path((worker, job)): Path<(String, String)>) {
    book.send_modify(|book| book.start(&worker, &job, None));
}

async fn finish(book: State<SharedBook>, Path((worker, job)): Path<(String, String)>) {
    book.send_modify(|book| {
        if let Some(run) = book.run_mut(&worker, &job) {
            run.finished.get_or_insert_with(SystemTime::now);
        }
    });
}

async fn note_from_path(book: State<SharedBook>, Path((worker, text)): Path<(String, String)>) {
    note(book, Path(worker), text).await;
}

async fn note(book: State<SharedBook>, Path(worker): Path<String>, text: String) {
    book.send_modify(|book| book.note(&worker, &text));
}

/// Waiting claims nothing, so a worker can take its hold before it takes the job.
async fn wait_for_work(book: State<SharedBook>, Path(worker): Path<String>) {
    let _ = book.subscribe().wait_for(|book| book.has_work_for(&worker)).await;
}

async fn take(book: State<SharedBook>, Path(worker): Path<String>) -> Json<Option<(String, Job)>> {
    let mut taken = None;
    book.send_modify(|book| taken = book.take(&worker));
    Json(taken)
}

/// Answers when the test ends the job. A worker that dies hangs up, which drops this future.
async fn attend(State(book): State<SharedBook>, Path((worker, job)): Path<(String, String)>) {
    let mut changes = book.subscribe();
    let mut attendance = Attendance { book, worker, job, answered: false };
    let _ = changes.wait_for(|book| book.runs.iter().any(|run| run.id == attendance.job && run.asked_to_end)).await;
    attendance.answered = true;
}

struct Attendance {
    book: SharedBook,
    worker: String,
    job: String,
    answered: bool,
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.book.send_modify(|book| {
            if let Some(run) = book.run_mut(&self.worker, &self.job) {
                run.abandoned |= !self.answered && run.finished.is_none();
            }
        });
    }
}

async fn command(book: State<SharedBook>, body: String) -> Result<(), String> {
    let command: Command = serde_json::from_str(&body).map_err(|error| error.to_string())?;
    book.send_modify(|book| book.apply(command));
    Ok(())
}
