//! The gauge reader and the HTTP client, against servers on loopback that misbehave.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::Request;
use http_body_util::{BodyExt, Full};
use idlefirst_core::policy::gauge::Gauge;
use idlefirst_sources::gauge::{self, GaugeError};
use idlefirst_sources::http::{Connection, HttpError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const PATIENT: Duration = Duration::from_secs(120);

fn jobs_at(port: u16) -> Gauge {
    format!(":{port}/metrics?a=b#jobs").parse().unwrap()
}

async fn request_head(stream: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    head
}

/// Serves one connection: reads a request's head, then hands over.
async fn serve<T: Send + 'static, F: Future<Output = T> + Send>(
    handle: impl FnOnce(TcpStream, String) -> F + Send + 'static,
) -> (Gauge, JoinHandle<T>) {
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let gauge = jobs_at(listener.local_addr().unwrap().port());
    let server = tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        let head = request_head(&mut stream).await;
        handle(stream, head).await
    });
    (gauge, server)
}

async fn read_reply(reply: String) -> Result<f64, GaugeError> {
    let (gauge, _server) = serve(|mut stream, _| async move { stream.write_all(reply.as_bytes()).await }).await;
    gauge::read(LOOPBACK, &gauge, PATIENT).await
}

#[tokio::test]
async fn each_kind_of_reply_gives_its_count_or_reason() {
    let closed = Err(GaugeError::Http(HttpError::Closed));
    for (reply, answer) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\njobs 3\n", Ok(3.0)),
        ("HTTP/1.0 200 OK\r\n\r\njobs 3\n", Ok(3.0)),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\njo\r\n4\r\nbs 3\r\n0\r\n\r\n", Ok(3.0)),
        ("HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\njobs 0\n", Err(GaugeError::Redirected)),
        ("HTTP/1.1 503 Busy\r\n\r\njobs 0\n", Err(GaugeError::Status(503))),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\njobs 0\n", closed),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7\r\njobs 0\n\r\n", closed),
        ("HTTP/1.1 200 OK\r\nContent-Length: 16777217\r\n\r\n", Err(GaugeError::TooLarge)),
        ("-ERR unknown command\r\n", Err(GaugeError::Http(HttpError::NotHttp))),
        (&format!("HTTP/1.1 200 OK\r\nX: {}", "x".repeat(200_000)), Err(GaugeError::Http(HttpError::NotHttp))),
    ] {
        let read = read_reply(reply.into()).await;
        assert_eq!(read, answer, "{reply:.80}");
        assert!(
            !read.is_err_and(|error| error.is_unreachable() && !matches!(error, GaugeError::Status(403 | 502..=504)))
        );
    }
}

#[tokio::test]
async fn a_reply_of_the_largest_size_is_read() {
    let padding = "#".repeat(gauge::MAX_REPLY_BYTES as usize - 7);
    assert_eq!(read_reply(format!("HTTP/1.0 200 OK\r\n\r\n{padding}\njobs 3")).await, Ok(3.0));
}

#[tokio::test]
async fn the_request_names_the_path_and_host_and_asks_to_close() {
    let (gauge, server) = serve(|_, head| async { head }).await;
    gauge::read(LOOPBACK, &gauge, PATIENT).await.unwrap_err();
    let head = server.await.unwrap();
    assert!(head.starts_with("GET /metrics?a=b HTTP/1.1\r\n"), "{head}");
    assert!(head.contains(&format!("host: 127.0.0.1:{}\r\n", gauge.port)), "{head}");
    assert!(head.contains("connection: close\r\n"), "{head}");
}

#[tokio::test]
async fn a_closed_port_is_unreachable() {
    let bound = TcpSocket::new_v4().unwrap();
    bound.bind((LOOPBACK, 0).into()).unwrap();
    let error = gauge::read(LOOPBACK, &jobs_at(bound.local_addr().unwrap().port()), PATIENT).await.unwrap_err();
    assert!(error.is_unreachable(), "{error}");
    assert_eq!(error.to_string(), "cannot connect: connection refused");
}

#[tokio::test]
async fn a_port_that_hangs_up_before_or_after_the_request_is_unreachable() {
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let gauge = jobs_at(listener.local_addr().unwrap().port());
    let (unread, ()) = tokio::join!(gauge::read(LOOPBACK, &gauge, PATIENT), async { drop(listener.accept().await) });
    assert_eq!([unread, read_reply(String::new()).await], [Err(GaugeError::HungUp); 2]);
    assert!(GaugeError::HungUp.is_unreachable());
}

#[tokio::test]
async fn a_server_that_hangs_times_out_and_loses_the_connection() {
    for start in ["", "HTTP/1.1 200 OK\r\n\r\njobs 0\n"] {
        let (gauge, server) = serve(move |mut stream, _| async move {
            stream.write_all(start.as_bytes()).await.unwrap();
            stream.read_u8().await
        })
        .await;
        assert_eq!(gauge::read(LOOPBACK, &gauge, Duration::from_secs(1)).await, Err(GaugeError::TimedOut));
        tokio::time::timeout(PATIENT, server).await.expect("the socket stays open").unwrap().unwrap_err();
    }
}

#[tokio::test]
async fn a_flood_is_cut_off_and_other_tasks_run_meanwhile() {
    let (gauge, _server) = serve(|mut stream, _| async move {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let lines = "other 1\n".repeat(100_000);
        while stream.write_all(lines.as_bytes()).await.is_ok() {}
    })
    .await;
    let turns = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&turns);
    tokio::spawn(async move {
        loop {
            counter.fetch_add(1, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(gauge::read(LOOPBACK, &gauge, PATIENT).await, Err(GaugeError::TooLarge));
    assert!(turns.load(Ordering::Relaxed) >= 128, "{turns:?} turns in 16 MiB");
}

#[tokio::test]
async fn a_connection_serves_several_requests_and_a_body_outlives_it() {
    let (gauge, _server) = serve(|mut stream, _| async move {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\none").await.unwrap();
        request_head(&mut stream).await;
        stream.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(500_000)).as_bytes()).await.unwrap();
    })
    .await;
    let get = || Request::get("/").body(Full::default()).unwrap();
    let mut connection = Connection::open((LOOPBACK, gauge.port).into()).await.unwrap();
    assert_eq!(connection.send(get()).await.unwrap().collect().await.unwrap().to_bytes(), "one");
    let second = connection.send(get()).await.unwrap();
    drop(connection);
    assert_eq!(second.collect().await.unwrap().to_bytes().len(), 500_000);
}
