//! Holds a call until the pod changes.

use crate::index::{Context, Entry};
use crate::shared::Agent;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Asks `answer` at each change of the pod, and a last time, with `true`, when `patience` has run out.
/// None if the pod goes, or if even then there is no answer.
pub async fn wait_on<T>(
    agent: &Agent,
    uid: &str,
    patience: Duration,
    mut answer: impl FnMut(&mut Entry, bool, &mut Context) -> Option<T>,
) -> Option<T> {
    let deadline = Instant::now() + patience;
    let mut changes = agent.with_pod(uid, |entry, _| entry.changed.subscribe())?;
    loop {
        let due = Instant::now() >= deadline;
        let answered = agent.with_pod(uid, |entry, context| answer(entry, due, context))?;
        if answered.is_some() || due {
            return answered;
        }
        // Time running out and the pod going both show at the next turn.
        let _ = timeout_at(deadline, changes.changed()).await;
    }
}
