//! Asks the node's reader for the readings of one source of one pod.

use idlefirst_core::protocol::reader::{Answer, Order, Phase};
use idlefirst_core::work::{Measurement, Reading};
use std::io;
use std::path::Path;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::Instant;

/// A reader that has been silent for less than this is not yet reported as failed. It starts after the agent, and comes
/// back within seconds after a crash.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct ReaderLink<'a> {
    /// The path of the reader's socket. It is None if the chart has no reader.
    socket: Option<&'a Path>,
    order: Box<Order>,
    open: Option<BufReader<UnixStream>>,
    heard_at: Instant,
}

impl<'a> ReaderLink<'a> {
    pub fn new(socket: Option<&'a Path>, order: Box<Order>) -> Self {
        Self { socket, order, open: None, heard_at: Instant::now() }
    }

    /// Asks for one reading. Gives None while the reader may only be starting, and a failed reading once `PATIENCE` has
    /// passed.
    pub async fn read(&mut self, phase: Phase) -> Option<Answer> {
        let why = match self.socket {
            None => "the chart has reader.enabled=false",
            Some(socket) => match self.ask(socket, phase).await {
                Ok(answer) => {
                    self.heard_at = Instant::now();
                    return Some(answer);
                }
                Err(_) if self.heard_at.elapsed() < PATIENCE => return None,
                Err(_) => "the node's reader does not answer",
            },
        };
        Some(Answer {
            measurement: Measurement { unreachable: true, ..Reading::failed(why).into() },
            cost: Duration::ZERO,
            rests: false,
        })
    }

    async fn ask(&mut self, socket: &Path, phase: Phase) -> io::Result<Answer> {
        let mut link = match self.open.take() {
            Some(link) => link,
            None => {
                let mut link = UnixStream::connect(socket).await?;
                link.write_all(format!("{}\n", serde_json::json!(self.order)).as_bytes()).await?;
                BufReader::with_capacity(256, link)
            }
        };
        link.write_u8(phase as u8).await?;
        let mut line = String::new();
        link.read_line(&mut line).await?;
        let answer = serde_json::from_str(&line)?;
        self.open = Some(link);
        Ok(answer)
    }
}
