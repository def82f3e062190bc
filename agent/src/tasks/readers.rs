//! A fixed number of threads for the reads of `/proc` that can block. A pod has one read at a time, so a stuck pod takes one.

use idlefirst_sources::probe::thread_time;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use tokio::sync::oneshot;

const THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Readers(mpsc::Sender<Job>);

impl Readers {
    pub fn start() -> Self {
        let (queue, waiting) = mpsc::channel::<Job>();
        let waiting = Arc::new(Mutex::new(waiting));
        for waiting in std::iter::repeat_n(waiting, THREADS) {
            let next = move || waiting.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            std::thread::spawn(move || {
                std::iter::from_fn(next).for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))))
            });
        }
        Self(queue)
    }

    /// Gives the result and the CPU time that it took, or an error if the read panics.
    pub fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<(T, Duration)> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Box::new(move || {
            let (began, result) = (thread_time(), read());
            let _ = answer.send((result, thread_time() - began));
        }));
        answered
    }
}
