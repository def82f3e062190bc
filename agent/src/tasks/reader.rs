//! Asks the node's reader for readings, over one connection for all pods.

use idlefirst_core::protocol::reader::{Answer, Order, Phase, Question};
use idlefirst_core::work::{Measurement, Reading};
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A reader that has been silent for less than this is not yet reported as failed. It starts after the agent, and comes
/// back within seconds after a crash.
const PATIENCE: Duration = Duration::from_secs(10);

enum Call {
    Read { id: u64, phase: Phase, order: Arc<str>, answer: oneshot::Sender<Answer> },
    Forget(u64),
}

/// The way to the node's reader. It has none if the chart has no reader.
#[derive(Clone)]
pub struct NodeReader(Option<UnboundedSender<Call>>);

impl NodeReader {
    pub fn start(socket: Option<PathBuf>) -> Self {
        Self(socket.map(|socket| {
            let (calls, made) = unbounded_channel();
            tokio::spawn(keep_connected(socket, made));
            calls
        }))
    }

    pub fn link(self, order: Box<Order>) -> ReaderLink {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        ReaderLink { calls: self.0, id, order: line(&Question::Order(id, order)).into(), heard_at: Instant::now() }
    }
}

/// For one source of one pod.
pub struct ReaderLink {
    calls: Option<UnboundedSender<Call>>,
    id: u64,
    /// As it is sent. It is kept for each new connection, and takes a quarter of the memory as text.
    order: Arc<str>,
    heard_at: Instant,
}

impl ReaderLink {
    /// Asks for one reading. Gives None while the reader may only be starting, and a failed reading once `PATIENCE` has
    /// passed.
    pub async fn read(&mut self, phase: Phase) -> Option<Answer> {
        let why = match &self.calls {
            None => "the chart has reader.enabled=false",
            Some(calls) => {
                let (answer, answered) = oneshot::channel();
                let _ = calls.send(Call::Read { id: self.id, phase, order: self.order.clone(), answer });
                match answered.await {
                    Ok(answer) => {
                        self.heard_at = Instant::now();
                        return Some(answer);
                    }
                    Err(_) if self.heard_at.elapsed() < PATIENCE => return None,
                    Err(_) => "the node's reader does not answer",
                }
            }
        };
        Some(Answer {
            measurement: Measurement { unreachable: true, ..Reading::failed(why).into() },
            cost: Duration::ZERO,
            rests: false,
        })
    }
}

impl Drop for ReaderLink {
    fn drop(&mut self) {
        self.calls.iter().for_each(|calls| drop(calls.send(Call::Forget(self.id))));
    }
}

fn line(question: &Question) -> String {
    serde_json::to_string(question).expect("a question has only strings as keys") + "\n"
}

/// A call that is dropped tells its caller that there is no answer.
async fn keep_connected(socket: PathBuf, mut made: UnboundedReceiver<Call>) {
    let mut due = Vec::new();
    while made.recv_many(&mut due, usize::MAX).await > 0 {
        if let Ok(reader) = UnixStream::connect(&socket).await
            && let Err(error) = converse(reader, &mut due, &mut made).await
        {
            tracing::debug!(%error, "the connection to the node's reader has ended");
        }
        due.clear();
    }
}

async fn converse(mut reader: UnixStream, due: &mut Vec<Call>, made: &mut UnboundedReceiver<Call>) -> io::Result<()> {
    let (from_reader, mut to_reader) = reader.split();
    // This has each id whose order the reader has had, with the caller if one is waiting.
    let callers = Mutex::new(HashMap::<u64, Option<oneshot::Sender<Answer>>>::new());
    let callers = || callers.lock().unwrap_or_else(PoisonError::into_inner);
    let ask = async {
        while !due.is_empty() {
            let mut lines = String::new();
            for call in due.drain(..) {
                match call {
                    Call::Read { id, phase, order, answer } => {
                        if callers().insert(id, Some(answer)).is_none() {
                            lines += &order;
                        }
                        lines += &line(&Question::Read(id, phase));
                    }
                    Call::Forget(id) => {
                        callers().remove(&id);
                        lines += &line(&Question::Forget(id));
                    }
                }
            }
            to_reader.write_all(lines.as_bytes()).await?;
            made.recv_many(due, usize::MAX).await;
        }
        Ok(())
    };
    let listen = async {
        let mut lines = BufReader::new(from_reader).lines();
        while let Some(line) = lines.next_line().await? {
            let (id, answer) = line.split_once(' ').unwrap_or_default();
            let caller = id.parse().ok().and_then(|id: u64| callers().get_mut(&id)?.take());
            // An answer that cannot be read fails its own source alone.
            if let Some((caller, answer)) = caller.zip(serde_json::from_str(answer).ok()) {
                let _ = caller.send(answer);
            }
        }
        Ok(())
    };
    tokio::select! {
        result = ask => result,
        result = listen => result,
    }
}
