//! One pod of the node, managed or not.

use crate::bursts::Burst;
use crate::state::Context;
use crate::tracked::{Containers, Managed};
use crate::{enforcer, notices};
use idlefirst_core::drain::hearing::Hearing;
use idlefirst_core::keys;
use idlefirst_core::pod::{Pod, Strings};
use idlefirst_core::policy::Policy;
use idlefirst_core::publish::{self, Outbox};
use idlefirst_core::time::Moment;
use idlefirst_core::verdict::State;
use tokio::sync::watch;

pub struct Entry {
    pub pod: Pod,
    /// The object is gone. After a forced deletion its containers run on, and their hooks still need answers.
    pub gone: bool,
    pub containers: Containers,
    pub managed: Option<Box<Managed>>,
    pub drain: Option<Box<Hearing>>,
    pub burst: Option<Box<Burst>>,
    pub outbox: Outbox,
    /// Wakes the calls that wait on this pod.
    pub changed: watch::Sender<()>,
}

/// A write's answer can overtake the watch, whose older copy must not then replace it.
fn is_older(pod: &Pod, than: &Pod) -> bool {
    let version = |pod: &Pod| pod.metadata.resource_version.parse::<u64>().ok();
    version(pod).zip(version(than)).is_some_and(|(version, than)| version <= than)
}

impl Entry {
    pub fn new(pod: Pod, context: &Context) -> Self {
        let mut entry = Self {
            containers: Containers::resume(&pod),
            pod,
            gone: false,
            managed: None,
            drain: None,
            burst: None,
            outbox: Outbox::default(),
            changed: watch::Sender::new(()),
        };
        entry.reconcile(true, context);
        entry
    }

    pub fn update(&mut self, pod: Pod, context: &Context) {
        if self.gone || is_older(&pod, &self.pod) {
            return;
        }
        let old = std::mem::replace(&mut self.pod, pod);
        if self.pod.is_deleted() && !old.is_deleted() {
            self.note_deletion(context);
        }
        self.reconcile(!Policy::is_same_for(&old, &self.pod), context);
    }

    pub fn note_gone(&mut self, context: &Context) {
        if !std::mem::replace(&mut self.gone, true) && !self.pod.is_deleted() {
            self.note_deletion(context);
        }
        self.outbox = Outbox::default();
        self.changed.send_replace(());
    }

    fn note_deletion(&self, context: &Context) {
        if let Some(managed) = self.managed.as_ref().filter(|managed| managed.judge.verdict().state == State::Busy) {
            context.agent.metrics.note_busy_deletion(self.pod.hook().is_some());
            if self.pod.hook().is_none() {
                notices::send(context, &self.pod, notices::deleted_while_busy(&managed.judge.reason()));
            }
        }
    }

    fn reconcile(&mut self, policy_changed: bool, context: &Context) {
        if policy_changed {
            match (Policy::of(&self.pod), &mut self.managed) {
                (Some(policy), Some(managed)) => managed.set_policy(policy),
                (Some(policy), None) => self.managed = Some(Box::new(Managed::new(policy, &self.pod, context.now))),
                (None, _) => self.managed = None,
            }
            if self.managed.is_none() || context.agent.config.dry_run {
                self.outbox.want(&self.pod, Strings::new(), true);
            }
        }
        // A hook that outlives its label has still lengthened the grace period, which is still to be enforced.
        if self.managed.is_some() || self.pod.hook().is_some() {
            let restarted = self.containers.follow(&self.pod, context);
            if let Some(managed) = &mut self.managed {
                managed.aim(&self.pod, &self.containers, restarted || policy_changed, context);
            }
        }
        self.follow_burst(context);
        self.outbox.note_pod_changed(&self.pod);
        self.evaluate(context);
        if self.outbox.due().is_some() {
            context.agent.writes.notify_one();
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.gone || self.pod.is_deleted()
    }

    pub fn tick(&mut self, context: &Context) {
        let found = self.containers.find_missing(context);
        if self.is_deleted() {
            self.containers.note_endings(context.now);
            enforcer::consider(self, context);
        }
        if let Some(managed) = &mut self.managed {
            if found {
                managed.aim(&self.pod, &self.containers, true, context);
            }
            managed.sample(&mut self.containers, context);
        }
        self.tend_drain(context);
        if !self.rests(context.now) {
            self.evaluate(context);
        }
    }

    /// Most pods are idle most of the time, so for them a tick leaves out weighing what to publish.
    fn rests(&mut self, now: Moment) -> bool {
        self.drain.is_none()
            && self.managed.as_mut().is_some_and(|managed| managed.rests(&self.pod, &self.containers, now))
    }

    /// Judges the latest readings, and queues what is to be published.
    pub fn evaluate(&mut self, context: &Context) {
        if let Some(managed) = &mut self.managed {
            managed.judge(&self.pod, &self.containers, context.now);
            if context.synced
                && !self.gone
                && let Some((annotations, news)) =
                    managed.publish(&self.pod, self.containers.stored_releases(), context)
                && !context.agent.config.dry_run
            {
                self.outbox.want(&self.pod, annotations, news);
                context.agent.writes.notify_one();
            }
        }
        if self.changed.receiver_count() > 0 {
            self.changed.send_replace(());
        }
    }

    /// Nothing more can happen to it.
    pub fn is_over(&self) -> bool {
        self.gone && (self.pod.hook().is_none() || !self.containers.any_seen_alive())
    }

    /// Whether the API server holds a protection key for it, whoever set it.
    pub fn is_protected(&self) -> bool {
        keys::PROTECTION.iter().any(|(key, value)| self.pod.annotation(key) == Some(value))
    }

    /// Whether the agent's own protection keeps the node.
    pub fn holds_node(&self) -> bool {
        self.holds_node_since().is_some()
    }

    pub fn holds_node_since(&self) -> Option<Moment> {
        let detail = self.managed.as_ref()?.publisher.detail().filter(|detail| detail.is_protected() && !self.gone)?;
        Some(detail.protection?.since)
    }

    /// Whether its cost holds the node's rank.
    pub fn holds_rank(&self) -> bool {
        let Some(managed) = self.managed.as_ref().filter(|_| !self.is_deleted()) else { return false };
        match managed.publisher.detail() {
            Some(detail) => detail.node.is_some(),
            None => publish::published(&self.pod).is_some_and(|detail| detail.node.is_some()),
        }
    }
}
