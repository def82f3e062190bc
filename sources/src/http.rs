//! A small HTTP/1 client. It dials an address, so it looks up no name and follows no redirect.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{HOST, HeaderValue};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinHandle;

/// Bounds a reply's head, and each chunk of its body.
const READ_BUFFER_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error("cannot connect: {0}")]
    Connect(io::ErrorKind),
    #[error("the reply is not HTTP")]
    NotHttp,
    #[error("the connection closed before the reply was complete")]
    Closed,
}

impl From<hyper::Error> for HttpError {
    fn from(error: hyper::Error) -> Self {
        if error.is_parse() { Self::NotHttp } else { Self::Closed }
    }
}

/// One connection, good for one request after another. Nothing here times out: callers set the deadline.
#[derive(Debug)]
pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    host: HeaderValue,
    driver: Arc<Driver>,
}

/// A reply's body. It may outlive its [`Connection`]; the socket closes when both are dropped.
#[derive(Debug)]
pub struct Body {
    incoming: Incoming,
    _driver: Arc<Driver>,
}

/// The task that owns the socket. It is aborted, so that a silent peer cannot keep it alive.
#[derive(Debug)]
struct Driver(JoinHandle<hyper::Result<()>>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) async fn connect(address: SocketAddr) -> Result<TcpStream, HttpError> {
    let connected = async {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // The handshake's last packet then goes with the request, and the server is woken once. A sandbox may lack this.
        let _ = rustix::net::sockopt::set_tcp_quickack(&socket, false);
        socket.connect(address).await
    };
    connected.await.map_err(|error: io::Error| HttpError::Connect(error.kind()))
}

type Link = http1::Connection<TokioIo<TcpStream>, Full<Bytes>>;

async fn handshake(stream: TcpStream) -> hyper::Result<(http1::SendRequest<Full<Bytes>>, Link)> {
    http1::Builder::new().max_buf_size(READ_BUFFER_BYTES).handshake(TokioIo::new(stream)).await
}

/// One request, all on the caller's task, so that its whole cost counts there. Gives the socket back if it can take another.
pub(crate) async fn send_once<T>(
    stream: TcpStream,
    request: Request<Full<Bytes>>,
    read: impl AsyncFnOnce(Result<Response<Incoming>, HttpError>) -> T,
) -> (T, Option<TcpStream>) {
    let (mut sender, mut link) = match handshake(stream).await {
        Ok(both) => both,
        Err(error) => return (read(Err(error.into())).await, None),
    };
    let response = sender.send_request(request);
    let mut answer = pin!(async { read(response.await.map_err(HttpError::from)).await });
    tokio::select! {
        biased;
        _ = poll_fn(|context| link.poll_without_shutdown(context)) => drop(link),
        answer = &mut answer => return (answer, sender.is_ready().then(|| link.into_parts().io.into_inner())),
    }
    (answer.await, None)
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self, HttpError> {
        let host = HeaderValue::try_from(address.to_string()).expect("a socket address is ASCII");
        let stream = connect(address).await?;
        stream.set_nodelay(true).map_err(|error| HttpError::Connect(error.kind()))?;
        let (sender, connection) = handshake(stream).await?;
        Ok(Self { sender, host, driver: Arc::new(Driver(tokio::spawn(connection))) })
    }

    /// Sends a request whose URI is a path, adding `Host` if it has none. Read each body before the next request.
    pub async fn send(&mut self, mut request: Request<Full<Bytes>>) -> Result<Response<Body>, HttpError> {
        request.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await?;
        Ok(response.map(|incoming| Body { incoming, _driver: Arc::clone(&self.driver) }))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        Pin::new(&mut self.incoming).poll_frame(cx).map_err(HttpError::from)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
