//! Reads a work count that a pod serves over HTTP.

mod json;
mod line;
mod scanner;
mod text;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::Request;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONNECTION, USER_AGENT};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use idlefirst_core::gauge::Gauge;
use tokio::time::{Instant, timeout_at};

use crate::http::{Connection, HttpError};
pub use scanner::Scanner;

pub const MAX_REPLY_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GaugeError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the gauge's path is not valid in a URL")]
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
    #[error("the reply is not valid JSON, or is nested over {} deep", json::MAX_DEPTH)]
    NotJson,
    #[error("the reply is neither metrics nor a status page; for JSON, start the term with /")]
    NotText,
    #[error("a line that names the series is garbled, or over {} KiB", text::MAX_LINE_BYTES >> 10)]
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
        matches!(self, Self::Http(HttpError::Connect(_)) | Self::HungUp)
    }
}

/// Fetches the gauge from the pod at `addr`. The timeout covers it all, from connecting to the last byte.
pub async fn read(addr: IpAddr, gauge: &Gauge, timeout: Duration) -> Result<f64, GaugeError> {
    let deadline = Instant::now() + timeout;
    let connection = timeout_at(deadline, Connection::open(SocketAddr::new(addr, gauge.port)))
        .await
        .unwrap_or(Err(HttpError::Connect(io::ErrorKind::TimedOut)))?;
    timeout_at(deadline, fetch(connection, gauge)).await.unwrap_or(Err(GaugeError::TimedOut))
}

async fn fetch(mut connection: Connection, gauge: &Gauge) -> Result<f64, GaugeError> {
    let request = Request::get(&gauge.path)
        .header(ACCEPT, if gauge.reads_json() { "application/json, */*;q=0.1" } else { "text/plain, */*;q=0.1" })
        .header(ACCEPT_ENCODING, "identity")
        .header(USER_AGENT, "idlefirst")
        // A connection left open would tie up a worker of a small server, and hold up its graceful stop.
        .header(CONNECTION, "close")
        .body(Full::default())
        .map_err(|_| GaugeError::BadPath)?;
    let response = match connection.send(request).await {
        Err(HttpError::Closed) => return Err(GaugeError::HungUp),
        response => response?,
    };
    match response.status() {
        status if status.is_redirection() => return Err(GaugeError::Redirected),
        status if !status.is_success() => return Err(GaugeError::Status(status.as_u16())),
        _ => {}
    }
    let mut body = response.into_body();
    if body.size_hint().lower() > MAX_REPLY_BYTES {
        return Err(GaugeError::TooLarge);
    }
    let mut scanner = Scanner::new(gauge);
    while let Some(frame) = body.frame().await {
        if let Some(chunk) = frame?.data_ref() {
            scanner.push(chunk)?;
        }
        tokio::task::yield_now().await;
    }
    scanner.finish()
}
