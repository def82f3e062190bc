//! Tells a long poll from a call. A poll is sent again as soon as it has timed out, so it comes at an even pace.

use crate::objects::time::Moment;
use std::time::Duration;

/// A counter or a time stamp in a request changes its size by a few bytes.
pub(super) const SIZE_SLACK: u64 = 16;
const TIME_SLACK: Duration = Duration::from_millis(300);
/// How long after a poll's usual end it may still show, since a pod is read each second.
const READ_GAP: Duration = Duration::from_millis(1500);
const MOST_KEPT: usize = 256;

/// A request that the pod has sent, and that has had no answer yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub connection: u64,
    pub port: u16,
    pub bytes: u64,
    pub began: Moment,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    call: Call,
    last_seen: Moment,
    /// From the start of the call that it followed.
    period: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Polls {
    recent: Vec<Seen>,
    /// The latest of each kind of poll, with its period.
    known: Vec<(Call, Duration)>,
}

impl Call {
    fn is_like(&self, other: &Self) -> bool {
        self.port == other.port && self.bytes.abs_diff(other.bytes) <= SIZE_SLACK
    }

    fn is(&self, other: &Self) -> bool {
        self.connection == other.connection && self.began.since(other.began) < TIME_SLACK
    }
}

impl Polls {
    /// Takes all the calls that are open now, and gives those that are no polls.
    pub fn work_among(&mut self, open: Vec<Call>, now: Moment) -> Vec<Call> {
        let (mut ended, mut seen): (Vec<_>, Vec<_>) =
            self.recent.drain(..).partition(|seen| !open.iter().any(|call| call.is(&seen.call)));
        seen.iter_mut().for_each(|seen| seen.last_seen = now);
        for call in open.iter().take(MOST_KEPT) {
            if seen.iter().all(|seen| !call.is(&seen.call)) {
                let before = ended.iter().position(|before| follows(call, before)).map(|index| ended.remove(index));
                let period = before.map(|before| call.began.since(before.call.began));
                if let Some((period, earlier)) = period.zip(before.and_then(|before| before.period))
                    && period.abs_diff(earlier) <= TIME_SLACK.max(period / 20)
                {
                    self.known.retain(|(known, _)| !known.is_like(call));
                    self.known.insert(0, (*call, period));
                    self.known.truncate(MOST_KEPT);
                }
                seen.push(Seen { call: *call, last_seen: now, period });
            }
        }
        ended.retain(|ended| now.since(ended.last_seen) <= ended.last_seen.since(ended.call.began) + READ_GAP);
        self.recent = seen.into_iter().chain(ended).take(MOST_KEPT).collect();
        let is_poll = |call: &Call| {
            self.known.iter().any(|(poll, period)| call.is_like(poll) && now.since(call.began) < *period + READ_GAP)
        };
        open.into_iter().filter(|call| !is_poll(call)).collect()
    }
}

/// Finds the poll of a worker that nobody has described. One that never times out has no pace to be told by.
///
/// A worker must fetch before it can work. So unless it plainly fetches in another way, the first calls that it waits for are
/// its polls. If they were a job's, such jobs only lose the time that stock Kubernetes would not have given them either.
#[derive(Clone, Debug, Default)]
pub struct FirstCalls(Option<Vec<Call>>);

impl FirstCalls {
    /// Gives those of `open` that are not like the first.
    pub fn work_among(&mut self, mut open: Vec<Call>, fetches_otherwise: bool, now: Moment) -> Vec<Call> {
        if self.0.is_none() && fetches_otherwise {
            self.0 = Some(Vec::new());
        } else if self.0.is_none() && open.iter().any(|call| now.since(call.began) > READ_GAP) {
            self.0 = Some(open.clone());
        }
        // A connection's first request is longer than the rest, by its handshake.
        let is_poll = |call: &Call, first: &Call| call.is_like(first) || call.connection == first.connection;
        open.retain(|call| self.0.as_ref().is_some_and(|all| !all.iter().any(|first| is_poll(call, first))));
        open
    }

    /// Whatever the worker waits for from now on is no poll.
    pub fn settle(&mut self) {
        self.0.get_or_insert_default();
    }

    pub fn is_settled(&self) -> bool {
        self.0.is_some()
    }
}

/// A connection's first request holds its handshake too, so on one connection the sizes need not agree.
fn follows(call: &Call, before: &Seen) -> bool {
    let is_soon = call.began.since(before.last_seen) <= before.last_seen.since(before.call.began) + READ_GAP;
    is_soon && (call.is_like(&before.call) || (call.connection == before.call.connection && before.period.is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    /// Each call is its connection, its bytes, and its first and last second. Gives the work at each second.
    fn work(calls: &[(u64, u64, u64, u64)]) -> String {
        let mut polls = Polls::default();
        let at_second = |second| {
            let open = calls.iter().filter(|(.., from, to)| (*from..*to).contains(&second));
            let open = open.map(|&(connection, bytes, from, _)| Call { connection, port: 443, bytes, began: at(from) });
            polls.work_among(open.collect(), at(second)).len().to_string()
        };
        (0..20).map(at_second).collect()
    }

    #[test]
    fn the_first_call_is_a_poll_unless_the_worker_fetches_in_another_way() {
        let call = |connection, bytes| Call { connection, port: 443, bytes, began: at(0) };
        for (fetches_otherwise, expected) in [(false, vec![call(3, 300)]), (true, vec![call(2, 900), call(3, 300)])] {
            let mut first = FirstCalls::default();
            first.work_among(vec![call(1, 900)], fetches_otherwise, at(5));
            assert_eq!(first.work_among(vec![call(2, 900), call(3, 300)], false, at(900)), expected);
        }
    }

    #[test]
    fn a_call_that_repeats_at_an_even_pace_is_no_work() {
        let polls = [(1, 2900, 0, 4), (1, 900, 4, 8), (1, 901, 8, 12), (1, 900, 12, 16), (1, 900, 16, 20)];
        let on_new_connections = [(1, 900, 0, 4), (2, 900, 4, 8), (3, 900, 8, 12), (4, 900, 12, 16), (5, 900, 16, 20)];
        for (name, calls, expected) in [
            ("a long poll", &polls[..], "11111111000000000000"),
            ("the same with no keep-alive", &on_new_connections, "11111111000000000000"),
            ("a job's call beside it", &[&polls[..], &[(2, 300, 13, 18)]].concat(), "11111111000001111100"),
            (
                "a call of its size that lasts longer",
                &[&polls[..3], &[(1, 900, 12, 20)]].concat(),
                "11111111000000000011",
            ),
            (
                "jobs of uneven lengths",
                &[(1, 300, 0, 3), (1, 300, 3, 9), (1, 300, 9, 13), (1, 300, 13, 20)],
                "11111111111111111111",
            ),
            (
                "jobs on a schedule",
                &[(1, 300, 0, 1), (1, 300, 6, 7), (1, 300, 12, 13), (1, 300, 18, 19)],
                "10000010000010000010",
            ),
        ] {
            assert_eq!(work(calls), expected, "{name}");
        }
    }
}
