//! When a write may go out: busy first, within the node's rate, and never in a loop.

use crate::objects::keys;
use crate::objects::pod::{Pod, Strings};
use crate::objects::time::Moment;
use crate::retry::{doubled, retry_after};
use crate::status::ownership::{Write, plan_write};
use crate::work::State;
use std::time::Duration;

/// 20 writes a second for a node, and 60 at once. A third of those are kept for urgent ones.
const WRITE_EVERY: Duration = Duration::from_millis(50);
const BURST: u32 = 60;
const ROUTINE_BURST: u32 = 40;

/// A writer that keeps undoing ours is answered this seldom in the end.
const LAST_REPAIR: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WriteResult {
    Written,
    /// The pod has changed since it was read. Its next version is on the way.
    Conflict,
    /// The pod is gone, or a namesake has its place.
    Gone,
    /// Refused for this pod.
    Refused,
    /// The API server is unreachable or overloaded.
    Unavailable,
}

/// One node's rate limit.
#[derive(Clone, Debug, Default)]
pub struct WriteBudget {
    /// When the writes so far would have ended at the steady rate.
    paid_at: Moment,
    paused_until: Moment,
    outages: u32,
}

impl WriteBudget {
    pub fn ready_at(&self, urgent: bool) -> Moment {
        let burst = if urgent { BURST } else { ROUTINE_BURST };
        (self.paid_at - WRITE_EVERY * (burst - 1)).max(self.paused_until)
    }

    pub fn spend(&mut self, now: Moment) {
        self.paid_at = self.paid_at.max(now) + WRITE_EVERY;
    }

    pub fn note(&mut self, result: WriteResult, now: Moment, jitter: f64) {
        if result != WriteResult::Unavailable {
            self.outages = 0;
        } else if now >= self.paused_until {
            self.paused_until = now + retry_after(self.outages, jitter);
            self.outages += 1;
        }
    }
}

/// One pod's next write.
#[derive(Clone, Debug, Default)]
pub struct WriteQueue {
    wanted: Option<Strings>,
    next: Option<Write>,
    urgent: bool,
    /// The next write has something of our own to say, rather than answering another writer.
    news: bool,
    sending: bool,
    failures: u32,
    retry_at: Moment,
    awaits_pod: bool,
    repairs: u32,
    written_at: Moment,
}

impl WriteQueue {
    pub fn want(&mut self, pod: &Pod, annotations: Strings, news: bool) {
        self.wanted = Some(annotations);
        self.news |= news;
        self.plan(pod);
    }

    pub fn note_pod_changed(&mut self, pod: &Pod) {
        if std::mem::take(&mut self.awaits_pod) {
            self.retry_at = Moment::default();
        }
        self.plan(pod);
    }

    fn plan(&mut self, pod: &Pod) {
        self.next = self.wanted.as_ref().and_then(|wanted| plan_write(pod, wanted));
        self.urgent = self.next.as_ref().is_some_and(|write| {
            let gains = |key: &str, value: &str| {
                write.annotations.get(key).is_some_and(|new| new == value) && pod.annotation(key) != Some(value)
            };
            gains(keys::STATE, State::Busy.name()) || keys::PROTECTION.iter().any(|(key, value)| gains(key, value))
        });
    }

    /// When the next write may go, and whether it is urgent: it says busy, or protects.
    pub fn due(&self) -> Option<(Moment, bool)> {
        if self.next.is_none() || self.sending {
            return None;
        }
        let repair_at = match self.repairs {
            repairs if repairs > 0 && !self.news => self.written_at + doubled(repairs, LAST_REPAIR),
            _ => Moment::default(),
        };
        Some((self.retry_at.max(repair_at), self.urgent))
    }

    pub fn send(&mut self, now: Moment) -> Option<Write> {
        let write = self.next.clone()?;
        self.sending = true;
        // The apply that follows a removal of copies is the same news.
        if self.news && !write.copies.is_empty() {
            return Some(write);
        }
        if !std::mem::take(&mut self.news) && self.failures == 0 {
            self.repairs = if now.since(self.written_at) > LAST_REPAIR * 2 { 1 } else { self.repairs + 1 };
        }
        Some(write)
    }

    /// `stale` is whether the pod has a newer version by now than the write was planned from.
    pub fn note(&mut self, result: WriteResult, stale: bool, now: Moment, jitter: f64) {
        self.sending = false;
        if result == WriteResult::Written {
            self.failures = 0;
            self.written_at = now;
            return;
        }
        self.awaits_pod = result == WriteResult::Conflict;
        self.retry_at = if self.awaits_pod && stale { now } else { now + retry_after(self.failures, jitter) };
        self.failures += 1;
        self.news = true;
    }

    /// Whether a write is waiting or in flight.
    pub fn has_next(&self) -> bool {
        self.next.is_some() || self.sending
    }

    /// Whether the last write failed.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retry::LONGEST;
    use crate::testing::{at, strings};

    fn queue(state: &str) -> WriteQueue {
        let mut queue = WriteQueue::default();
        queue.want(&Pod::default(), strings(&[(keys::STATE, state)]), true);
        queue
    }

    #[test]
    fn only_busy_is_urgent() {
        assert_eq!(["busy", "idle", "unknown"].map(|state| queue(state).due().unwrap().1), [true, false, false]);
    }

    #[test]
    fn routine_writes_keep_to_the_rate_and_leave_room_for_urgent_ones() {
        let (mut budget, mut now) = (WriteBudget::default(), at(0));
        for _ in 0..240 {
            now = now.max(budget.ready_at(false));
            budget.spend(now);
            assert!(budget.ready_at(true) <= now);
        }
        assert_eq!(now, at(10));
    }

    #[test]
    fn an_outage_pauses_each_node_for_its_own_time_and_a_refusal_pauses_none() {
        let resumes = |result, jitter| {
            let (mut budget, mut now) = (WriteBudget::default(), at(0));
            for _ in 0..10 {
                budget.note(result, now, jitter);
                now = now.max(budget.ready_at(true));
            }
            budget.note(result, now, jitter);
            budget.ready_at(true).since(now)
        };
        assert_eq!(resumes(WriteResult::Unavailable, 0.0), LONGEST / 4);
        assert_eq!(resumes(WriteResult::Unavailable, 1.0), LONGEST);
        assert_eq!(resumes(WriteResult::Refused, 1.0), Duration::ZERO);
    }

    #[test]
    fn a_conflict_is_retried_as_soon_as_the_newer_pod_is_in() {
        let mut queue = queue("busy");
        queue.send(at(0));
        assert_eq!(queue.due(), None);
        queue.note(WriteResult::Conflict, false, at(0), 1.0);
        assert!(queue.due().unwrap().0 > at(0));
        queue.note_pod_changed(&Pod::default());
        assert!(queue.due().unwrap().0 <= at(0));
    }

    #[test]
    fn a_writer_that_keeps_removing_our_keys_is_answered_ever_more_seldom_but_news_is_not_held_up() {
        let (mut queue, mut now, mut writes) = (queue("idle"), at(0), 0);
        while now < at(3600) {
            queue.send(now);
            queue.note(WriteResult::Written, false, now, 1.0);
            queue.note_pod_changed(&Pod::default());
            now = now.max(queue.due().unwrap().0);
            writes += 1;
        }
        assert!(writes < 25, "{writes}");
        queue.want(&Pod::default(), strings(&[(keys::STATE, "busy")]), true);
        assert_eq!(queue.due(), Some((Moment::default(), true)));
    }
}
