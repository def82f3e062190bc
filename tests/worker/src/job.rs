//! What a job does, and for how long.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    work: Work,
    /// With none, it runs until the test ends it.
    pub length: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Work {
    Sleep,
    Light,
    Spin(usize),
}

/// The job's threads run until this is dropped.
pub struct Running {
    _alive: Arc<()>,
}

impl Job {
    /// Uses no CPU, so only a gauge or a hold shows it.
    pub fn sleep() -> Self {
        Self { work: Work::Sleep, length: None }
    }

    /// Uses about 150m of CPU.
    pub fn light() -> Self {
        Self { work: Work::Light, length: None }
    }

    /// Uses a whole core for each thread.
    pub fn spin(threads: usize) -> Self {
        Self { work: Work::Spin(threads), length: None }
    }

    pub fn lasting(self, length: Duration) -> Self {
        Self { length: Some(length), ..self }
    }

    pub fn start(self) -> Running {
        let alive = Arc::new(());
        let (threads, rest) = match self.work {
            Work::Sleep => (0, Duration::ZERO),
            Work::Light => (1, Duration::from_millis(85)),
            Work::Spin(threads) => (threads, Duration::ZERO),
        };
        for _ in 0..threads {
            let alive = Arc::downgrade(&alive);
            thread::spawn(move || {
                while alive.strong_count() > 0 {
                    spin(Duration::from_millis(15));
                    thread::sleep(rest);
                }
            });
        }
        Running { _alive: alive }
    }
}

pub fn spin(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}
