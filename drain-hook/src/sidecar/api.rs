//! The HTTP API for holds.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use idlefirst_core::protocol::hold::{BadHold, HoldName, HoldOptions};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::holds::{HoldService, Refusal};

const HOLDS_PATH: &str = "/v1/holds";
/// These two limits bound the memory that callers can take up. Each connection uses two file descriptors, and a process
/// usually has 1,024.
const MAX_CONNECTIONS: usize = 448;
const MAX_HEAD_BYTES: usize = 8192;
/// How long a caller has to send a request's headers. It is also how long an unused connection is kept open.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A copy of a connection's socket. hyper does not let a handler see the socket, and the handler needs to know whether
/// its caller has hung up.
struct Caller(Option<OwnedFd>);

impl Caller {
    fn has_hung_up(&self) -> bool {
        let peek = |socket| recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        matches!(self.0.as_ref().map(peek), Some(Ok((0, _)) | Err(Errno::CONNRESET)))
    }
}

struct Rejection(StatusCode, String);

impl From<BadHold> for Rejection {
    fn from(error: BadHold) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::GateClosed => StatusCode::CONFLICT,
            Refusal::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Volume(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, refusal.to_string())
    }
}

pub async fn serve(listener: TcpListener, service: Rc<HoldService>) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let service = Rc::clone(&service);
        // At the limit, the oldest connection is closed to make room. Otherwise connections that send nothing could
        // keep the app from taking a hold.
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::task::spawn_local(async move {
            let _ = stream.set_nodelay(true);
            let caller = Caller(stream.as_fd().try_clone_to_owned().ok());
            let _ = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(MAX_HEAD_BYTES)
                // A client such as `printf ... | nc` closes its side as soon as it has written, and still needs its
                // answer.
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service_fn(|request| respond(&service, &caller, request)))
                .await;
        }));
    }
}

async fn respond(
    service: &HoldService,
    caller: &Caller,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, body) = match route(service, caller, request.method(), request.uri()).await {
        Ok(body) => (StatusCode::OK, body),
        Err(Rejection(status, error)) => (status, json!({ "error": error })),
    };
    let mut response = Response::new(Full::from(format!("{body}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn route(service: &HoldService, caller: &Caller, method: &Method, uri: &Uri) -> Result<Value, Rejection> {
    let usage = |status| Rejection(status, format!("use PUT or DELETE {HOLDS_PATH}/NAME, or GET {HOLDS_PATH}"));
    let name = match uri.path().strip_prefix(HOLDS_PATH) {
        Some("") => "",
        rest => rest.and_then(|rest| rest.strip_prefix('/')).ok_or_else(|| usage(StatusCode::NOT_FOUND))?,
    };
    match *method {
        Method::PUT => {
            let options = HoldOptions::from_query(uri.query().unwrap_or_default())?;
            let hold = HoldName::new(name)?;
            // The caller may have died in the restart that this call waited for. It then gets no hold, since nobody
            // would delete it.
            if service.wait_for_restart_news().await && caller.has_hung_up() {
                return Err(Refusal::GateClosed.into());
            }
            service.take(&hold, options.ttl)?;
            let protected = service.is_protected(options.patience).await;
            Ok(json!({ "name": name, "ttlSeconds": options.ttl.as_secs(), "protected": protected }))
        }
        Method::DELETE => {
            service.end(&HoldName::new(name)?).map_err(Refusal::Volume)?;
            Ok(json!({ "name": name }))
        }
        Method::GET if name.is_empty() => {
            let holds = service.count().map_err(Refusal::Volume)?.total();
            let draining = service.gate_is_closed().map_err(Refusal::Volume)?;
            let protected = service.is_protected(Duration::ZERO).await;
            Ok(json!({ "holds": holds, "draining": draining, "protected": protected, "deadline": service.deadline() }))
        }
        _ => Err(usage(StatusCode::METHOD_NOT_ALLOWED)),
    }
}
