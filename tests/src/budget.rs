//! Limits the load of the tests that run at once.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::{Condvar, LazyLock, Mutex};
use std::time::Instant;

use crate::millis;
use crate::settings::{repository, setting};

/// Tests start in this order, and within it by name, which brings a group's together. The long ones come first, so that
/// the run does not end on one, and the shared cluster does not idle beside them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// It needs the whole machine. In any later place it would keep the others waiting while the machine empties.
    Alone,
    Private,
    Shared,
}

struct Queue {
    waiting: BTreeSet<(Kind, String)>,
    in_use: usize,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { waiting: BTreeSet::new(), in_use: 0 });
static CHANGED: Condvar = Condvar::new();

pub(crate) struct Share {
    name: String,
    weight: usize,
    taken: Instant,
}

/// A core carries ten light tests, or three clusters. Each cluster also takes some 30 of the user's inotify instances.
static CAPACITY: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    let inotify = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").ok();
    let by_inotify = inotify.and_then(|most| most.trim().parse().ok()).map_or(12, |most: usize| most / 10);
    setting("LOAD").map_or((cores * 10).min(by_inotify), |load| load.parse().expect("IDLEFIRST_TEST_LOAD is a number"))
});

pub(crate) fn take(kind: Kind, name: &str, weight: usize) -> Share {
    let (kind, weight) = if weight >= *CAPACITY { (Kind::Alone, *CAPACITY) } else { (kind, weight) };
    let ticket = (kind, name.to_owned());
    QUEUE.lock().unwrap().waiting.insert(ticket.clone());
    // The test runner is still starting the others.
    std::thread::sleep(millis(500));
    let must_wait = |queue: &mut Queue| queue.waiting.first() != Some(&ticket) || queue.in_use + weight > *CAPACITY;
    let mut queue = CHANGED.wait_while(QUEUE.lock().unwrap(), must_wait).unwrap();
    queue.waiting.remove(&ticket);
    queue.in_use += weight;
    CHANGED.notify_all();
    Share { name: ticket.1, weight, taken: Instant::now() }
}

impl Drop for Share {
    fn drop(&mut self) {
        QUEUE.lock().unwrap().in_use -= self.weight;
        CHANGED.notify_all();
        // Seconds times weight is what a test adds to a run, which shows what to move out of `make test`.
        let line = format!("{}\t{}\t{}\n", self.taken.elapsed().as_secs(), self.weight, self.name);
        let costs = File::options().create(true).append(true).open(repository("target/test-costs.tsv"));
        let _ = costs.and_then(|mut costs| costs.write_all(line.as_bytes()));
    }
}
