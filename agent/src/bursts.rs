//! Raises a loaded pod's CPU request, and puts it back. `core::burst` decides when.

use crate::entry::Entry;
use crate::state::Context;
use crate::{Agent, notices};
use futures::{StreamExt, stream};
use idlefirst_core::burst::{Change, Failure, Keeper, Record, Refusal, Rules, Scaler, Situation, Step};
use idlefirst_core::demand::Sample;
use idlefirst_core::keys;
use idlefirst_core::pod::{PendingResize, Pod};
use idlefirst_core::policy::Setting;
use idlefirst_core::quantity::Quantity;
use idlefirst_core::text::plain;
use idlefirst_core::wire::BurstStatus;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::events::Event;
use kube::api::{ListParams, VersionMatch};
use kube::core::Request;
use serde::Deserialize;
use std::sync::Arc;

const STEPS_AT_ONCE: usize = 4;

/// Kept for a pod that sets `burst-cpu`, or still carries a burst's record.
pub struct Burst {
    keeper: Keeper,
    /// As last reported.
    refused: Option<String>,
    deferred: bool,
}

impl Burst {
    pub fn status(&self, pod: &Pod) -> BurstStatus {
        let (loaded, refused) = (self.keeper.is_loaded(), self.refused.clone());
        BurstStatus { loaded, raised: Record::in_force(pod), deferred: self.deferred, refused }
    }

    fn report(&mut self, situation: &Situation, context: &Context) {
        let (pod, raised) = (situation.pod, Record::in_force(situation.pod));
        let refused =
            self.keeper.refusal(situation).map(|why| format!("{} is not followed: {why}.", Setting::BurstCpu.key()));
        if let Some(note) = refused.clone().filter(|_| refused != self.refused && !pod.is_deleted()) {
            notices::send(context, pod, Event { warning: true, reason: "BurstRefused", note });
        }
        let deferred = raised.filter(|_| pod.status.pending_resize == Some(PendingResize::Deferred));
        if let Some(Record { to, .. }) = deferred.as_ref().filter(|_| !self.deferred) {
            let note = format!("The node has no room for {to} yet. The request already keeps new pods off it.");
            notices::send(context, pod, Event { warning: false, reason: "BurstDeferred", note });
        }
        (self.refused, self.deferred) = (refused, deferred.is_some());
    }
}

impl Entry {
    fn burst_and_situation<'a>(&'a mut self, context: &Context) -> (&'a mut Option<Box<Burst>>, Situation<'a>) {
        let config = &context.agent.config;
        let situation = Situation {
            pod: &self.pod,
            policy: self.managed.as_ref().map(|managed| &managed.policy),
            allocatable: context.node.and_then(|node| node.status.allocatable.cpu).map(Quantity::millicores),
            rules: Rules { enabled: config.bursts, dry_run: config.dry_run, shrink_after: config.burst_shrink_after },
        };
        (&mut self.burst, situation)
    }

    /// Once a second, for every pod of the node.
    pub fn tend_burst(&mut self, sample: Option<Sample>, context: &Context) {
        if self.burst.is_none() || self.gone {
            return;
        }
        let (Some(burst), situation) = self.burst_and_situation(context) else { return };
        burst.keeper.observe(&situation, sample, context.now);
        burst.report(&situation, context);
        if burst.keeper.next(&situation, context.now).is_some() {
            context.agent.bursts.notify_one();
        }
    }

    /// After each change to the pod, so that other pods cost nothing each second.
    pub fn follow_burst(&mut self, context: &Context) {
        let (burst, situation) = self.burst_and_situation(context);
        let is_set = situation.policy.is_some_and(|policy| policy.burst_cpu.is_some());
        if !is_set && situation.pod.annotation(keys::BURST).is_none() {
            *burst = None;
        } else if burst.is_none() {
            let keeper = Keeper::new(&situation, context.now);
            *burst = Some(Box::new(Burst { keeper, refused: None, deferred: false }));
        }
    }

    fn next_burst_step(&mut self, context: &Context) -> Option<(Pod, Step)> {
        let (burst, situation) = self.burst_and_situation(context);
        let step = burst.as_ref()?.keeper.next(&situation, context.now)?;
        Some((situation.pod.clone(), step))
    }

    fn note_burst_step(&mut self, step: &Step, result: kube::Result<Done>, context: &Context) {
        let (Some(burst), situation) = self.burst_and_situation(context) else { return };
        match (result, step) {
            (Ok(Done::Read(misled_hpa)), _) => burst.keeper.note_scalers(misled_hpa, context.now),
            (Ok(Done::Written(pod)), Step::Write(change)) => {
                burst.keeper.note_written(change);
                announce(change, &pod, context);
                self.update(*pod, context);
            }
            (Ok(Done::Written(_)), Step::ReadScalers(_)) => {}
            (Err(error), _) => {
                tracing::debug!(pod = situation.pod.metadata.name, %error, "a step of a burst failed");
                burst.keeper.note_failed(&situation, step, classify(&error), context.now);
            }
        }
    }
}

enum Done {
    /// The name of the HPA that a burst would mislead.
    Read(Option<String>),
    Written(Box<Pod>),
}

pub async fn run(agent: Arc<Agent>) {
    loop {
        agent.bursts.notified().await;
        let uids: Vec<String> =
            agent.state().pods.iter().filter(|(_, entry)| entry.burst.is_some()).map(|(uid, _)| uid.clone()).collect();
        stream::iter(uids).for_each_concurrent(STEPS_AT_ONCE, |uid| advance(&agent, uid)).await;
    }
}

/// Takes the steps that are due.
async fn advance(agent: &Arc<Agent>, uid: String) {
    /// Reading the HPAs, the record and the resize. A webhook that undoes a write must not cause a loop.
    const MOST_STEPS: usize = 3;
    for _ in 0..MOST_STEPS {
        let next = agent.state().with(&uid, agent, Entry::next_burst_step).flatten();
        let Some((pod, step)) = next else { return };
        let result = match &step {
            Step::ReadScalers(container) => misled_hpa(agent, &pod, container).await.map(Done::Read),
            Step::Write(change) => {
                idlefirst_k8s::burst::write(&agent.client, keys::FIELD_MANAGER, &pod.metadata, change)
                    .await
                    .map(|pod| Done::Written(pod.into()))
            }
        };
        agent.state().with(&uid, agent, |entry, context| entry.note_burst_step(&step, result, context));
    }
}

async fn misled_hpa(agent: &Agent, pod: &Pod, container: &str) -> kube::Result<Option<String>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Hpa>,
    }
    #[derive(Deserialize)]
    struct Hpa {
        metadata: Name,
        spec: Scaler,
    }
    #[derive(Deserialize)]
    struct Name {
        name: String,
    }
    if pod.controller().is_none() {
        return Ok(None);
    }
    let path = format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers", pod.metadata.namespace);
    let from_cache = ListParams::default().at("0").matching(VersionMatch::NotOlderThan);
    let request = Request::new(path).list(&from_cache).map_err(kube::Error::BuildRequest)?;
    let list: List = timed(agent.client.request(request)).await?;
    Ok(list.items.into_iter().find(|hpa| hpa.spec.is_misled_by(pod, container)).map(|hpa| hpa.metadata.name))
}

fn classify(error: &kube::Error) -> Failure {
    let kube::Error::Api(status) = error else { return Failure::Passing };
    match status.code {
        // A pod that has gone is named. A route that does not exist is not.
        404 if status.message.contains("the requested resource") => Failure::Refused(Refusal::ClusterTooOld),
        409 => Failure::Stale,
        404 | 429 | 502..=504 => Failure::Passing,
        _ => Failure::Refused(Refusal::ByApiServer(plain(&status.message, 400))),
    }
}

fn announce(change: &Change, pod: &Pod, context: &Context) {
    let (reason, note) = match change {
        Change::Raise(Record { container, from, to, .. }) => {
            ("BurstStarted", format!("Under load: raised the CPU request of {container} from {from} to {to}."))
        }
        Change::Lower(Record { container, from, .. }) => {
            ("BurstEnded", format!("Put the CPU request of {container} back to {from}."))
        }
        Change::Note(_) | Change::Forget => return,
    };
    notices::send(context, pod, Event { warning: false, reason, note });
}
