//! Carries out the effects that the index asks for. Each is handed to another task, so a slow effect delays no other.

use super::cgroups::Walker;
use super::reader::NodeReader;
use super::{enforce, probe, watch, write};
use crate::index::{Effect, PodRef};
use crate::shared::Agent;
use idlefirst_core::drain::peers::RESTART_PATIENCE;
use idlefirst_core::objects::event::RecordedEvent;
use idlefirst_core::objects::keys;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::events::Events;
use idlefirst_k8s::slim::Slim;
use idlefirst_sources::readers::Readers;
use kube::Api;
use kube::api::ListParams;
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Mutex, Notify};
use tokio::task::{JoinSet, spawn};

pub async fn run(agent: Arc<Agent>, mut asked: UnboundedReceiver<Effect>, writes: Arc<Notify>, resizes: Arc<Notify>) {
    let events = Events::start(agent.client.clone(), keys::FIELD_MANAGER, &agent.config.node_name);
    let (walker, readers) = (Walker::start(agent.clone()), Readers::start());
    let node_reader = NodeReader::start(agent.config.reader_socket.clone());
    let mut node_events = JoinSet::new();
    while let Some(effect) = asked.recv().await {
        match effect {
            Effect::Record(regarding, event) => events.send(*regarding, event),
            Effect::Write => writes.notify_one(),
            Effect::Resize => resizes.notify_one(),
            Effect::FindCgroup { uid, container_id } => walker.find_cgroup(uid, container_id),
            Effect::Survey { uid, asked_at } => walker.survey(uid, asked_at),
            Effect::Probe(probing) => {
                drop(spawn(probe::run(agent.clone(), readers.clone(), node_reader.clone(), probing)))
            }
            Effect::Recognise { uid, cgroup, seen } => {
                drop(spawn(probe::look_for_program(agent.clone(), readers.clone(), uid, cgroup, seen)))
            }
            Effect::LiveRead(pod) => drop(spawn(live_read(agent.clone(), pod))),
            Effect::ListKillings(pod) => drop(spawn(list_killings(agent.clone(), pod))),
            Effect::Enforce(pod, action) => drop(spawn(enforce::run(agent.clone(), walker.cgroups(), pod, action))),
            Effect::FollowNodeEvents(true) => drop(node_events.spawn(watch::node_events(agent.clone()))),
            // Dropping the old `JoinSet` aborts the watch that runs in it.
            Effect::FollowNodeEvents(false) => node_events = JoinSet::new(),
            Effect::Label(pod, version, inherited) => drop(spawn(write::label(agent.clone(), pod, version, inherited))),
        }
    }
}

/// Reads a pod straight from the API server, for when the watch may not have shown its deletion yet.
async fn live_read(agent: Arc<Agent>, PodRef { namespace, name, uid }: PodRef) {
    match agent.live_read(&namespace, &name, &uid).await {
        Ok(Some(pod)) => drop(agent.with_pod(&uid, |entry, context| entry.note_live_read(pod, context))),
        Ok(None) => agent.with(|index, now| index.remove(&uid, now)),
        Err(error) => tracing::debug!(namespace, pod = name, %error, "a live read failed"),
    }
}

/// The API server has no index for Events, so the agent lists them for one pod at a time. It tries until the pod has gone.
async fn list_killings(agent: Arc<Agent>, PodRef { namespace, name, uid }: PodRef) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let events = Api::<Slim<RecordedEvent>>::namespaced(agent.client.clone(), &namespace);
    let killings = ListParams::default().fields(&format!("involvedObject.uid={uid},reason=Killing,source=kubelet"));
    while agent.with_pod(&uid, |_, _| ()).is_some() {
        let turn = TURN.lock().await;
        match timed(events.list(&killings)).await {
            Ok(list) => {
                for event in list {
                    agent.with_pod(&uid, |entry, context| entry.note_killing(&event.object, context));
                }
                return;
            }
            Err(error) => tracing::debug!(namespace, pod = name, %error, "listing a pod's Events failed"),
        }
        drop(turn);
        tokio::time::sleep(RESTART_PATIENCE).await;
    }
}
