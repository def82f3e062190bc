//! Carries out what the index asks for. Nothing here waits, so a slow effect delays no other.

use super::cgroups::Walker;
use super::{kill, probe};
use crate::index::Effect;
use crate::shared::Agent;
use idlefirst_core::objects::keys;
use idlefirst_k8s::events::Events;
use std::sync::Arc;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{spawn, spawn_blocking};

pub async fn run(agent: Arc<Agent>, mut asked: UnboundedReceiver<Effect>, writes: Arc<Notify>, resizes: Arc<Notify>) {
    let events = Events::start(agent.client.clone(), keys::FIELD_MANAGER, &agent.config.node_name);
    let walker = Walker::start(agent.clone());
    while let Some(effect) = asked.recv().await {
        match effect {
            Effect::Record(regarding, event) => events.send(*regarding, event),
            Effect::Write => writes.notify_one(),
            Effect::Resize => resizes.notify_one(),
            Effect::FindCgroup { uid, container_id } => walker.find_cgroup(uid, container_id),
            Effect::FindEnded { uid, cgroups } => walker.find_ended(uid, cgroups),
            Effect::Probe(probing) => drop(spawn(probe::run(agent.clone(), probing))),
            Effect::LiveRead { namespace, name, uid } => drop(spawn(live_read(agent.clone(), namespace, name, uid))),
            Effect::Kill(order) => {
                let (agent, cgroups) = (agent.clone(), walker.cgroups());
                spawn_blocking(move || kill::run(&agent, &cgroups, &order));
            }
        }
    }
}

async fn live_read(agent: Arc<Agent>, namespace: String, name: String, uid: String) {
    match agent.live_read(&namespace, &name, &uid).await {
        Ok(Some(pod)) => drop(agent.with_pod(&uid, |entry, context| entry.note_live_read(pod, context))),
        Ok(None) => agent.with(|index, now| index.remove(&uid, now)),
        Err(error) => tracing::debug!(namespace, pod = name, %error, "a live read failed"),
    }
}
