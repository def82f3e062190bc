//! The node, and every pod on it.

use super::counters::Counters;
use super::tallies::Tallies;
use super::{Context, Effect, Entry, counting};
use crate::Config;
use idlefirst_core::burst::{Part, Workload};
use idlefirst_core::drain::node_end;
use idlefirst_core::objects::event::RecordedEvent;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::namespace::Defaults;
use idlefirst_core::objects::node::Node;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protection::consolidation::{Holders, Lengths, Window};
use idlefirst_core::protocol::tally::Recent;
use idlefirst_core::protocol::wire::{PodStatus, TallyList};
use idlefirst_core::ranking::node_rank::{self, RankInputs, RankTracker};
use idlefirst_core::status::pacing::WriteBudget;
use idlefirst_core::status::publish::{self, Publisher};
use idlefirst_sources::cgroup::Cgroup;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub struct Index {
    config: Arc<Config>,
    pub started: Moment,
    pub counters: Counters,
    pub tallies: Tallies,
    namespaces: BTreeMap<String, Defaults>,
    bursting: Vec<(String, Workload)>,
    effects: Vec<Effect>,
    /// By UID. Those that are not managed count towards the node's fullness.
    pub(super) pods: BTreeMap<String, Box<Entry>>,
    pub(super) budget: WriteBudget,
    node: Option<Node>,
    node_ends_at: Option<Moment>,
    has_logged_unreadable_end: bool,
    pods_listed: bool,
    node_listed: bool,
    /// None until that has been read.
    is_paused: Option<bool>,
    ranks: RankTracker,
    /// None once pods have changed.
    fullness: Option<f64>,
    last_tick: Option<Moment>,
    held_since: Option<Moment>,
    window: Window,
}

impl Index {
    pub fn new(config: Arc<Config>, started: Moment) -> Self {
        Self {
            is_paused: config.namespace.is_none().then_some(false),
            config,
            started,
            counters: Counters::new(),
            tallies: Tallies::new(started),
            namespaces: BTreeMap::new(),
            bursting: Vec::new(),
            effects: Vec::new(),
            pods: BTreeMap::new(),
            budget: WriteBudget::default(),
            node: None,
            node_ends_at: None,
            has_logged_unreadable_end: false,
            pods_listed: false,
            node_listed: false,
            ranks: RankTracker::default(),
            fullness: None,
            last_tick: None,
            held_since: None,
            window: Window::default(),
        }
    }

    /// What has been asked for since the last call.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn is_synced(&self) -> bool {
        self.pods_listed && self.node_listed && self.is_paused.is_some()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.pods.values().map(|entry| &**entry)
    }

    pub fn statuses(&mut self, now: Moment) -> Vec<PodStatus> {
        let (pods, context) = self.split(now);
        pods.values().filter_map(|entry| entry.status(&context)).collect()
    }

    /// Each workload's tally, with the weakest coverage among its pods.
    pub fn workloads(&mut self) -> TallyList {
        let running = counting::running(self.entries());
        for (workload, coverage) in &running {
            self.tallies.by_key(workload.clone()).coverage = Some(*coverage);
        }
        let recent = Recent {
            unsaved: self.tallies.unsaved.batches().cloned().collect(),
            ending: counting::ending(self.entries()),
            running,
            failure: self.tallies.failure.clone(),
        };
        let workloads = self.tallies.iter().cloned().collect();
        TallyList { since: self.started, dry_run: self.config.dry_run, workloads, recent: Some(recent) }
    }

    pub fn is_history_due(&self, now: Moment) -> bool {
        let is_going = self.node.as_ref().is_some_and(|node| node.is_leaving() || node.is_shutting_down());
        self.tallies.unsaved.is_due(is_going, now)
    }

    /// Since when one pod or another has held the node. A restart goes back only to the oldest present holder.
    pub fn held_since(&self) -> Option<Moment> {
        self.held_since
    }

    fn split(&mut self, now: Moment) -> (&mut BTreeMap<String, Box<Entry>>, Context<'_>) {
        let context = Context {
            synced: self.is_synced() && self.last_tick.is_some(),
            config: &self.config,
            counters: &self.counters,
            tallies: &mut self.tallies,
            is_paused: self.is_paused == Some(true),
            namespaces: &self.namespaces,
            bursting: &self.bursting,
            effects: &mut self.effects,
            agent_started: self.started,
            now,
            node: self.node.as_ref(),
            node_ends_at: self.node_ends_at,
            rank: self.ranks.rank(),
            window_is_open: self.window.is_open(),
        };
        (&mut self.pods, context)
    }

    /// None if the pod is not known.
    pub fn with<T>(&mut self, uid: &str, now: Moment, act: impl FnOnce(&mut Entry, &mut Context) -> T) -> Option<T> {
        let (pods, mut context) = self.split(now);
        let entry = pods.get_mut(uid)?;
        let result = act(entry, &mut context);
        entry.settle();
        Some(result)
    }

    pub fn apply(&mut self, pod: Pod, now: Moment) {
        self.fullness = None;
        if self.pods_listed && !self.pods.contains_key(&pod.metadata.uid) {
            self.ranks.note_pod_arrived();
        }
        let (pods, mut context) = self.split(now);
        match pods.get_mut(&pod.metadata.uid) {
            Some(entry) => entry.note_watched(pod, &mut context),
            None => drop(pods.insert(pod.metadata.uid.clone(), Box::new(Entry::new(pod, &mut context)))),
        }
    }

    pub fn remove(&mut self, uid: &str, now: Moment) {
        self.fullness = None;
        self.with(uid, now, Entry::note_gone);
    }

    /// After a list: what it lacks was deleted while the watch was down.
    pub fn note_pods_listed(&mut self, listed: &HashSet<String>, now: Moment) {
        for uid in self.pods.keys().filter(|uid| !listed.contains(*uid)).cloned().collect::<Vec<_>>() {
            self.remove(&uid, now);
        }
        if !std::mem::replace(&mut self.pods_listed, true) {
            let live = self.entries().filter(|entry| !entry.pod.is_deleted());
            let published = live.filter_map(|entry| publish::published(&entry.pod)?.node).next();
            self.ranks = RankTracker::resume(published, now);
            let awaits =
                |entry: &Entry| publish::published(&entry.pod).is_some_and(|detail| detail.awaits_consolidation);
            let was_open = self.entries().any(awaits);
            self.window = Window::resume(was_open, now);
            tracing::info!(pods = self.pods.len(), "synced");
        }
    }

    pub fn set_node(&mut self, node: Node, now: Moment) {
        if node.is_leaving() != self.node.as_ref().is_some_and(Node::is_leaving) {
            self.effects.push(Effect::FollowNodeEvents(node.is_leaving()));
            if node.is_leaving() {
                self.tallies.unsaved.hurry(now);
            }
        }
        // An end no longer holds once the node is back in service.
        let known = if node.is_leaving() || node.is_shutting_down() { self.node_ends_at } else { None };
        self.node_ends_at = known.into_iter().chain(node_end::by_node(&node, now)).min();
        self.node = Some(node);
        self.fullness = None;
        self.follow_node(now);
    }

    pub fn note_node_event(&mut self, event: &RecordedEvent, now: Moment) {
        match self.node.as_ref().filter(|node| node.is_leaving()).map(|node| node_end::by_event(event, node)) {
            Some(Ok(Some(at))) if self.node_ends_at.is_none_or(|known| at < known) => {
                self.node_ends_at = Some(at);
                self.follow_node(now);
            }
            Some(Err(_)) if !std::mem::replace(&mut self.has_logged_unreadable_end, true) => {
                tracing::warn!(
                    reason = event.reason,
                    "an Event tells of the node's end with no time that can be read, so it sets no deadline"
                );
            }
            _ => {}
        }
    }

    fn follow_node(&mut self, now: Moment) {
        if self.last_tick.is_some() {
            self.rank_node(now);
            let (pods, mut context) = self.split(now);
            pods.values_mut().for_each(|entry| entry.evaluate(&mut context));
        }
    }

    /// None if it cannot be read, which keeps what is known. The next tick takes it up.
    pub fn set_paused(&mut self, is_paused: Option<bool>) {
        let before = self.is_paused.replace(is_paused.or(self.is_paused).unwrap_or(false));
        if before.unwrap_or(false) != (self.is_paused == Some(true)) {
            tracing::info!(paused = self.is_paused, "pause");
        }
    }

    /// None if it is gone.
    pub fn set_namespace(&mut self, name: &str, defaults: Option<Defaults>, now: Moment) {
        let label_counts =
            self.config.namespace_defaults && !self.config.excluded_namespaces.iter().any(|own| own == name);
        let defaults = defaults
            .map(|defaults| if label_counts { defaults } else { Defaults { mode: None, ..defaults } })
            .filter(|defaults| {
                defaults.mode.is_some() || keys::CAPS.iter().any(|cap| defaults.annotations.contains_key(*cap))
            });
        if self.namespaces.get(name) == defaults.as_ref() {
            return;
        }
        self.namespaces.remove(name);
        self.namespaces.extend(defaults.map(|defaults| (name.to_owned(), defaults)));
        let (pods, mut context) = self.split(now);
        let within = pods.values_mut().filter(|entry| entry.pod.metadata.namespace == name);
        within.for_each(|entry| entry.note_namespace_changed(&mut context));
    }

    pub fn note_namespaces_listed(&mut self, listed: &HashSet<String>, now: Moment) {
        for name in self.namespaces.keys().filter(|name| !listed.contains(*name)).cloned().collect::<Vec<_>>() {
            self.set_namespace(&name, None, now);
        }
    }

    pub fn note_node_listed(&mut self) {
        self.node_listed = true;
    }

    fn rank_node(&mut self, now: Moment) {
        let Some(node) = &self.node else { return };
        let present = self.pods.values().filter(|entry| !entry.gone).map(|entry| &entry.pod);
        let inputs = RankInputs {
            node,
            autoscaled_labels: &self.config.autoscaled_labels,
            fullness: *self.fullness.get_or_insert_with(|| node_rank::fullness(node, present)),
            in_use: self.pods.values().any(|entry| entry.holds_rank()),
        };
        self.ranks.update(&inputs, now);
    }

    /// On most nodes no pod is protected, and then none has to be looked at.
    fn follow_holders(&mut self, any_is_protected: bool, now: Moment) {
        let Some(node) = &self.node else { return };
        let lengths = Lengths {
            karpenter: self.config.karpenter_window,
            cluster_autoscaler: self.config.cluster_autoscaler_window,
        };
        let present = || self.pods.values().filter(|entry| !entry.gone);
        let publishers = || present().filter_map(|entry| Some(&entry.managed.as_ref()?.publisher));
        let is_held = any_is_protected && publishers().any(Publisher::protects_a_job);
        let holders = Holders {
            is_held,
            job_ended_at: is_held.then(|| publishers().filter_map(Publisher::protected_job_ended_at).max()).flatten(),
            is_leaving: node.is_leaving(),
        };
        let was_open = self.window.is_open();
        self.window.observe(holders, lengths.of(node, &self.config.autoscaled_labels), now);
        if self.window.is_open() != was_open {
            tracing::info!(open = !was_open, "consolidation window");
        }
    }

    /// The UIDs of the dormant pods whose CPU use has risen, or cannot be read.
    fn woken(&self) -> BTreeSet<String> {
        // Memory answers many lookups at once, but not across a system call. So all counters are found before one is read.
        let mut peeks = Vec::with_capacity(self.pods.len());
        for (uid, entry) in self.pods.iter().filter(|(_, entry)| entry.is_dormant) {
            if let Some(limit) = entry.waking_cpu {
                peeks.extend(entry.containers.cpu_peeks().map(|peek| (uid, limit, peek)));
            }
        }
        let by_pod = peeks.chunk_by(|(one, ..), (other, ..)| std::ptr::eq(*one, *other));
        let woken = by_pod.filter_map(|own| {
            let (uid, limit, _) = own.first()?;
            let used: Result<Duration, _> = own.iter().map(|(.., peek)| peek.read()).sum();
            (!used.is_ok_and(|used| used <= *limit)).then(|| uid.to_string())
        });
        woken.collect()
    }

    /// Four times a second.
    pub fn tick(&mut self, now: Moment) {
        if !self.is_synced() {
            return;
        }
        let rank_before = self.ranks.rank();
        self.rank_node(now);
        let has_new_rank = self.ranks.rank() != rank_before;
        let last_tick = self.last_tick.replace(now).unwrap_or(now);
        let skips_dormant = now.whole_seconds() == last_tick.whole_seconds() && !has_new_rank;
        let woken = skips_dormant.then(|| self.woken());
        let (pods, mut context) = self.split(now);
        pods.retain(|uid, entry| {
            if entry.is_dormant && woken.as_ref().is_some_and(|woken| !woken.contains(uid)) {
                return true;
            }
            entry.sample(&mut context);
            if has_new_rank || !entry.rests(now) {
                entry.evaluate(&mut context);
            }
            entry.judge(&mut context);
            entry.settle();
            !entry.is_over()
        });
        counting::count_time(pods.values().map(|entry| &**entry), last_tick, &mut context);
        let oldest = self.entries().filter_map(Entry::holds_node_since).min();
        self.follow_holders(oldest.is_some(), now);
        self.held_since = oldest.map(|oldest| self.held_since.map_or(oldest, |since| since.min(oldest)));
        if oldest.is_some() {
            self.counters.node_held_seconds.inc_by(now.since(last_tick).as_secs_f64());
        }
    }

    /// Once a second. Ends the demand sample of each pod that uses no CPU, and gives the others' UIDs and cgroups:
    /// their threads have to be read first, and then `Entry::close_demand_sample` ends theirs.
    pub fn sample_demand(&mut self, now: Moment) -> Vec<(String, Vec<Cgroup>)> {
        let loaded = |entry: &Entry| match Part::of(&entry.pod)? {
            Part::Loaded(workload) => Some((entry.pod.metadata.namespace.clone(), workload)),
            Part::Unscheduled { .. } => None,
        };
        self.bursting = self.entries().filter(|entry| entry.has_burst()).filter_map(loaded).collect();
        let (pods, mut context) = self.split(now);
        if !context.synced {
            return Vec::new();
        }
        pods.iter_mut()
            .filter_map(|(uid, entry)| entry.sample_demand(&mut context).map(|cgroups| (uid.clone(), cgroups)))
            .collect()
    }
}
