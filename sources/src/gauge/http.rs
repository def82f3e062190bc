//! Fetches a gauge, and scans the reply as it arrives.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONNECTION, HOST, HeaderValue, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use idlefirst_core::objects::downward_api::expand;
use idlefirst_core::policy::gauge::Gauge;
use idlefirst_core::text::quoted;
use idlefirst_core::work::{Measurement, Reading};

use super::Scanner;
use super::error::{GaugeError, MAX_REPLY_BYTES};
use crate::http::{HttpError, connect, send_once};
use crate::probe::{Probe, Read, Target};

#[derive(Debug)]
pub(crate) struct GaugeProbe {
    pub gauge: Gauge,
    /// With `$(NAME)` still in them, so that no secret is kept here.
    pub headers: Vec<(String, String)>,
}

impl Probe for GaugeProbe {
    /// From the first of the pod's addresses that answers.
    fn read(self: Arc<Self>, target: Arc<Target>) -> Read {
        Read::Async(Box::pin(async move {
            let (mut first_refusal, mut headers, mut lacking) = (None, Vec::new(), None);
            for (name, value) in &self.headers {
                match expand(value, |variable| std::env::var(variable).ok()) {
                    Ok(value) => headers.push((name.as_str(), value)),
                    // The server may want no token.
                    Err(variable) => lacking = Some(variable),
                }
            }
            for address in &target.addresses {
                match read_with(*address, &self.gauge, &headers, target.timeout).await {
                    Err(error @ GaugeError::Status(401 | 403)) if lacking.is_some() => {
                        let variable = quoted(&lacking.unwrap_or_default());
                        return Reading::failed(format!(
                            "{error}, and the container's environment has no variable {variable}"
                        ))
                        .into();
                    }
                    Err(error) if error.is_unreachable() => first_refusal = first_refusal.or(Some(error)),
                    answer => return Reading::from(answer).into(),
                }
            }
            let reading = first_refusal.map_or_else(|| Reading::failed("the pod has no address"), Reading::failed);
            Measurement { unreachable: first_refusal.is_some(), ..reading.into() }
        }))
    }
}

/// Fetches the gauge from the pod at `addr`. The timeout covers it all, from connecting to the last byte.
pub async fn read(addr: IpAddr, gauge: &Gauge, timeout: Duration) -> Result<f64, GaugeError> {
    read_with(addr, gauge, &[], timeout).await
}

async fn read_with(
    addr: IpAddr,
    gauge: &Gauge,
    headers: &[(&str, String)],
    timeout: Duration,
) -> Result<f64, GaugeError> {
    let (address, mut late) = (SocketAddr::new(addr, gauge.port), HttpError::Connect(io::ErrorKind::TimedOut).into());
    let fetch = async {
        let stream = connect(address).await?;
        late = GaugeError::TimedOut;
        send_once(stream, request(address, gauge, headers)?, async |response| scan(response, gauge).await).await
    };
    let answer = tokio::time::timeout(timeout, fetch).await;
    answer.unwrap_or(Err(late))
}

fn request(address: SocketAddr, gauge: &Gauge, headers: &[(&str, String)]) -> Result<Request<Full<Bytes>>, GaugeError> {
    // A Secret that was made from a file often ends in a line break.
    let mut request = headers
        .iter()
        .fold(Request::get(&gauge.path), |request, (name, value)| request.header(*name, value.trim()))
        .header(ACCEPT, if gauge.reads_json() { "application/json, */*;q=0.1" } else { "text/plain, */*;q=0.1" })
        .header(ACCEPT_ENCODING, "identity")
        .header(USER_AGENT, "idlefirst")
        // A connection left open would tie up a worker of a small server, and hold up its graceful stop.
        .header(CONNECTION, "close")
        .body(Full::default())
        .map_err(|_| GaugeError::BadPath)?;
    let host = HeaderValue::try_from(address.to_string()).expect("a socket address is ASCII");
    request.headers_mut().entry(HOST).or_insert(host);
    Ok(request)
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
