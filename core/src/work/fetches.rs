//! Tells from a connection's counters that a worker has fetched another job. CPU alone shows no break between two jobs.
//!
//! A worker acknowledges and asks in the same words each time, and gets another message each time. So a fetch is an
//! exchange in which the pod wrote as much as in a recent one with that server, and got a reply of another length. A long job's
//! queries can look the same, so only exchanges with a broker count, and those that look like a hosted queue's.

use super::exchange::Counters;
use super::polls::SIZE_SLACK;
use crate::policy::Ports;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;

/// Redis answers a write or a ping in no more than this.
const STATUS_BYTES: u64 = 7;
/// Another broker's heartbeat, or its confirmation of what the pod has published, is shorter.
const LEAST_MESSAGE_BYTES: u64 = 40;
/// Kafka and hosted queues wrap even an empty answer in headers. SQS also takes two requests for each job.
const LEAST_WRAPPED_BYTES: u64 = 600;
/// More than this is a download.
const HOSTED_BYTES: Range<u64> = LEAST_WRAPPED_BYTES..32 * 1024;
/// A worker's slots, or the jobs of a batch, take turns. So an exchange is compared with this many earlier ones.
const RECENT: usize = 8;
const HTTPS: u16 = 443;
const REDIS: u16 = 6379;
const REDIS_TLS: u16 = 6380;
const KAFKA: u16 = 9092;
const TEMPORAL: u16 = 7233;

/// The fetches on all the connections that a pod has opened.
#[derive(Debug, Default)]
pub struct Fetches {
    /// By the server, and by the connection unless it is one of a pool.
    fetchers: BTreeMap<(SocketAddr, Option<u64>), Fetcher>,
    /// The server, and the bytes written and read, of the last exchanges that brought a message.
    recent: VecDeque<(SocketAddr, u64, u64)>,
    pub count: u64,
}

impl Fetches {
    /// Takes each connection's id, server and counters.
    pub fn observe(&mut self, connections: impl Iterator<Item = (u64, SocketAddr, Counters)>) {
        let mut sums = BTreeMap::<_, Counters>::new();
        for (id, server, counters) in connections {
            // An HTTP client spreads one batch's requests over its pool, and in another way each time.
            let sum = sums.entry((server, (server.port() != HTTPS).then_some(id))).or_default();
            for (sum, own) in [(&mut sum.asked, counters.asked), (&mut sum.answered, counters.answered)] {
                sum.bytes += own.bytes;
                sum.segments = sum.segments.wrapping_add(own.segments);
            }
        }
        self.fetchers.retain(|key, _| sums.contains_key(key));
        for (key @ (server, _), counters) in sums {
            let fetcher = self.fetchers.entry(key).or_insert(Fetcher::new(counters));
            let Some((asked, answered)) = fetcher.message(server.port(), counters) else { continue };
            // The first fetch only shows what one looks like.
            let is_like =
                |own: &(_, u64, u64)| own.0 == server && own.1.abs_diff(asked) <= SIZE_SLACK && own.2 != answered;
            self.count += u64::from(self.recent.iter().any(is_like));
            self.recent.push_front((server, asked, answered));
            self.recent.truncate(RECENT);
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Fetcher {
    /// Where the exchange that is under way began, and the last reading.
    from: Counters,
    last: Counters,
    /// The bytes written and read for a hosted queue's acknowledgement, from the first that came by itself.
    acknowledgement: Option<(u64, u64)>,
}

impl Fetcher {
    fn new(counters: Counters) -> Self {
        Self { from: counters, last: counters, acknowledgement: None }
    }

    /// The bytes written and read in an exchange that has ended since the last reading, if that may have brought a job.
    fn message(&mut self, port: u16, now: Counters) -> Option<(u64, u64)> {
        let last = std::mem::replace(&mut self.last, now);
        // A hosted queue's two requests can fall on both sides of a reading, so they are judged once the connection is quiet.
        if port == HTTPS && (now.asked.bytes, now.answered.bytes) != (last.asked.bytes, last.answered.bytes) {
            return None;
        }
        let from = std::mem::replace(&mut self.from, now);
        let (asked, answered) = (now.asked.since(from.asked), now.answered.since(from.answered));
        let has_message = match port {
            HTTPS => asked.segments >= 2 && answered.segments >= 2 && HOSTED_BYTES.contains(&answered.bytes),
            KAFKA => answered.bytes >= LEAST_WRAPPED_BYTES * u64::from(answered.segments),
            // Its workers poll and send heartbeats all through a job, and cancel the job on a signal.
            TEMPORAL => false,
            // A pipeline of heartbeats is one long request with many short answers.
            REDIS | REDIS_TLS => {
                answered.bytes > STATUS_BYTES * u64::from(answered.segments)
                    && (asked.segments > 1 || answered.bytes * 2 >= asked.bytes)
            }
            _ => Ports::is_brokers(port) && answered.bytes >= LEAST_MESSAGE_BYTES * u64::from(answered.segments),
        };
        if asked.bytes == 0 || answered.bytes == 0 {
            return None;
        }
        // Jobs that run side by side end in other groups each time, so exchanges are compared as if each were for one job.
        let rounds = if asked.segments == answered.segments { u64::from(asked.segments.max(1)) } else { 1 };
        let one_round = (asked.bytes / rounds, answered.bytes / rounds);
        if port == HTTPS && !has_message && one_round.1 < LEAST_WRAPPED_BYTES {
            self.acknowledgement.get_or_insert(one_round);
        }
        has_message.then(|| match (port, self.acknowledgement) {
            (HTTPS, Some((written, read))) => {
                let jobs = asked.bytes / written.max(1);
                (asked.bytes - jobs * written, answered.bytes.saturating_sub(jobs * read))
            }
            (HTTPS | KAFKA | REDIS | REDIS_TLS, _) => (asked.bytes, answered.bytes),
            _ => one_round,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::exchange::Flow;

    /// Whether this reading of the one connection to `port` shows a fetch.
    fn shows_fetch(fetches: &mut Fetches, port: u16, counters: Counters) -> bool {
        let before = fetches.count;
        fetches.observe([(0, SocketAddr::from(([10, 0, 0, 1], port)), counters)].into_iter());
        fetches.count > before
    }

    /// Each exchange is the bytes and segments written, and those read. A reading with no traffic follows each.
    fn fetches(port: u16, exchanges: &[(u64, u32, u64, u32)]) -> usize {
        let mut counters = Counters::default();
        let all = &mut Fetches::default();
        shows_fetch(all, port, counters);
        let mut has_fetched = |&(asked, asked_segments, answered, answered_segments): &(u64, u32, u64, u32)| {
            counters.asked.bytes += asked;
            counters.asked.segments += asked_segments;
            counters.answered.bytes += answered;
            counters.answered.segments += answered_segments;
            [shows_fetch(all, port, counters), shows_fetch(all, port, counters)]
        };
        exchanges.iter().flat_map(&mut has_fetched).filter(|fetched| *fetched).count()
    }

    #[test]
    fn a_queues_messages_are_fetches_and_what_a_long_job_sends_is_not() {
        for (name, port, exchanges, expected) in [
            ("BLPOP", 6379, vec![(40, 1, 31, 1), (40, 1, 58, 1), (40, 1, 33, 1)], 2),
            (
                "an acknowledgement and a delivery of AMQP",
                5672,
                vec![(21, 1, 120, 1), (21, 1, 122, 1), (21, 1, 120, 1)],
                2,
            ),
            (
                "DeleteMessage and ReceiveMessage",
                443,
                vec![(1900, 2, 980, 2), (1901, 2, 1400, 2), (1900, 2, 990, 2)],
                2,
            ),
            (
                "batches whose jobs end apart",
                443,
                vec![(3200, 4, 1300, 4), (1600, 2, 900, 2), (3200, 4, 1302, 4), (1600, 2, 902, 2)],
                2,
            ),
            (
                "batches whose last acknowledgements go with the next request",
                443,
                vec![(1353, 1, 177, 1), (3702, 3, 2662, 4), (2706, 2, 354, 2), (2349, 2, 2483, 3), (5055, 4, 2837, 5)],
                2,
            ),
            (
                "one object that is read again between posts of progress",
                443,
                vec![(1353, 1, 177, 1), (3702, 3, 2660, 4), (1353, 1, 178, 1), (2349, 2, 2483, 3), (3702, 3, 2660, 4)],
                0,
            ),
            ("deliveries of AMQP in groups", 5672, vec![(42, 2, 232, 2), (21, 1, 115, 1), (42, 2, 232, 2)], 2),
            ("records of Kafka", 9092, vec![(120, 1, 5000, 4), (120, 1, 7000, 5)], 1),
            ("empty fetches of Kafka", 9092, vec![(240, 2, 160, 2), (240, 2, 159, 2)], 0),
            ("a pipeline of heartbeats to Redis", 6379, vec![(900, 1, 70, 1), (900, 1, 69, 1)], 0),
            ("LREM and BLMOVE", 6379, vec![(210, 2, 16, 2), (210, 2, 18, 2)], 1),
            ("an acknowledgement and a pull of JetStream", 4222, vec![(370, 2, 150, 1), (371, 2, 152, 1)], 1),
            ("SET and EXPIRE", 6379, vec![(90, 2, 9, 2), (90, 2, 8, 2)], 0),
            ("a message that RabbitMQ confirms", 5672, vec![(200, 1, 21, 1), (200, 1, 20, 1)], 0),
            ("a key that is read again", 6379, vec![(40, 1, 300, 1); 3], 0),
            ("progress posted over HTTPS", 443, vec![(900, 2, 700, 2); 3], 0),
            ("a heartbeat of AMQP", 5672, vec![(8, 1, 8, 1), (8, 1, 7, 1)], 0),
            ("progress written to Redis", 6379, vec![(60, 1, 5, 1), (60, 1, 4, 1)], 0),
            ("much of that", 6379, vec![(600, 10, 50, 10), (600, 10, 49, 10)], 0),
            ("reads of a cache", 6379, vec![(40, 1, 900, 1), (90, 2, 300, 2), (200, 5, 4000, 5)], 0),
            ("ChangeMessageVisibility", 443, vec![(1200, 1, 200, 1), (1200, 1, 199, 1)], 0),
            ("a download in ranges", 443, vec![(1600, 2, 8_000_000, 5000), (1600, 2, 7_999_999, 5000)], 0),
            ("a cursor of PostgreSQL", 5432, vec![(60, 3, 9000, 8), (60, 3, 8999, 8)], 0),
        ] {
            assert_eq!(fetches(port, &exchanges), expected, "{name}");
        }
    }

    #[test]
    fn a_reading_between_a_hosted_queues_two_requests_hides_no_fetch() {
        let mut counters = Counters::default();
        let all = &mut Fetches::default();
        shows_fetch(all, HTTPS, counters);
        let mut fetched = String::new();
        for (asked, answered) in [830, 990, 870].into_iter().flat_map(|reply| [(1200, 150), (700, reply), (0, 0)]) {
            counters.asked.bytes += asked;
            counters.asked.segments += u32::from(asked > 0);
            counters.answered.bytes += answered;
            counters.answered.segments += u32::from(answered > 0);
            fetched.push(if shows_fetch(all, HTTPS, counters) { 'F' } else { '.' });
        }
        assert_eq!(fetched, ".....F..F");
    }

    #[test]
    fn slots_that_each_get_jobs_of_one_size_show_their_fetches_together() {
        let (mut fetches, server) = (Fetches::default(), SocketAddr::from(([10, 0, 0, 1], REDIS)));
        for jobs in 0..3 {
            let flow = |bytes| Flow { bytes: bytes * jobs, segments: jobs as u32, ..Flow::default() };
            let slot = |reply| (reply, server, Counters { asked: flow(40), answered: flow(reply), is_sending: false });
            fetches.observe([slot(31), slot(33)].into_iter());
        }
        assert_eq!(fetches.count, 3);
    }

    #[test]
    fn a_batch_is_a_fetch_however_its_requests_are_spread_over_a_pool() {
        let (mut fetches, mut pool) = (Fetches::default(), [Counters::default(); 2]);
        let mut read = |pool: [Counters; 2]| {
            fetches.observe((0..).zip(pool).map(|(id, own)| (id, SocketAddr::from(([10, 0, 0, 1], HTTPS)), own)));
        };
        read(pool);
        for (connections, messages) in [([0, 0, 1, 0], 900), ([1, 0, 1, 1], 950), ([0, 0, 0, 0], 910)] {
            for (connection, reply) in connections.into_iter().zip([150, 150, 150, messages]) {
                let Counters { asked, answered, .. } = &mut pool[connection];
                (asked.bytes, answered.bytes) = (asked.bytes + 800, answered.bytes + reply);
                (asked.segments, answered.segments) = (asked.segments + 1, answered.segments + 1);
            }
            read(pool);
            read(pool);
        }
        assert_eq!(fetches.count, 2);
    }
}
