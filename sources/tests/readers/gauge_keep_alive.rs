//! The gauge's kept connection, against a server with one worker for each connection.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::policy::Source;
use idlefirst_core::work::Reading;
use idlefirst_sources::probe::{Containers, Probe};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::probes::{policy, target};

const PATIENT: Duration = Duration::from_secs(120);
const SIZED: &str = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nN";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nN\r\n0\r\n\r\n";

#[derive(Default)]
struct Seen {
    accepted: usize,
    open: usize,
    jobs: usize,
    hangs_up: bool,
}

struct Server {
    address: SocketAddr,
    seen: watch::Sender<Seen>,
    probe: Arc<dyn Probe>,
}

impl Server {
    /// `N` in the reply stands for its jobs, and its connections other than the one that asks.
    async fn start(workers: usize, reply: &'static str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, seen) = (listener.local_addr().unwrap(), watch::Sender::<Seen>::default());
        let (workers, shared) = (Arc::new(Semaphore::new(workers)), seen.clone());
        tokio::spawn(async move {
            loop {
                let worker = workers.clone().acquire_owned().await;
                let (stream, seen) = (listener.accept().await.unwrap().0, shared.clone());
                seen.send_modify(|seen| (seen.accepted, seen.open) = (seen.accepted + 1, seen.open + 1));
                tokio::spawn(async move {
                    let mut changes = seen.subscribe();
                    tokio::select! {
                        () = serve(stream, reply, &seen) => {}
                        _ = changes.wait_for(|seen| seen.hangs_up) => {}
                    }
                    seen.send_modify(|seen| seen.open -= 1);
                    drop(worker);
                });
            }
        });
        let gauge = policy(&[("gauge", &format!(":{}/", address.port()))]);
        let probe = idlefirst_sources::probe(Source::Gauge, &gauge).unwrap();
        probe.allow_keep_alive(true);
        Self { address, seen, probe }
    }

    async fn read(&self) -> Reading {
        self.probe.clone().read(target(Containers::Own { is_first: true })).on_this_thread().await.reading
    }

    async fn wait_until_open(&self, count: usize) {
        timeout(PATIENT, self.seen.subscribe().wait_for(|seen| seen.open == count)).await.unwrap().unwrap();
    }

    /// Each reading must be zero, and leave so many connections open.
    async fn read_five_times(&self, open: usize) {
        for _ in 0..5 {
            assert_eq!(self.read().await, Reading::Count(0.0));
            self.wait_until_open(open).await;
        }
    }
}

async fn serve(stream: TcpStream, reply: &str, seen: &watch::Sender<Seen>) {
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if line.is_empty() {
            let count = seen.borrow().jobs + seen.borrow().open - 1;
            let reply = reply.replace('N', &count.to_string());
            lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_connection_is_kept_until_there_is_work_or_it_is_no_longer_allowed() {
    for reply in [SIZED, CHUNKED] {
        let server = Server::start(8, reply).await;
        server.read_five_times(1).await;
        assert!(server.seen.borrow().accepted < 5);
        server.probe.allow_keep_alive(false);
        server.wait_until_open(0).await;
        server.read_five_times(0).await;

        server.probe.allow_keep_alive(true);
        server.read_five_times(1).await;
        server.seen.send_modify(|seen| seen.jobs = 3);
        assert_eq!(server.read().await, Reading::Count(3.0));
        server.wait_until_open(0).await;
    }
}

#[tokio::test]
async fn none_is_kept_to_a_server_that_has_one_worker_or_does_not_offer_it() {
    for (workers, reply, checks) in [
        (1, SIZED, 1),
        (8, "HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\nN", 0),
        (8, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\nN", 0),
    ] {
        let server = Server::start(workers, reply).await;
        server.read_five_times(0).await;
        assert_eq!(server.seen.borrow().accepted, 5 + checks, "{reply}");
    }
}

#[tokio::test]
async fn a_connection_that_the_server_has_closed_fails_no_reading() {
    let server = Server::start(8, SIZED).await;
    server.read_five_times(1).await;
    server.seen.send_modify(|seen| seen.hangs_up = true);
    server.wait_until_open(0).await;
    server.seen.send_modify(|seen| seen.hangs_up = false);
    server.read_five_times(0).await;
}

#[tokio::test]
async fn a_connection_is_given_up_once_another_client_has_the_last_worker() {
    let server = Server::start(2, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n0").await;
    server.read_five_times(1).await;
    let _other = TcpStream::connect(server.address).await.unwrap();
    server.wait_until_open(2).await;
    let given_up = async {
        while server.seen.borrow().open == 2 {
            assert_eq!(server.read().await, Reading::Count(0.0));
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENT, given_up).await.unwrap();
    server.read_five_times(1).await;
}
