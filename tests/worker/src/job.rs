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
        let (threads, step): (_, fn()) = match self.work {
            Work::Sleep => (0, || ()),
            Work::Light => (1, light_step),
            Work::Spin(threads) => (threads, || spin(Duration::from_millis(10))),
        };
        for _ in 0..threads {
            let alive = Arc::downgrade(&alive);
            thread::spawn(move || {
                while alive.strong_count() > 0 {
                    step();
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

/// Counts time on a core, not on the clock, so that the job stays visible on a crowded machine.
fn light_step() {
    let (start, used) = (Instant::now(), thread_cpu_time());
    while thread_cpu_time() - used < Duration::from_millis(15) {
        spin(Duration::from_millis(1));
    }
    thread::sleep(Duration::from_millis(110).saturating_sub(start.elapsed()));
}

pub fn thread_cpu_time() -> Duration {
    let counters = std::fs::read_to_string("/proc/thread-self/schedstat").expect("the kernel keeps scheduler counters");
    Duration::from_nanos(counters.split(' ').next().and_then(|nanos| nanos.parse().ok()).expect("a number comes first"))
}
