//! The agent's I/O. Each task feeds the index, or carries out its effects.

mod cgroups;
mod demand;
mod effects;
mod enforce;
pub mod history;
mod probe;
mod reader;
mod resize;
mod watch;
mod write;

use crate::index::{Effect, Index, TICK};
use crate::shared::Agent;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

/// Starts the agent's tasks. None of them ever returns, so one that has ended has panicked.
pub fn start(agent: &Arc<Agent>, asked: UnboundedReceiver<Effect>, running: &mut JoinSet<()>) {
    let (writes, resizes) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    running.spawn(watch::pods(agent.clone()));
    running.spawn(watch::node(agent.clone()));
    running.spawn(watch::namespaces(agent.clone()));
    if let Some(namespace) = agent.config.namespace.clone() {
        running.spawn(history::run(agent.clone(), namespace.clone()));
        running.spawn(watch::pause(agent.clone(), namespace));
    }
    running.spawn(tick(agent.clone()));
    running.spawn(demand::run(agent.clone()));
    running.spawn(write::run(agent.clone(), writes.clone()));
    running.spawn(resize::run(agent.clone(), resizes.clone()));
    running.spawn(effects::run(agent.clone(), asked, writes, resizes));
}

async fn tick(agent: Arc<Agent>) {
    let mut ticks = tokio::time::interval_at(agent.next_second() - Duration::from_secs(1), TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        agent.with(Index::tick);
    }
}
