//! The reasons why a gauge can give no count, and the limits on its reply.

use crate::http::HttpError;

pub(super) const MAX_DEPTH: usize = 128;
pub(super) const MAX_LINE_BYTES: usize = 64 * 1024;
pub const MAX_REPLY_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GaugeError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the gauge's path or a header is not valid in HTTP")]
    BadPath,
    #[error("the connection closed with no reply, as a mesh's strict mutual TLS would close it")]
    HungUp,
    #[error("no complete reply in time")]
    TimedOut,
    #[error("the reply is a redirect, which is not followed; name the final path")]
    Redirected,
    #[error("the reply has HTTP status {0}")]
    Status(u16),
    #[error("the reply is over {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
    #[error("the reply is not a bare number; name a series or a JSON pointer after #")]
    NotBareNumber,
    #[error("the reply is not valid JSON, or is nested over {} deep", MAX_DEPTH)]
    NotJson,
    #[error("the reply is neither metrics nor a status page; for JSON, start the term with /")]
    NotText,
    #[error("a line that names the series is garbled, or over {} KiB", MAX_LINE_BYTES >> 10)]
    GarbledLine,
    #[error("the series or field is absent; add `or 0` if that means no work")]
    Absent,
    #[error("the value is not a number")]
    NotANumber,
    #[error("the value is NaN or infinite")]
    NotFinite,
    #[error("the count is below zero; check the terms that are subtracted")]
    Negative,
}

impl GaugeError {
    /// Whether the server may never have been reached, so that reading from inside the pod may still work.
    pub fn is_unreachable(&self) -> bool {
        // A service mesh's proxy answers with these statuses when it does not let the request through to the server.
        matches!(self, Self::Http(HttpError::Connect(_)) | Self::HungUp | Self::Status(403 | 502..=504))
    }
}
