//! How long a container's threads have waited for a core, from each one's `schedstat`.
//!
//! A cgroup has no such sum: `cpu.pressure` counts the time in which any thread waited, so it adds one core at most.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use idlefirst_core::work::demand::ThreadTime;
use procfs_core::FromRead;
use procfs_core::process::Schedstat;

/// Read in one round. With more threads than this, the ones that run are followed and the rest take turns.
pub const MOST_READ: usize = 256;
const MOST_FOLLOWED: usize = MOST_READ * 3 / 4;
const MOST_LISTED: usize = 8192;

/// A process and one of its threads.
type Id = (u32, u32);

#[derive(Clone, Copy, Debug)]
struct Seen {
    total: ThreadTime,
    /// How long it ran in the last round. None after its first read.
    ran: Option<Duration>,
}

/// What the last round saw.
#[derive(Debug, Default)]
pub struct Threads {
    seen: BTreeMap<Id, Seen>,
    /// It read every thread, so one that it lacks has started since.
    saw_all: bool,
    /// The last thread that had its turn.
    turn: Id,
}

impl Threads {
    /// What the threads of these processes have done since the last call: nothing at the first, and nothing on a
    /// kernel that keeps no such counters.
    pub fn read(&mut self, proc_root: &Path, pids: &[u32]) -> ThreadTime {
        let listed = list(proc_root, pids);
        let sees_all = listed.len() <= MOST_READ;
        let chosen = if sees_all { listed } else { self.choose(listed) };
        let (mut sum, mut seen) = (ThreadTime::default(), BTreeMap::new());
        for id in chosen {
            let Some(total) = counters(proc_root, id) else { continue };
            let before = self.seen.get(&id).map(|seen| seen.total).or(self.saw_all.then(ThreadTime::default));
            // Counters that fell are those of a new thread with the same number.
            let since = before.and_then(|before| {
                let (ran, waited) = (total.ran.checked_sub(before.ran)?, total.waited.checked_sub(before.waited)?);
                Some(ThreadTime { ran, waited })
            });
            if let Some(since) = since {
                sum = ThreadTime { ran: sum.ran + since.ran, waited: sum.waited + since.waited };
            }
            seen.insert(id, Seen { total, ran: since.map(|since| since.ran) });
        }
        self.saw_all = sees_all && !seen.is_empty();
        self.seen = seen;
        sum
    }

    fn choose(&mut self, mut listed: Vec<Id>) -> Vec<Id> {
        listed.sort_unstable();
        // A first read shows nothing by itself, so each thread gets a second.
        let worth =
            |id: &Id| self.seen.get(id).map_or(Duration::ZERO, |seen| seen.ran.unwrap_or(Duration::from_millis(1)));
        let mut chosen: Vec<Id> = listed.iter().copied().filter(|id| !worth(id).is_zero()).collect();
        chosen.sort_by_key(|id| std::cmp::Reverse(worth(id)));
        chosen.truncate(MOST_FOLLOWED);
        let (had_turn, waiting) = listed.split_at(listed.partition_point(|id| *id <= self.turn));
        let room = (MOST_READ - chosen.len()).min(MOST_READ / 2);
        let turns: Vec<Id> =
            waiting.iter().chain(had_turn).copied().filter(|id| !chosen.contains(id)).take(room).collect();
        self.turn = turns.last().copied().unwrap_or_default();
        chosen.extend(turns);
        chosen
    }
}

fn list(proc_root: &Path, pids: &[u32]) -> Vec<Id> {
    let threads_of = |&pid: &u32| {
        // Listing costs as much as reading, so with very many processes each one's main thread stands for it.
        let entries = (pids.len() <= MOST_READ).then(|| fs::read_dir(proc_root.join(format!("{pid}/task"))));
        let main = entries.is_none().then_some(pid);
        let names = entries.into_iter().flatten().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).chain(main).map(move |thread| (pid, thread))
    };
    pids.iter().flat_map(threads_of).take(MOST_LISTED).collect()
}

fn counters(proc_root: &Path, (pid, thread): Id) -> Option<ThreadTime> {
    let stat = Schedstat::from_file(proc_root.join(format!("{pid}/task/{thread}/schedstat"))).ok()?;
    Some(ThreadTime { ran: Duration::from_nanos(stat.sum_exec_runtime), waited: Duration::from_nanos(stat.run_delay) })
}
