//! What the tasks and the API share.

use crate::Config;
use crate::index::{Context, Effect, Entry, Index};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::slim::Slim;
use kube::{Api, Client};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

pub struct Agent {
    pub config: Arc<Config>,
    pub client: Client,
    index: Mutex<Index>,
    effects: UnboundedSender<Effect>,
    started: (Moment, Instant),
}

impl Agent {
    /// Also gives the effects that the index asks for from now on.
    pub fn new(config: Config, client: Client, now: Moment) -> (Arc<Self>, UnboundedReceiver<Effect>) {
        let (config, (effects, asked)) = (Arc::new(config), mpsc::unbounded_channel());
        let index = Mutex::new(Index::new(config.clone(), now));
        (Arc::new(Self { config, client, index, effects, started: (now, Instant::now()) }), asked)
    }

    /// The wall clock at the start plus the time since, so that a step of the clock ends no wait early.
    pub fn now(&self) -> Moment {
        self.started.0 + self.started.1.elapsed()
    }

    /// All that is periodic wakes on the whole second, which costs far less than waking for each.
    pub fn next_second(&self) -> Instant {
        self.started.1 + (self.now().whole_seconds() + Duration::from_secs(1)).since(self.started.0)
    }

    /// Every hook's call needs this lock, so `act` must not block.
    pub fn with<T>(&self, act: impl FnOnce(&mut Index, Moment) -> T) -> T {
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let result = act(&mut index, self.now());
        // Nobody receives them only while the agent stops.
        index.take_effects().into_iter().for_each(|effect| drop(self.effects.send(effect)));
        result
    }

    /// None if the pod is not known.
    pub fn with_pod<T>(&self, uid: &str, act: impl FnOnce(&mut Entry, &mut Context) -> T) -> Option<T> {
        self.with(|index, now| index.with(uid, now, act))
    }

    /// None if no pod has this name and UID.
    pub async fn live_read(&self, namespace: &str, name: &str, uid: &str) -> kube::Result<Option<Pod>> {
        let pod = timed(Api::<Slim<Pod>>::namespaced(self.client.clone(), namespace).get_opt(name)).await?;
        Ok(pod.map(|pod| pod.object).filter(|pod| pod.metadata.uid == uid))
    }
}
