//! Lifts protection that is past its time, so that a dead agent cannot pin a node.
//!
//! Every replica sweeps. A write names the pod's version, so one of them succeeds and records the Event.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protection::sweep::Sweep;
use idlefirst_k8s::events::{Event, Events, reference};
use idlefirst_k8s::process::now;
use kube::Client;

use crate::cache::{Caches, Key};
use crate::metrics::Metrics;
use crate::release::release;

const TICK: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// An agent whose clock is behind puts the keys back. It then has its way, rather than a contest of writes.
const AFTER_SWEEP: Duration = Duration::from_secs(600);

pub struct Sweeper {
    pub client: Client,
    pub caches: Arc<Caches>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl Sweeper {
    pub async fn run(self) {
        // When each pod's protection, known by its end, may next be tried.
        let mut resting: HashMap<(Key, Moment), Moment> = HashMap::new();
        loop {
            tokio::time::sleep(TICK).await;
            let started = now();
            resting.retain(|_, until| *until > started);
            for due in self.due(started) {
                if let Entry::Vacant(entry) = resting.entry(due) {
                    let rest = self.sweep(&entry.key().0).await;
                    entry.insert(now() + rest);
                }
            }
        }
    }

    fn due(&self, now: Moment) -> Vec<(Key, Moment)> {
        let (pods, unlabelled) = (self.caches.pods.read(), self.caches.unlabelled());
        let sweeps = pods.iter().filter_map(|(key, pod)| Some((key, pod.sweep.as_ref()?))).chain(&*unlabelled);
        sweeps.filter(|(_, sweep)| sweep.is_due(now)).map(|(key, sweep)| (key.clone(), sweep.until)).collect()
    }

    /// Returns how long to leave the pod alone.
    async fn sweep(&self, key: &Key) -> Duration {
        let (namespace, name) = key;
        let overdue = |pod: &Pod| Sweep::of(pod).filter(|sweep| sweep.is_due(now()));
        match release(&self.client, namespace, name, |pod| overdue(pod).map(|sweep| sweep.keys).unwrap_or_default())
            .await
        {
            Ok(swept) => {
                self.caches.unlabelled().remove(key);
                if let Some((pod, sweep)) = swept.and_then(|pod| overdue(&pod).map(|sweep| (pod, sweep))) {
                    self.metrics.sweeps.inc();
                    self.events.send(reference(&pod), swept_event(&pod, &sweep));
                }
                AFTER_SWEEP
            }
            Err(error) => {
                self.metrics.sweep_errors.inc();
                tracing::warn!(namespace, pod = name, %error, "cannot lift protection");
                AFTER_FAILURE
            }
        }
    }
}

fn swept_event(pod: &Pod, sweep: &Sweep) -> Event {
    let (until, keys, node) = (sweep.until, sweep.keys.join(" and "), &pod.spec.node_name);
    let note = format!(
        "protect-for ran out at {until} and the agent did not lift the protection, so the controller removed {keys}. \
         Check the agent on node {node}"
    );
    Event::warning("ProtectionSwept", note)
}
