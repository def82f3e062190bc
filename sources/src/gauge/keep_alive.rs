//! Keeps a gauge's connection open from one read to the next, because opening a connection is most of a read's cost.
//!
//! In a small server, an open connection ties up a worker, and could block the app's other clients. So a connection is
//! kept only while the server also answers a second one.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::GaugeError;
use super::http::Fetch;

/// How often the second connection is tried again. Other clients may have taken the server's spare workers since the
/// last check.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// How long a check may block a server that has no spare worker. It must be well under the 1 s for which the kubelet's
/// probes wait by default.
const PATIENCE: Duration = Duration::from_millis(500);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct KeepAlive(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    is_allowed: bool,
    /// The open connection, and when the server last answered a second one beside it.
    kept: Option<(TcpStream, Instant)>,
    failed_at: Option<Instant>,
}

impl KeepAlive {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn allow(&self, is_allowed: bool) {
        let mut state = self.state();
        state.is_allowed = is_allowed;
        state.kept.take_if(|_| !is_allowed);
    }

    fn is_wanted(&self) -> bool {
        let state = self.state();
        state.is_allowed && state.failed_at.is_none_or(|at| at.elapsed() >= TRY_AGAIN_AFTER)
    }

    fn keep(&self, kept: Option<(TcpStream, Instant)>) {
        let mut state = self.state();
        state.failed_at = kept.is_none().then(Instant::now);
        state.kept = kept;
    }

    pub async fn read(&self, fetch: &Fetch<'_>) -> Result<f64, GaugeError> {
        if !self.is_wanted() {
            return fetch.once().await;
        }
        let (stream, checked_at) = self.state().kept.take().unzip();
        let (count, stream) = match fetch.keeping(stream).await.inspect_err(|_| self.keep(None)) {
            Ok(both) => both,
            Err(late @ GaugeError::TimedOut) => return Err(late),
            // A server may close an idle connection at any time, so this error is no fault of the gauge. A new
            // connection is tried.
            Err(_) => return fetch.once().await,
        };
        match (stream, checked_at.filter(|at| at.elapsed() < CHECK_EVERY)) {
            // The pod is busy, so the connection is closed: the work may need every worker of the server. No check is
            // made either, since it would delay the news of that work.
            _ if count > 0.0 => {}
            (Some(stream), None) => self.keep(open_beside(stream, fetch).await.map(|next| (next, Instant::now()))),
            (stream, checked_at) => self.keep(stream.zip(checked_at)),
        }
        Ok(count)
    }
}

/// Checks that the server answers a second connection while `open` stays open, and gives that second one if so. Its
/// count is ignored, because a gauge that counts connections would include our first.
async fn open_beside(open: TcpStream, fetch: &Fetch<'_>) -> Option<TcpStream> {
    let mut second = pin!(fetch.keeping(None));
    if let Ok(answer) = timeout(PATIENCE, &mut second).await {
        return answer.ok()?.1;
    }
    drop(open);
    // The second request is left to finish, because hanging up on it would put an error in the app's log.
    let _ = second.await;
    None
}
