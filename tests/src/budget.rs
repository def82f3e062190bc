//! Bounds the load of the tests that run at once. They start in the order in which they asked.

use std::sync::{Condvar, Mutex};

struct Queue {
    tickets: u64,
    serving: u64,
    in_use: usize,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { tickets: 0, serving: 0, in_use: 0 });
static CHANGED: Condvar = Condvar::new();

pub(crate) struct Share(usize);

/// Two cores carry eight light tests, or two clusters and two light tests. The kernel's default inotify limits allow
/// few more clusters on any machine.
fn capacity() -> usize {
    std::thread::available_parallelism().map_or(4, |cores| cores.get() * 4).min(12)
}

pub(crate) fn take(weight: usize) -> Share {
    let weight = weight.min(capacity());
    let mut queue = QUEUE.lock().unwrap();
    let ticket = queue.tickets;
    queue.tickets += 1;
    queue = CHANGED.wait_while(queue, |queue| queue.serving != ticket || queue.in_use + weight > capacity()).unwrap();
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
