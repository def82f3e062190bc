//! Whether a TCP connection has a request in flight, from the kernel's counters alone. That works under TLS too.

use super::greeting::Greeting;
use crate::objects::time::Moment;
use std::ops::RangeInclusive;
use std::time::Duration;

/// The kernel keeps these times in ticks of up to this length.
const TICK: Duration = Duration::from_millis(10);
/// What HTTP/2 sends to keep house: a settings ack, up to two window updates, a ping, or updates with a ping.
/// Longer runs of these are left out, since a small HTTP request can have their size.
const HOUSEKEEPING_BYTES: [u64; 6] = [9, 13, 17, 26, 30, 43];
/// A ping alone, and one after a window update, as Go's gRPC sends it.
const PING_BYTES: [u64; 2] = [17, 30];
/// What TLS 1.3 adds to a record.
const TLS_BYTES: u64 = 22;
/// A WebSocket's pong is no longer.
const PONG_BYTES: u64 = 16;
/// A request that is only inferred counts for this long.
const INFERRED_FOR: Duration = Duration::from_secs(60);
const LEAST_STREAM_GAP: Duration = Duration::from_secs(2);
const LONGEST_STREAM_GAP: Duration = Duration::from_secs(60);
/// No poll, heartbeat or log line moves this much between two readings.
const BULK_BYTES: u64 = 32 * 1024;
/// The steps of a handshake follow each other within this time.
const ROUND_TRIP: Duration = Duration::from_millis(300);
/// The segments that a client sends up to its first request: under TLS, and at the most, with HTTP/2 on top.
const TLS_SEGMENTS: RangeInclusive<u32> = 2..=4;
const OPENING_SEGMENTS: RangeInclusive<u32> = 2..=8;
/// A server's side of a handshake holds its certificates under TLS, and only its settings under plain HTTP/2.
const CERTIFICATE_BYTES: RangeInclusive<u64> = 600..=16_000;
const SETTINGS_BYTES: u64 = 100;
/// Empty settings, the ack of the client's, and a ping.
const LEAST_SETTINGS_BYTES: u64 = 35;

/// One direction of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub bytes: u64,
    pub segments: u32,
    pub silent_for: Duration,
}

impl Flow {
    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(earlier.bytes),
            segments: self.segments.wrapping_sub(earlier.segments),
            ..self
        }
    }

    fn is_ping(self) -> bool {
        PING_BYTES.iter().any(|size| [*size, size + TLS_BYTES].contains(&self.bytes))
    }

    fn is_housekeeping(self) -> bool {
        let is = |bytes: u64| HOUSEKEEPING_BYTES.iter().any(|size| bytes == *size || bytes == size + TLS_BYTES);
        let segments = u64::from(self.segments.max(1));
        // Under TLS each segment is a record of its own.
        let is_two_records = segments == 2 && HOUSEKEEPING_BYTES.iter().any(|size| self.bytes == size + 2 * TLS_BYTES);
        is(self.bytes) || is_two_records || (self.bytes.is_multiple_of(segments) && is(self.bytes / segments))
    }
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
    /// The same, in a row or not.
    rounds: u8,
    /// The pod is the client. What a client also does at rest, such as polling, is not work.
    is_call: bool,
    /// The pod is an unknown worker that is shutting down, so giving up on a request would cut its job.
    is_patient: bool,
    /// The request that was inferred counts until it is answered, or the connection is closed.
    is_lasting: bool,
    /// The sizes of the last request, and of the last part of an answer.
    pub asked_bytes: u64,
    answered_bytes: u64,
    /// What the server had sent at the first request, until it is known whether that held the answer.
    opening_bytes: Option<u64>,
    /// The last sample came in the middle of a round trip, so it is judged together with the next.
    is_put_off: bool,
}

impl Exchange {
    pub fn of_call() -> Self {
        Self { is_call: true, ..Self::default() }
    }

    pub fn of_unknown_worker() -> Self {
        Self { is_patient: true, ..Self::of_call() }
    }

    /// An idle connection of a pool can look like a first request under TLS. So such a request stops counting after the
    /// usual time, where nothing else shows that the worker will ever leave.
    pub fn doubt_handshake(&mut self) {
        self.is_lasting &= self.opening_bytes.is_none();
    }

    /// Whether its client keeps asking, and is answered at once. Quick rounds never settle a request that was only inferred.
    pub fn is_polled_quickly(&self) -> bool {
        (self.rounds > 2 && self.turn == Turn::Answered) || (self.streak > 2 && self.turn == Turn::ProbablyAsked)
    }

    /// How long its work has lasted, or None if it has none. `greeting` is shared by all connections to one server.
    pub fn observe(&mut self, now: Counters, at: Moment, greeting: &mut Greeting) -> Option<Duration> {
        let last = std::mem::replace(&mut self.last, now);
        let (asked, answered) = (now.asked.since(last.asked), now.answered.since(last.answered));
        // A small request can have the size of housekeeping. A gRPC server's ping and the client's ack then tell it apart.
        let was_at_rest = last.answered.silent_for > ROUND_TRIP;
        let is_pinged = was_at_rest && answered.is_ping() && asked.segments > 1;
        let is_housekeeping = last.answered.bytes > 0 && asked.is_housekeeping() && !is_pinged;
        let may_be_pinged_yet = asked.silent_for < ROUND_TRIP && (answered.bytes == 0 || answered.is_ping());
        self.is_put_off = is_housekeeping && was_at_rest && may_be_pinged_yet && !self.is_put_off;
        if self.is_put_off {
            self.last = last;
        }
        let is_request = asked.bytes > 0
            && !is_housekeeping
            && (asked.bytes > PONG_BYTES || last.answered.bytes == 0 || answered.bytes == 0);
        self.streak = if is_request { self.streak.saturating_add(1) } else { 0 };
        let answered_at = at - answered.silent_for;
        // The last sample fell between the first request and the tickets that the server sends after it.
        let ends_handshake = self.opening_bytes.is_some()
            && last.asked.silent_for < ROUND_TRIP
            && asked.silent_for < answered.silent_for + ROUND_TRIP;
        if is_request {
            let at_opening = self.turn_at_opening(last, greeting);
            self.turn = at_opening.unwrap_or_else(|| self.turn_after(asked, answered, last));
            // A client that is ahead by more than one segment more likely writes each request in parts.
            self.is_lasting = self.is_patient && (at_opening.is_some() || asked.segments <= answered.segments + 1);
            self.asked_bytes = asked.bytes;
            self.rounds = self.rounds.saturating_add(1);
            self.stream_gap = None;
        } else if answered.bytes > 0 && ends_handshake {
            self.turn = self.turn_at_opening(last, greeting).unwrap_or(Turn::Answered);
        } else if answered.bytes > 0 && !(is_housekeeping && answered.is_housekeeping()) {
            if let Some(bytes) = self.opening_bytes.take() {
                greeting.note_unanswered(bytes);
            }
            let gap = answered_at.since(self.answered_at);
            // A database's monitor connection gets the same answer every few seconds.
            let is_heartbeat = self.is_call && answered.bytes == self.answered_bytes && gap > LEAST_STREAM_GAP;
            self.stream_gap = (self.turn == Turn::Answered && last.asked.bytes > 0 && !is_heartbeat).then_some(gap);
            self.turn = Turn::Answered;
        } else if is_housekeeping && self.turn == Turn::ProbablyAsked && last.asked.silent_for > ROUND_TRIP {
            // A ping is no sign of a request, and would renew one that was only inferred for as long as the channel lasts.
            self.turn = Turn::Answered;
        }
        if answered.bytes > 0 {
            self.answered_at = answered_at;
            self.answered_bytes = answered.bytes;
        }
        let is_streaming = self
            .stream_gap
            .is_some_and(|gap| answered.silent_for < (gap * 3).clamp(LEAST_STREAM_GAP, LONGEST_STREAM_GAP));
        let is_in_steady_use = self.streak > 2 && (!self.is_call || asked.bytes + answered.bytes >= BULK_BYTES);
        match self.turn {
            _ if is_streaming || is_in_steady_use => Some(Duration::MAX),
            Turn::Asked => Some(asked.silent_for),
            Turn::ProbablyAsked if self.is_lasting || asked.silent_for < INFERRED_FOR => Some(asked.silent_for),
            _ => now.is_sending.then_some(asked.silent_for),
        }
    }

    /// None unless this is the connection's first request, and its handshake decides.
    fn turn_at_opening(&mut self, last: Counters, greeting: &mut Greeting) -> Option<Turn> {
        let Counters { asked, answered, .. } = self.last;
        let is_opening = last.asked.bytes == 0 || last.asked.silent_for < ROUND_TRIP;
        if let Some(bytes) = self.opening_bytes.take()
            && !is_opening
        {
            // An answer may have come just before this request, in which case nothing is learnt.
            if answered.bytes == bytes || self.turn == Turn::Answered {
                greeting.note_answered(bytes);
            }
        }
        if !is_opening
            || !OPENING_SEGMENTS.contains(&asked.segments)
            || asked.silent_for > answered.silent_for + ROUND_TRIP
        {
            return None;
        }
        if !self.is_call && asked.segments > 2 && (1..=SETTINGS_BYTES).contains(&answered.bytes) {
            return Some(Turn::Asked);
        }
        // A client cannot be so sure, since a cache's first answers are short too.
        let is_settings =
            (LEAST_SETTINGS_BYTES..=SETTINGS_BYTES).contains(&answered.bytes) && asked.bytes > 3 * answered.bytes;
        if is_settings && asked.segments > 2 && !self.is_patient {
            return Some(Turn::ProbablyAsked);
        }
        self.opening_bytes = Some(answered.bytes).filter(|bytes| CERTIFICATE_BYTES.contains(bytes));
        match greeting.is(self.opening_bytes?) {
            Some(true) => Some(Turn::Asked),
            _ if asked.silent_for + TICK < answered.silent_for => Some(Turn::Asked),
            Some(false) => Some(Turn::Answered),
            None => TLS_SEGMENTS.contains(&asked.segments).then_some(Turn::ProbablyAsked),
        }
    }

    /// `asked` and `answered` are what has passed since the `last` sample, and hold a request.
    fn turn_after(&self, asked: Flow, answered: Flow, last: Counters) -> Turn {
        if self.is_call && self.last.answered.bytes == 0 && last.asked.bytes > 0 {
            // A client that only ever writes is sending a log.
            return Turn::Answered;
        }
        // A gRPC server pings its client when a request comes. A client that has had the ping has sent its ack too.
        let is_only_pinged = answered.is_ping() && (!self.is_call || asked.segments > 1 || self.turn == Turn::Asked);
        let is_unanswered = answered.bytes == 0 || is_only_pinged;
        if is_unanswered || asked.silent_for + TICK < answered.silent_for {
            return Turn::Asked;
        }
        if answered.silent_for + TICK < asked.silent_for {
            return Turn::Answered;
        }
        // Both spoke within one tick. A client that sends its next request at once does so in the tick of the answer.
        let was_asked = self.turn != Turn::Answered;
        let is_ahead = match self.is_call {
            true => asked.segments + u32::from(was_asked) > answered.segments,
            false => was_asked || asked.segments > answered.segments,
        };
        if is_ahead { Turn::ProbablyAsked } else { Turn::Answered }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    /// Each message is its millisecond and its bytes, which are negative from the server. Gives a letter for each second.
    fn work(exchange: Exchange, messages: &[(u64, i64)], seconds: u64) -> String {
        work_of_server(exchange, &mut Greeting::default(), messages, seconds)
    }

    fn work_of_server(
        mut exchange: Exchange,
        greeting: &mut Greeting,
        messages: &[(u64, i64)],
        seconds: u64,
    ) -> String {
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
            if exchange.observe(counters, at(second), greeting).is_some() { 'W' } else { '.' }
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
            ("Python's shortest, under TLS", &[(100, 80), (101, -200), (2500, 87), (5500, -200)], "..WWW..."),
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

    /// The sizes are those of Python's `ssl` module. Each trip takes `delay` milliseconds, as the client sees it.
    fn tls(delay: u64, rest: &[(u64, i64)]) -> Vec<(u64, i64)> {
        let at = |trips: u64| 400 + trips * delay;
        [&[(at(0), 517), (at(1), -1430), (at(1), 80), (at(1), 91), (at(2), -255), (at(2), -255)], rest].concat()
    }

    #[test]
    fn the_first_request_under_tls_is_work_and_the_server_soon_shows_when_it_is_not() {
        for (exchange, delay) in [(Exchange::default(), 1), (Exchange::of_call(), 1), (Exchange::of_call(), 50)] {
            let (slow, quick) = (tls(delay, &[(3500, -62)]), tls(delay, &[(401 + 2 * delay, -62)]));
            let play = |connections: &[&[(u64, i64)]]| {
                let mut greeting = Greeting::default();
                connections
                    .iter()
                    .map(|messages| work_of_server(exchange, &mut greeting, messages, 5))
                    .collect::<Vec<_>>()
            };
            assert_eq!(play(&[&slow, &quick, &slow]), ["WWW..", ".....", "WWW.."]);
            let twice = [&quick[..], &[(2999, 91), (3001, -62)]].concat();
            assert_eq!(play(&[&twice, &quick, &slow])[1..], [".....", "WWW.."]);
        }
    }

    #[test]
    fn the_first_request_under_tls_is_work_wherever_in_its_handshake_a_sample_falls() {
        for (exchange, shift) in [Exchange::default(), Exchange::of_call()]
            .into_iter()
            .flat_map(|own| (450..620).step_by(10).map(move |shift| (own, shift)))
        {
            let messages: Vec<_> = tls(50, &[(4000, -62)]).into_iter().map(|(at, bytes)| (at + shift, bytes)).collect();
            assert_eq!(&work(exchange, &messages, 6)[1..], "WWW..", "{shift}");
        }
    }

    /// The sizes are those of gRPC's own Python server and client, plain and under TLS.
    #[test]
    fn a_grpc_call_is_work_however_long_it_takes_and_so_is_a_slow_stream() {
        let opening = [(400, 82), (400, -46), (401, 9), (401, 243), (402, -39), (402, 17)];
        let first_call = [&opening[..], &[(75_400, -159), (75_401, 17)]].concat();
        assert_eq!(work(Exchange::default(), &first_call, 77), "W".repeat(75) + "..");
        for tls in [0, 22] {
            let warm = [(100, 500), (102, -20_000)];
            for (exchange, ping) in [(Exchange::default(), 17), (Exchange::default(), 30), (Exchange::of_call(), 30)] {
                let call =
                    [(1400, 58 + tls), (1401, -ping - tls), (1402, 17 + tls), (76_400, -83 - tls), (76_401, 17 + tls)];
                assert_eq!(work(exchange, &[&warm[..], &call].concat(), 78), format!(".{}..", "W".repeat(75)));
            }
            // The gap is a little over a second, so some samples see no message.
            let part =
                |n: u64| [(1400 + n * 1300, -19 - tls), (1401 + n * 1300, 43 + tls), (1402 + n * 1300, -17 - tls)];
            let stream: Vec<_> = warm.into_iter().chain((0..20).flat_map(part)).collect();
            assert_eq!(work(Exchange::default(), &stream, 33), format!(".{}...", "W".repeat(29)));
        }
    }

    #[test]
    fn a_grpc_call_is_seen_however_its_frames_are_packed_into_segments() {
        let plain = [(400, 82), (400, -46), (401, 253), (401, -9), (401, -17), (401, 17), (3500, -180)];
        assert_eq!(work(Exchange::of_call(), &plain, 5), "WWW..");
        let cache = [(400, 60), (400, -5), (401, 55), (401, -5), (401, 23), (401, -5)];
        assert_eq!(work(Exchange::of_call(), &cache, 5), ".....");
        let answered = [(100, 500), (102, -20_000), (1400, 300), (3500, -157), (3501, 48), (3501, 39), (3502, -39)];
        assert_eq!(work(Exchange::of_call(), &answered, 6), ".WW...");
    }

    /// The sizes are those of a request of four bytes on a kept channel, and of what follows it.
    #[test]
    fn a_small_grpc_call_is_work_wherever_in_its_round_trips_the_samples_fall() {
        let sizes = [(35, 17, 43), (48, 17, 43), (57, 39, 87), (57, 39, 65), (70, 39, 87), (52, 39, 39)];
        for ((request, ping, ack), start) in
            sizes.into_iter().flat_map(|own| (2900..3050).step_by(10).map(move |at| (own, at)))
        {
            // The client hears of each step a round trip later, and answers at once. At the server it is the other way round.
            for (exchange, (there, back)) in [(Exchange::of_call(), (50, 0)), (Exchange::default(), (0, 50))] {
                let end = start + 75_000;
                let messages = [
                    (100, 500),
                    (102, -20_000),
                    (start, request),
                    (start + there, -ping),
                    (start + 50, ack),
                    (end, -118),
                    (end + back, ping),
                    (end + 50, -ping),
                ];
                let seen = work(exchange, &messages, 86);
                assert_eq!((&seen[3..77], &seen[81..]), (&*"W".repeat(74), "....."), "{messages:?}");
            }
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

    /// PostgreSQL's greeting and its first few answers are as long as a certificate.
    #[test]
    fn quick_polls_show_whenever_the_first_sample_falls() {
        for polls_before in 0..8 {
            let (mut exchange, greeting) = (Exchange::of_unknown_worker(), &mut Greeting::default());
            for second in 0..4 {
                let polls = polls_before + 4 * second;
                let flow = |bytes| Flow { bytes: bytes + 110 * polls, segments: 1 + polls as u32, silent_for: TICK };
                exchange.observe(
                    Counters { asked: flow(80), answered: flow(430), is_sending: false },
                    at(second),
                    greeting,
                );
            }
            assert!(exchange.is_polled_quickly(), "{polls_before}");
        }
    }

    #[test]
    fn an_unknown_workers_call_lasts_though_it_followed_an_answer_within_one_tick() {
        let is_open = |exchange: &mut Exchange, (asked, answered), answered_bytes| {
            let flow = |bytes, segments| Flow { bytes, segments, silent_for: Duration::from_secs(600) };
            let counters =
                Counters { asked: flow(900, asked), answered: flow(answered_bytes, answered), is_sending: false };
            exchange.observe(counters, Moment::from_millis(1_000_000), &mut Greeting::default()).is_some()
        };
        for (name, segments, answered_bytes, expected) in [
            ("the second request on a kept connection", (2, 1), 75, true),
            ("the first request under TLS, with the tickets after it", (3, 3), 3000, true),
            ("twenty requests that were answered", (20, 20), 1500, false),
            ("the same, each written in two parts", (40, 20), 1500, false),
        ] {
            assert_eq!(is_open(&mut Exchange::of_unknown_worker(), segments, answered_bytes), expected, "{name}");
            assert!(!is_open(&mut Exchange::of_call(), segments, answered_bytes), "{name}");
        }
        for (segments, answered_bytes, expected) in [((2, 1), 75, true), ((3, 3), 3000, false)] {
            let mut exchange = Exchange::of_unknown_worker();
            assert!(is_open(&mut exchange, segments, answered_bytes));
            exchange.doubt_handshake();
            assert_eq!(is_open(&mut exchange, segments, answered_bytes), expected, "with its handshake in doubt");
        }
    }
}
