//! Bounds the load of the tests that run at once. They start in the order in which they asked.

use std::sync::{Condvar, LazyLock, Mutex};

use crate::settings::setting;

struct Queue {
    tickets: u64,
    serving: u64,
    in_use: usize,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { tickets: 0, serving: 0, in_use: 0 });
static CHANGED: Condvar = Condvar::new();

pub(crate) struct Share(usize);

/// A core carries ten light tests, or three clusters. Each cluster also takes some 30 of the user's inotify instances.
static CAPACITY: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    let inotify = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").ok();
    let by_inotify = inotify.and_then(|most| most.trim().parse().ok()).map_or(12, |most: usize| most / 10);
    setting("LOAD").map_or((cores * 10).min(by_inotify), |load| load.parse().expect("IDLEFIRST_TEST_LOAD is a number"))
});

pub(crate) fn take(weight: usize) -> Share {
    let weight = weight.min(*CAPACITY);
    let mut queue = QUEUE.lock().unwrap();
    let ticket = queue.tickets;
    queue.tickets += 1;
    queue = CHANGED.wait_while(queue, |queue| queue.serving != ticket || queue.in_use + weight > *CAPACITY).unwrap();
    queue.serving += 1;
    queue.in_use += weight;
    CHANGED.notify_all();
    Share(weight)
}

impl Drop for Share {
    fn drop(&mut self) {
        QUEUE.lock().unwrap().in_use -= self.0;
        CHANGED.notify_all();
    }
}
