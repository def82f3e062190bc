//! A fixed number of threads for the reads of `/proc` that can block. A pod has one read at a time, so a stuck pod takes one.
//!
//! Waking a thread costs more than most reads do. So one thread takes all that are due, and their answers go back together.

use crate::probe::thread_time;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

const THREADS: usize = 4;
/// How long a slow read holds up the others, and their answers.
const PATIENCE: Duration = Duration::from_millis(20);

type Answer = Box<dyn FnOnce() + Send>;
type Read = Box<dyn FnOnce() -> Answer + Send>;

#[derive(Default)]
struct Queues {
    reads: VecDeque<Read>,
    running: usize,
    answers: Vec<Answer>,
}

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    to_threads: Condvar,
    /// A read has come to an empty queue, or a thread has found it empty.
    to_runtime: Notify,
}

impl Shared {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_for_ever(&self) {
        let mut queues = self.queues();
        loop {
            let Some(read) = queues.reads.pop_front() else {
                self.to_runtime.notify_one();
                queues = self.to_threads.wait(queues).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queues.running += 1;
            drop(queues);
            let answer = catch_unwind(AssertUnwindSafe(read));
            queues = self.queues();
            queues.running -= 1;
            queues.answers.extend(answer);
        }
    }

    async fn hand_out(self: Arc<Self>) {
        loop {
            let (answers, waiting, running) = {
                let mut queues = self.queues();
                (std::mem::take(&mut queues.answers), queues.reads.len(), queues.running)
            };
            answers.into_iter().for_each(|answer| answer());
            if waiting > 0 {
                self.to_threads.notify_one();
            }
            match waiting + running {
                0 => self.to_runtime.notified().await,
                _ => drop(timeout(PATIENCE, self.to_runtime.notified()).await),
            }
        }
    }
}

#[derive(Clone)]
pub struct Readers(Arc<Shared>);

impl std::fmt::Debug for Readers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Readers")
    }
}

impl Readers {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        for shared in std::iter::repeat_n(shared.clone(), THREADS) {
            std::thread::spawn(move || shared.read_for_ever());
        }
        tokio::spawn(shared.clone().hand_out());
        Self(shared)
    }

    /// Gives the result and the CPU time that it took, or an error if the read panics.
    pub fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<(T, Duration)> {
        let (answer, answered) = oneshot::channel();
        let mut queues = self.0.queues();
        if queues.reads.is_empty() {
            self.0.to_runtime.notify_one();
        }
        queues.reads.push_back(Box::new(move || {
            let (began, result) = (thread_time(), read());
            let took = thread_time() - began;
            Box::new(move || drop(answer.send((result, took))))
        }));
        answered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;

    #[tokio::test]
    async fn reads_that_hang_or_panic_hold_up_none_before_or_behind_them() {
        let readers = Readers::start();
        let before = readers.run(|| 1);
        let hang = |_| {
            let (release, released) = mpsc::channel::<()>();
            (release, readers.run(move || released.recv().is_err()))
        };
        let hung: Vec<_> = (1..THREADS).map(hang).collect();
        let (panicked, behind) = (readers.run(|| panic!("on purpose")), readers.run(|| 2));

        assert_eq!((before.await.unwrap().0, behind.await.unwrap().0), (1, 2));
        assert!(panicked.await.is_err());
        for (release, mut answer) in hung {
            assert!(answer.try_recv().is_err());
            drop(release);
            assert!(answer.await.unwrap().0);
        }
    }
}
