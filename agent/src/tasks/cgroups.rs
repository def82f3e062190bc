//! Walks the node's cgroup tree. A walk blocks, so it runs on a thread of its own, and without the index's lock.

use crate::shared::Agent;
use idlefirst_core::objects::time::Moment;
use idlefirst_sources::cgroup::Cgroups;
use idlefirst_sources::survey::Surveyor;
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::spawn_blocking;

type Walk = Box<dyn FnOnce(&Agent, &Cgroups) + Send>;

/// Runs the walks one at a time. An agent that starts on a full node would otherwise start a thread for each container.
pub struct Walker {
    cgroups: Arc<Cgroups>,
    surveyor: Arc<Mutex<Surveyor>>,
    queue: UnboundedSender<Walk>,
}

impl Walker {
    pub fn start(agent: Arc<Agent>) -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel::<Walk>();
        let walker =
            Self { cgroups: Arc::new(Cgroups::new(&agent.config.cgroup_root)), surveyor: Arc::default(), queue };
        let cgroups = walker.cgroups();
        tokio::spawn(async move {
            while let Some(walk) = waiting.recv().await {
                let (agent, cgroups) = (agent.clone(), cgroups.clone());
                let _ = spawn_blocking(move || walk(&agent, &cgroups)).await;
            }
        });
        walker
    }

    pub fn cgroups(&self) -> Arc<Cgroups> {
        self.cgroups.clone()
    }

    pub fn find_cgroup(&self, uid: String, container_id: String) {
        let _ = self.queue.send(Box::new(move |agent, cgroups| {
            let found = cgroups.find_running(&container_id);
            agent.with_pod(&uid, |entry, context| entry.note_cgroup(&container_id, found, context));
        }));
    }

    pub fn survey(&self, uid: String, asked_at: Moment) {
        let surveyor = self.surveyor.clone();
        let _ = self.queue.send(Box::new(move |agent, cgroups| {
            let found =
                surveyor.lock().unwrap_or_else(PoisonError::into_inner).survey(&agent.config.proc_root, cgroups, &uid);
            agent.with_pod(&uid, |entry, context| entry.note_survey(found.ok(), asked_at, context));
        }));
    }
}
