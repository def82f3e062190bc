//! How many bytes a server sends on a new connection before its first answer.
//!
//! Under TLS or HTTP/2 the server speaks last in the handshake, just after the first request has come. The counters then look
//! like those of a request that was answered at once. Only the size tells them apart, and it is the same each time.

/// A signature's length varies by a few bytes, and HTTP/2 may add a ping. Every answer is longer than this.
const SLACK: u64 = 48;

#[derive(Clone, Copy, Debug, Default)]
pub struct Greeting {
    bytes: Option<u64>,
    /// The fewest bytes that are known to have held an answer too.
    less_than: Option<u64>,
}

impl Greeting {
    /// The server had sent this much on a new connection, and its answer came only later.
    pub fn note_unanswered(&mut self, bytes: u64) {
        self.bytes = Some(bytes);
        self.less_than.take_if(|limit| *limit <= bytes);
    }

    /// The server had sent this much on a new connection, and the client went on to its next request.
    pub fn note_answered(&mut self, bytes: u64) {
        self.less_than = Some(self.less_than.map_or(bytes, |limit| limit.min(bytes)));
    }

    /// Whether so many bytes are the greeting alone. None if that is not known yet.
    pub fn is(&self, bytes: u64) -> Option<bool> {
        match (self.bytes, self.less_than) {
            (Some(greeting), _) if bytes.abs_diff(greeting) <= SLACK => Some(true),
            (Some(greeting), _) if bytes > greeting => Some(false),
            (_, Some(limit)) if bytes + SLACK / 4 >= limit => Some(false),
            _ => None,
        }
    }
}
