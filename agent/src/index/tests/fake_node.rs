//! Carries out the index's effects in memory, on a clock that only `run` moves.

use crate::Config;
use crate::index::{Context, Effect, Entry, Index, NextWrite, PodRef, PodWrite, Probing};
use clap::Parser;
use idlefirst_core::drain::containers::Action;
use idlefirst_core::drain::survey::{HookProcess, Survey};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::Moment;
use idlefirst_core::protocol::step::Progress;
use idlefirst_core::protocol::wire::{DrainReply, DrainRequest, Outcome, PodStatus, Release};
use idlefirst_core::status::ownership::{Ownership, ownership};
use idlefirst_core::status::pacing::WriteResult;
use idlefirst_core::work::Reading;
use idlefirst_sources::cgroup::Cgroups;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempDir;

const TICK: Duration = Duration::from_millis(250);
pub const OWN_GRACE: u64 = 10;
pub const GAUGE: (&str, &str) = ("gauge", ":8080/metrics#jobs");

/// A pod's name is also its UID.
pub struct FakeNode {
    pub index: Index,
    pub now: Moment,
    /// Every write that was tried, by pod.
    pub writes: Vec<String>,
    pub kills: Vec<Action>,
    /// For each pod whose container the node shows, when its hook started if that still runs.
    processes: BTreeMap<String, Option<Moment>>,
    pub live_reads: usize,
    /// What the API server answers to a write, in place of storing it.
    pub write_failure: Option<WriteResult>,
    config: Arc<Config>,
    node: Value,
    stored: BTreeMap<String, Value>,
    version: u64,
    events: Vec<(String, &'static str)>,
    probes: Vec<Probing>,
    readings: BTreeMap<String, Reading>,
    cgroups: TempDir,
}

/// A running `job` pod with one container, `app`, which requests a tenth of the node.
pub fn unhooked(name: &str, settings: &[(&str, &str)]) -> Value {
    let settings = [("idle-after", "1s")].iter().chain(settings);
    let annotations: BTreeMap<_, _> = settings.map(|(key, value)| (format!("idlefirst.io/{key}"), value)).collect();
    json!({
        "metadata": {
            "namespace": "jobs", "name": name, "uid": name, "labels": {keys::MODE: "job"}, "annotations": annotations,
        },
        "spec": {
            "terminationGracePeriodSeconds": OWN_GRACE,
            "containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "100m"}}}],
        },
        "status": {"phase": "Running", "podIP": "10.0.0.2", "containerStatuses": [running(&container_id(name))]},
    })
}

pub fn hooked(name: &str, settings: &[(&str, &str)]) -> Value {
    idlefirst_inject::inject(&unhooked(name, settings), &idlefirst_inject::Options::new("idlefirst")).unwrap().pod
}

pub fn running(id: &str) -> Value {
    json!({"name": "app", "containerID": format!("containerd://{id}"), "state": {"running": {}}})
}

pub fn container_id(name: &str) -> String {
    format!("{:0>64}", name.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

impl FakeNode {
    /// An agent that has listed a node with no pods.
    pub fn start(flags: &[&str]) -> Self {
        let mut node = Self::unlisted(flags);
        node.list();
        node
    }

    pub fn unlisted(flags: &[&str]) -> Self {
        let arguments = ["agent", "--node-name=node", "--node-ip=10.0.0.1"].iter().chain(flags);
        let (config, now) = (Arc::new(Config::parse_from(arguments)), Moment::from_millis(1_800_000_000_000));
        Self {
            index: Index::new(config.clone(), now),
            now,
            writes: Vec::new(),
            kills: Vec::new(),
            processes: BTreeMap::new(),
            live_reads: 0,
            write_failure: None,
            config,
            node: json!({"metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "1"}, "conditions": [{"type": "Ready", "status": "True"}]}}),
            stored: BTreeMap::new(),
            version: 0,
            events: Vec::new(),
            probes: Vec::new(),
            readings: BTreeMap::new(),
            cgroups: tempfile::tempdir().unwrap(),
        }
    }

    /// With one pod, `p`, that has the hook and whose gauge has shown this count for a while.
    pub fn with_worker(flags: &[&str], count: f64) -> Self {
        let mut node = Self::start(flags);
        node.add(hooked("p", &[GAUGE]));
        node.set_count("p", count);
        node.run(3);
        node
    }

    /// Both watches list what there is.
    pub fn list(&mut self) {
        for name in self.stored.keys() {
            self.index.apply(self.pod(name), self.now);
        }
        self.index.note_pods_listed(&self.stored.keys().cloned().collect(), self.now);
        self.patch_node(json!({}));
        self.index.note_node_listed();
        self.index.tick(self.now);
        self.settle();
    }

    pub fn restart_agent(&mut self) {
        self.index = Index::new(self.config.clone(), self.now);
        self.list();
    }

    pub fn patch_node(&mut self, patch: Value) {
        json_patch::merge(&mut self.node, &patch);
        self.index.set_node(serde_json::from_value(self.node.clone()).unwrap(), self.now);
        self.settle();
    }

    fn cgroup(&self, name: &str) -> PathBuf {
        self.cgroups.path().join(format!("kubepods/burstable/pod{name}/{}", container_id(name)))
    }

    /// The container's CPU time so far. The first call makes its cgroup.
    pub fn set_cpu_time(&self, name: &str, used: Duration) {
        std::fs::create_dir_all(self.cgroup(name)).unwrap();
        std::fs::write(self.cgroup(name).join("cpu.stat"), format!("usage_usec {}\n", used.as_micros())).unwrap();
    }

    /// What each of the pod's probes reads from now on.
    pub fn set_count(&mut self, name: &str, count: f64) {
        self.set_reading(name, Reading::Count(count));
    }

    pub fn stop_reading(&mut self, name: &str) {
        self.readings.remove(name);
    }

    /// As a restore of etcd does.
    pub fn rewind_versions(&mut self) {
        self.version = 0;
    }

    pub fn set_reading(&mut self, name: &str, reading: Reading) {
        self.readings.insert(name.into(), reading);
    }

    pub fn add(&mut self, pod: Value) {
        let name = pod["metadata"]["name"].as_str().unwrap();
        self.set_cpu_time(name, Duration::from_micros(1));
        self.processes.insert(name.into(), None);
        self.add_without_cgroup(pod);
    }

    pub fn add_without_cgroup(&mut self, pod: Value) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.stored.insert(name.clone(), pod);
        self.patch(&name, json!({}));
    }

    /// Someone else's merge patch, which the watch delivers.
    pub fn patch(&mut self, name: &str, patch: Value) {
        let pod = self.store(name, patch);
        self.index.apply(pod, self.now);
        self.settle();
    }

    /// The same, unseen by the watch.
    pub fn store(&mut self, name: &str, mut patch: Value) -> Pod {
        self.version += 1;
        patch["metadata"]["resourceVersion"] = self.version.to_string().into();
        json_patch::merge(self.stored.get_mut(name).unwrap(), &patch);
        self.pod(name)
    }

    pub fn deletion(&self, name: &str) -> Value {
        let grace = &self.stored[name]["spec"]["terminationGracePeriodSeconds"];
        json!({"metadata": {"deletionTimestamp": self.now, "deletionGracePeriodSeconds": grace}})
    }

    pub fn delete(&mut self, name: &str) {
        self.patch(name, self.deletion(name));
    }

    pub fn remove(&mut self, name: &str) {
        self.remove_unseen(name);
        self.index.remove(name, self.now);
        self.settle();
    }

    pub fn remove_unseen(&mut self, name: &str) -> Value {
        self.stored.remove(name).unwrap()
    }

    pub fn end_processes(&mut self, name: &str) {
        self.processes.remove(name);
        self.tick();
    }

    /// The container exits, and the kubelet reports that.
    pub fn finish(&mut self, name: &str, exit_code: i32) {
        self.end_processes(name);
        let status = json!({"name": "app", "state": {"terminated": {"exitCode": exit_code}}});
        self.patch(name, json!({"status": {"phase": "Failed", "containerStatuses": [status]}}));
    }

    /// Clean, cut and unverified.
    pub fn results(&self) -> [u64; 3] {
        self.index
            .tallies
            .iter()
            .fold([0; 3], |[a, b, c], tally| [a + tally.clean, b + tally.cut, c + tally.unverified])
    }

    pub fn run(&mut self, seconds: u64) {
        (0..seconds * 4).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.now = self.now + TICK;
        self.probes.retain(|probing| probing.wanted.has_changed().is_ok());
        for Probing { uid, source, .. } in &self.probes {
            if let Some(reading) = self.readings.get(uid).cloned() {
                let now = self.now;
                self.index
                    .with(uid, now, |entry, context| entry.note_measurement(*source, reading.into(), now, context));
            }
        }
        self.index.tick(self.now);
        self.settle();
    }

    pub fn with<T>(&mut self, name: &str, act: impl FnOnce(&mut Entry, &mut Context) -> T) -> T {
        let result = self.index.with(name, self.now, act).expect("the index has the pod");
        self.settle();
        result
    }

    fn settle(&mut self) {
        loop {
            let effects = self.index.take_effects();
            if effects.is_empty() {
                let Some(NextWrite::Now(write)) = self.index.next_write(0, self.now) else { return };
                self.write(&write);
            }
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Record(regarding, event) => self.events.push((regarding.name.unwrap(), event.reason)),
            Effect::FindCgroup { uid, container_id } => {
                let found = Cgroups::new(self.cgroups.path()).find_running(&container_id);
                self.index.with(&uid, self.now, |entry, context| entry.note_cgroup(&container_id, found, context));
            }
            Effect::Survey { uid, asked_at } => {
                let hook = |started| HookProcess {
                    token: None,
                    container: "app".into(),
                    age: self.now.since(started),
                    waits: true,
                };
                let hooks = |started: &Option<Moment>| (container_id(&uid), Vec::from_iter(started.map(hook)));
                let survey = Survey {
                    containers: self.processes.get(&uid).map(hooks).into_iter().collect(),
                    ..Survey::default()
                };
                self.index.with(&uid, self.now, |entry, context| entry.note_survey(Some(survey), asked_at, context));
            }
            Effect::Probe(probing) => self.probes.push(probing),
            Effect::LiveRead(PodRef { uid, .. }) => {
                self.live_reads += 1;
                let pod = self.pod(&uid);
                self.index.with(&uid, self.now, |entry, context| entry.note_live_read(pod, context));
            }
            Effect::Enforce(_, action) => self.kills.push(action),
            Effect::Label(pod, _, inherited) => {
                self.writes.push(pod.name.clone());
                let patch = json!({"metadata": {"labels": inherited.labels(), "annotations": inherited.annotations()}});
                let labelled = self.store(&pod.name, patch);
                self.index.apply(labelled, self.now);
            }
            Effect::ListKillings(_) => {}
            Effect::Write | Effect::Resize | Effect::Recognise { .. } | Effect::FollowNodeEvents(_) => {}
        }
    }

    /// A server-side apply: the agent's keys that it leaves out go.
    fn write(&mut self, sent: &PodWrite) {
        self.writes.push(sent.name.clone());
        let answer = self.write_failure.map_or(Ok(()), Err).map(|()| {
            let pod = self.pod(&sent.name);
            let ours = keys::PUBLISHED.into_iter().filter(|key| ownership(&pod, key) == Ownership::Ours);
            let released = ours.chain(sent.write.copies.iter().copied()).map(|key| (key, Value::Null));
            let applied = sent.write.annotations.iter().map(|(key, value)| (key.as_str(), json!(value)));
            let annotations: BTreeMap<_, _> = released.chain(applied).collect();
            let owned: BTreeMap<_, _> =
                sent.write.annotations.keys().map(|key| (format!("f:{key}"), json!({}))).collect();
            let fields = json!({"f:metadata": {"f:annotations": owned}});
            let managed = json!([{"manager": keys::FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
            self.store(&sent.name, json!({"metadata": {"annotations": annotations, "managedFields": managed}}))
        });
        self.index.note_write(sent, answer, self.now, 0.5);
    }

    /// As the API server has it.
    pub fn pod(&self, name: &str) -> Pod {
        serde_json::from_value(self.stored[name].clone()).unwrap()
    }

    pub fn annotation(&self, name: &str, key: &str) -> Option<&str> {
        self.stored[name]["metadata"]["annotations"][key].as_str()
    }

    /// The published state, and whether both autoscalers are kept away.
    pub fn published(&self, name: &str) -> (&str, bool) {
        let has = |key, value| self.annotation(name, key) == Some(value);
        let protected = has(keys::DO_NOT_DISRUPT, "true") && has(keys::SAFE_TO_EVICT, "false");
        (self.annotation(name, keys::STATE).unwrap_or("-"), protected)
    }

    pub fn cost(&self, name: &str) -> i32 {
        self.annotation(name, keys::DELETION_COST).unwrap().parse().unwrap()
    }

    pub fn status(&mut self, name: &str) -> PodStatus {
        self.with(name, |entry, context| entry.status(context)).expect("the pod is managed")
    }

    pub fn events(&self, name: &str) -> Vec<&'static str> {
        self.events.iter().filter(|(pod, _)| pod == name).map(|(_, reason)| *reason).collect()
    }

    /// A series of the index's counters, without the prefix.
    pub fn metric(&self, series: &str) -> f64 {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &self.index.counters.registry).unwrap();
        page.lines().find_map(|line| line.strip_prefix(&format!("idlefirst_{series} "))?.parse().ok()).expect(&page)
    }

    /// The call of a hook that takes its own steps, and the answer that it would get at the heartbeat.
    pub fn hook_calls(&mut self, name: &str, elapsed_ms: u64) -> DrainReply {
        self.call(name, elapsed_ms, None)
    }

    pub fn call(&mut self, name: &str, elapsed_ms: u64, progress: Option<Progress>) -> DrainReply {
        let (id, now, started) = (container_id(name), self.now, self.now - Duration::from_millis(elapsed_ms));
        self.processes.entry(name.into()).and_modify(|hook| *hook = hook.or(Some(started)));
        let request = DrainRequest { container: "app".into(), elapsed_ms, progress, ..DrainRequest::default() };
        self.with(name, Entry::ask_for_survey);
        self.with(name, |entry, context| entry.note_drain_call(&id, &request, context));
        self.with(name, |entry, context| entry.drain_reply(&id, &request, now, true, context))
            .expect("a heartbeat is answered")
    }

    pub fn hook_releases(&mut self, name: &str, elapsed_ms: u64, outcome: Outcome) {
        self.processes.entry(name.into()).and_modify(|hook| *hook = None);
        let release = Release { container: "app".into(), elapsed_ms, outcome, ..Release::default() };
        self.with(name, |entry, context| entry.note_release(&container_id(name), &release, context));
    }
}
