//! Whether a TCP connection has a request in flight, from the kernel's counters alone. That works under TLS too.

use crate::objects::time::Moment;
use std::time::Duration;

/// The kernel keeps these times in ticks of up to this length.
const TICK: Duration = Duration::from_millis(10);
/// What HTTP/2 sends to keep house, plain and under TLS: a settings ack, a window update, a ping, or the last two.
const HOUSEKEEPING_BYTES: [u64; 6] = [9, 13, 17, 30, 35, 39];
/// A WebSocket's pong is no longer.
const PONG_BYTES: u64 = 16;
/// A request that is only inferred from a tie counts for this long.
const INFERRED_FOR: Duration = Duration::from_secs(60);
const LEAST_STREAM_GAP: Duration = Duration::from_secs(2);
const LONGEST_STREAM_GAP: Duration = Duration::from_secs(60);
/// No poll, heartbeat or log line moves this much between two readings.
const BULK_BYTES: u64 = 32 * 1024;

/// One direction of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub bytes: u64,
    pub segments: u32,
    pub silent_for: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// From the client, and from the server.
    pub asked: Flow,
    pub answered: Flow,
    /// Data has been written here, and has yet to reach the other end.
    pub is_sending: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Turn {
    #[default]
    Answered,
    Asked,
    ProbablyAsked,
}

/// One connection, followed from sample to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exchange {
    last: Counters,
    turn: Turn,
    answered_at: Moment,
    /// Between the last two parts of the answer, once it has had two.
    stream_gap: Option<Duration>,
    /// Samples in a row that each brought a new request.
    streak: u8,
    /// The pod is the client. What a client also does at rest, such as polling, is not work.
    is_call: bool,
    /// The sizes of the last request, and of the last part of an answer.
    pub asked_bytes: u64,
    answered_bytes: u64,
}

impl Exchange {
    pub fn of_call() -> Self {
        Self { is_call: true, ..Self::default() }
    }

    /// How long its work has lasted, or None if it has none.
    pub fn observe(&mut self, now: Counters, at: Moment) -> Option<Duration> {
        let Counters { asked, answered, is_sending } = now;
        let last = std::mem::replace(&mut self.last, now);
        let (more_asked, more_answered) =
            (asked.bytes.saturating_sub(last.asked.bytes), answered.bytes.saturating_sub(last.answered.bytes));
        let is_housekeeping = last.answered.bytes > 0 && HOUSEKEEPING_BYTES.contains(&more_asked);
        let is_request = more_asked > 0
            && !is_housekeeping
            && (more_asked > PONG_BYTES || last.answered.bytes == 0 || more_answered == 0);
        self.streak = if is_request { self.streak.saturating_add(1) } else { 0 };
        let answered_at = at - answered.silent_for;
        if is_request {
            let more = |now: Flow, last: Flow| now.segments.wrapping_sub(last.segments);
            let (was_asked, asked_parts) = (self.turn != Turn::Answered, more(asked, last.asked));
            let answered_parts = more(answered, last.answered);
            // A client that only ever writes is sending a log.
            let is_one_way = self.is_call && answered.bytes == 0 && last.asked.bytes > 0;
            let is_ahead = match self.is_call {
                true => asked_parts + u32::from(was_asked) > answered_parts,
                false => was_asked || asked_parts > answered_parts,
            };
            self.asked_bytes = more_asked;
            self.turn = match () {
                () if is_one_way => Turn::Answered,
                () if more_answered == 0 || asked.silent_for + TICK < answered.silent_for => Turn::Asked,
                () if answered.silent_for + TICK < asked.silent_for => Turn::Answered,
                // A client that sends its next request at once does so within the tick of the answer.
                () if is_ahead => Turn::ProbablyAsked,
                () => Turn::Answered,
            };
            self.stream_gap = None;
        } else if more_answered > 0 && !(is_housekeeping && HOUSEKEEPING_BYTES.contains(&more_answered)) {
            let gap = answered_at.since(self.answered_at);
            // A database's monitor connection gets the same answer every few seconds.
            let is_heartbeat = self.is_call && more_answered == self.answered_bytes && gap > LEAST_STREAM_GAP;
            self.stream_gap = (self.turn == Turn::Answered && last.asked.bytes > 0 && !is_heartbeat).then_some(gap);
            self.turn = Turn::Answered;
        } else if is_housekeeping && self.turn == Turn::ProbablyAsked {
            // A ping is no sign of a request, and would renew one that was only inferred for as long as the channel lasts.
            self.turn = Turn::Answered;
        }
        if more_answered > 0 {
            (self.answered_at, self.answered_bytes) = (answered_at, more_answered);
        }
        let is_streaming = self
            .stream_gap
            .is_some_and(|gap| answered.silent_for < (gap * 3).clamp(LEAST_STREAM_GAP, LONGEST_STREAM_GAP));
        let is_in_steady_use = self.streak > 2 && (!self.is_call || more_asked + more_answered >= BULK_BYTES);
        match self.turn {
            _ if is_streaming || is_in_steady_use => Some(Duration::MAX),
            Turn::Asked => Some(asked.silent_for),
            Turn::ProbablyAsked if asked.silent_for < INFERRED_FOR => Some(asked.silent_for),
            _ => is_sending.then_some(asked.silent_for),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    /// Each message is its millisecond and its bytes, which are negative from the server. Gives a letter for each second.
    fn work(mut exchange: Exchange, messages: &[(u64, i64)], seconds: u64) -> String {
        let sample = |second: u64| {
            let flow = |sign: i64| {
                let sent = || messages.iter().filter(|(at, bytes)| *at <= second * 1000 && bytes.signum() == sign);
                let silent_for = Duration::from_millis(second * 1000 - sent().map(|(at, _)| *at).max().unwrap_or(0));
                Flow {
                    bytes: sent().map(|(_, bytes)| bytes.unsigned_abs()).sum(),
                    segments: sent().count() as u32,
                    silent_for,
                }
            };
            let counters = Counters { asked: flow(1), answered: flow(-1), is_sending: false };
            if exchange.observe(counters, at(second)).is_some() { 'W' } else { '.' }
        };
        (1..=seconds).map(sample).collect()
    }

    #[test]
    fn a_request_is_work_until_it_is_answered_in_full() {
        for (name, messages, expected) in [
            ("a silent client", &[][..], "........"),
            ("a quick answer", &[(500, 80), (501, -200)], "........"),
            ("headers and body apart", &[(500, 80), (501, -200), (502, -900)], "........"),
            ("a slow answer", &[(500, 80), (3500, -200)], "WWW....."),
            ("keep-alive", &[(100, 80), (101, -200), (2500, 80), (5500, -200)], "..WWW..."),
            ("one request after another", &[(500, 80), (2500, -200), (2501, 80), (5500, -200)], "WWWWW..."),
            ("a stream", &[(500, 80), (501, -200), (1500, -20), (2500, -20), (3500, -20)], ".WWWWW.."),
            ("HTTP/2 at rest", &[(500, 80), (501, -200), (1500, 13), (3500, 17), (3501, -17)], "........"),
            (
                "a ping during a request",
                &[(100, 80), (101, -50), (1500, 80), (2500, 17), (2501, -17), (5500, -200)],
                ".WWWW...",
            ),
            (
                "a quick call, and then keepalives",
                &[(100, 80), (105, 40), (106, -90), (2500, 17), (2501, -17)],
                "WW......",
            ),
            ("a WebSocket that is pinged", &[(500, 200), (501, -130), (2500, -6), (2501, 10)], "..WWWWWW"),
        ] {
            assert_eq!(work(Exchange::default(), messages, 8), expected, "{name}");
        }
    }

    #[test]
    fn what_a_client_does_at_rest_is_no_call() {
        let each_second = |first: u64, answer_after: u64, bytes: i64| {
            (0..8)
                .flat_map(move |n: u64| [(first + n * 1000, bytes), (first + n * 1000 + answer_after, -60)])
                .collect::<Vec<_>>()
        };
        for (name, messages, expected) in [
            ("quick polls", each_second(500, 1, 200), "........"),
            ("quick polls of a far server", each_second(500, 50, 200), "........"),
            (
                "a poll that a reading caught",
                [&[(999, 200), (1001, -60)][..], &each_second(1500, 1, 200)].concat(),
                "W.......",
            ),
            ("an upload", each_second(500, 1, 90_000), "..WWWWWW"),
            ("log lines", vec![(500, 120), (2500, 90)], "WW......"),
            ("a monitor", vec![(100, 300), (101, -700), (3100, -700), (6100, -700)], "........"),
            ("a slow query", vec![(100, 300), (101, -700), (2500, 90), (6500, -40)], "..WWWW.."),
        ] {
            assert_eq!(work(Exchange::of_call(), &messages, 8), expected, "{name}");
        }
    }
}
