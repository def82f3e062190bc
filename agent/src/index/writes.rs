//! Which pod's write goes out next: urgent ones first, within the node's rate.

use super::Index;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::status::ownership::Write;
use idlefirst_core::status::pacing::WriteResult;

/// Writes in flight. Routine ones leave room, so that a slow API server does not hold up an urgent one.
const AT_ONCE: usize = 8;
const ROUTINE_AT_ONCE: usize = 4;

#[derive(Debug)]
pub enum NextWrite {
    Now(PodWrite),
    At(Moment),
}

#[derive(Debug)]
pub struct PodWrite {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub write: Write,
    /// Of the pod that it was planned from.
    resource_version: String,
    /// The pod's last write failed too.
    pub is_retry: bool,
}

impl Index {
    /// A write that is handed out must come back through `note_write`.
    pub fn next_write(&mut self, in_flight: usize, now: Moment) -> Option<NextWrite> {
        let waiting = self.pods.values_mut().filter_map(|entry| {
            let (due, urgent) = entry.writes.due()?;
            let has_room = in_flight < if urgent { AT_ONCE } else { ROUTINE_AT_ONCE };
            has_room.then(|| (due.max(self.budget.ready_at(urgent)).max(now), urgent, entry))
        });
        let (at, _, entry) = waiting.min_by_key(|(at, urgent, _)| (*at, !urgent))?;
        if at > now {
            return Some(NextWrite::At(at));
        }
        let (write, pod) = (entry.writes.send(now)?, &entry.pod.metadata);
        self.budget.spend(now);
        Some(NextWrite::Now(PodWrite {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            write,
            resource_version: pod.resource_version.clone(),
            is_retry: entry.writes.is_failing(),
        }))
    }

    /// `answer` is the pod as written, or why it was not. `jitter` is from 0 to 1.
    pub fn note_write(&mut self, sent: &PodWrite, answer: Result<Pod, WriteResult>, now: Moment, jitter: f64) {
        let result = answer.as_ref().map_or_else(|failure| *failure, |_| WriteResult::Written);
        self.counters.note_write(result);
        self.budget.note(result, now, jitter);
        self.with(&sent.uid, now, |entry, context| {
            let stale = entry.pod.metadata.resource_version != sent.resource_version;
            entry.writes.note(result, stale, now, jitter);
            if let Ok(written) = answer {
                entry.update(written, context);
            }
        });
    }
}
