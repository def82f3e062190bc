//! Fetches a gauge, and scans the reply as it arrives.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONNECTION, HOST, HeaderValue, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use idlefirst_core::policy::gauge::Gauge;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout_at};

use super::Scanner;
use super::error::{GaugeError, MAX_REPLY_BYTES};
use crate::http::{HttpError, connect, send_once};

/// Fetches the gauge from the pod at `addr`. The timeout runs from the start of connecting to the last byte of the
/// reply.
pub async fn read(addr: IpAddr, gauge: &Gauge, timeout: Duration) -> Result<f64, GaugeError> {
    Fetch::new(addr, gauge, &[], timeout).once().await
}

/// Fetches the gauge as `read` does, but with headers, and over a socket that the caller has opened and not yet
/// connected.
pub async fn read_over(
    socket: TcpSocket,
    addr: IpAddr,
    gauge: &Gauge,
    headers: &[(&str, String)],
    timeout: Duration,
) -> Result<f64, GaugeError> {
    let fetch = Fetch::new(addr, gauge, headers, timeout);
    let connected = timeout_at(fetch.deadline, socket.connect(fetch.address)).await;
    let stream = connected.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    Ok(fetch.send(Some(stream.map_err(|error| HttpError::Connect(error.kind()))?), "close").await?.0)
}

/// One reading of a gauge. It may take several requests, and they all share one deadline.
pub(super) struct Fetch<'a> {
    address: SocketAddr,
    gauge: &'a Gauge,
    headers: &'a [(&'a str, String)],
    deadline: Instant,
}

impl<'a> Fetch<'a> {
    pub fn new(addr: IpAddr, gauge: &'a Gauge, headers: &'a [(&'a str, String)], timeout: Duration) -> Self {
        Self { address: SocketAddr::new(addr, gauge.port), gauge, headers, deadline: Instant::now() + timeout }
    }

    pub async fn once(&self) -> Result<f64, GaugeError> {
        Ok(self.send(None, "close").await?.0)
    }

    /// Reads the gauge over `open`, or over a new connection if there is none. Gives the connection back too, if the
    /// server has left it open.
    pub async fn keeping(&self, open: Option<TcpStream>) -> Result<(f64, Option<TcpStream>), GaugeError> {
        self.send(open, "keep-alive").await
    }

    async fn send(&self, open: Option<TcpStream>, then: &'static str) -> Result<(f64, Option<TcpStream>), GaugeError> {
        let mut late = HttpError::Connect(io::ErrorKind::TimedOut).into();
        let fetch = async {
            let stream = if let Some(open) = open { open } else { connect(self.address).await? };
            late = GaugeError::TimedOut;
            let (count, open) =
                send_once(stream, self.request(then)?, async |response| scan(response, self.gauge).await).await;
            Ok((count?, open))
        };
        let answer = timeout_at(self.deadline, fetch).await;
        answer.unwrap_or(Err(late))
    }

    fn request(&self, connection: &'static str) -> Result<Request<Full<Bytes>>, GaugeError> {
        let accepted = if self.gauge.reads_json() { "application/json, */*;q=0.1" } else { "text/plain, */*;q=0.1" };
        // Each value is trimmed, because a Secret that was made from a file often ends in a line break, and no header
        // may hold one.
        let mut request = (self.headers.iter())
            .fold(Request::get(&self.gauge.path), |request, (name, value)| request.header(*name, value.trim()))
            .header(ACCEPT, accepted)
            .header(ACCEPT_ENCODING, "identity")
            .header(USER_AGENT, "idlefirst")
            .header(CONNECTION, connection)
            .body(Full::default())
            .map_err(|_| GaugeError::BadPath)?;
        let host = HeaderValue::try_from(self.address.to_string()).expect("a socket address is ASCII");
        request.headers_mut().entry(HOST).or_insert(host);
        Ok(request)
    }
}

async fn scan(response: Result<Response<Incoming>, HttpError>, gauge: &Gauge) -> Result<f64, GaugeError> {
    let response = match response {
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
        if let Some(chunk) = frame.map_err(HttpError::from)?.data_ref() {
            scanner.push(chunk)?;
        }
    }
    scanner.finish()
}
