//! What both models act through: the pool's machines, and the API calls that taint, evict and delete.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::SystemTime;

use k8s_openapi::api::core::v1::Taint;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::view::{Room, place};
use super::{Pool, View};
use crate::cluster::Cluster;
use crate::settings::stdout;
use crate::{Node, Pod, PodExt, Test};

/// A node's number is part of its addresses. The lower ones are left to the tests.
const NUMBERS: std::ops::Range<usize> = 20..240;

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub launched: SystemTime,
    pub ready: Option<SystemTime>,
    /// Chosen for removal, and tainted.
    pub leaving: Option<SystemTime>,
    pub removed: Option<SystemTime>,
    pub(super) drifted: bool,
    pub(super) expired: bool,
}

pub struct Cloud {
    pub(super) pool: Pool,
    pub(super) machines: Vec<Machine>,
    pub(super) log: Vec<String>,
    scripts: Vec<JoinHandle<String>>,
    cluster: Arc<Cluster>,
    client: Client,
    runtime: Handle,
}

impl Cloud {
    pub(super) fn new(t: &Test, pool: Pool) -> Self {
        let (cluster, client, runtime) = (t.cluster.clone(), t.client.clone(), t.runtime.handle().clone());
        Self { pool, machines: vec![], log: vec![], scripts: vec![], cluster, client, runtime }
    }

    pub(super) fn alive(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.removed.is_none())
    }

    /// Those that are up and not chosen for removal.
    pub(super) fn staying(&self) -> Vec<Machine> {
        self.alive().filter(|machine| machine.ready.is_some() && machine.leaving.is_none()).cloned().collect()
    }

    pub(super) fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines.iter_mut().find(|machine| machine.name == node).expect("the node is one of the pool's")
    }

    pub(super) fn note(&mut self, node: &str, what: &str) {
        let line = format!("{node}: {what}");
        if self.log.last() != Some(&line) {
            self.log.push(line);
        }
    }

    pub(super) fn refresh(&mut self, view: &View) {
        for script in self.scripts.extract_if(.., |script| script.is_finished()) {
            script.join().expect("a node was added or removed");
        }
        for machine in self.machines.iter_mut().filter(|machine| machine.ready.is_none()) {
            let node = view.nodes.iter().find(|node| node.name_any() == machine.name);
            let is_up = node.and_then(|node| view.room(node)).is_some_and(|room| room.taints.is_empty());
            machine.ready = is_up.then(SystemTime::now);
        }
    }

    fn run_script(&mut self, arguments: &[&str]) {
        let mut script = self.cluster.script();
        script.args(arguments);
        self.scripts.push(std::thread::spawn(move || stdout(&mut script)));
    }

    fn new_room(&self, view: &View, node: &str) -> Room {
        let labels = [(self.pool.label.0.into(), self.pool.label.1.into())].into();
        Room { node: node.into(), free: view.free_cpu(node, self.pool.cpu.into()), labels, taints: vec![] }
    }

    /// Where pods could go: every node that stays, and those that are still starting.
    pub(super) fn rooms(&self, view: &View) -> Vec<Room> {
        let is_settled = |node: &&Arc<Node>| {
            let machine = self.machines.iter().find(|machine| machine.name == node.name_any());
            machine.is_none_or(|machine| machine.ready.is_some() && machine.leaving.is_none())
        };
        let mut rooms: Vec<_> = view.nodes.iter().filter(is_settled).filter_map(|node| view.room(node)).collect();
        rooms.sort_by(|a, b| a.node.cmp(&b.node));
        rooms.extend(self.alive().filter(|m| m.ready.is_none()).map(|machine| self.new_room(view, &machine.name)));
        rooms
    }

    /// Launches nodes for the pods that fit nowhere, and names the node that each placed pod is meant for.
    pub(super) fn provide<'a>(&mut self, view: &View, pods: impl Iterator<Item = &'a Pod>) -> Vec<String> {
        let mut rooms = self.rooms(view);
        let provide = |pod| {
            place(&mut rooms, pod).or_else(|| {
                (self.alive().count() < self.pool.max_nodes && self.new_room(view, "new").fits(pod)).then_some(())?;
                let node = self.launch();
                rooms.push(self.new_room(view, &node));
                place(&mut rooms, pod)
            })
        };
        pods.filter_map(provide).collect()
    }

    fn launch(&mut self) -> String {
        static LAUNCHED: AtomicUsize = AtomicUsize::new(0);
        let number = NUMBERS.start + LAUNCHED.fetch_add(1, Ordering::Relaxed) % NUMBERS.len();
        let (name, Pool { label: (key, value), cpu, .. }) = (format!("node{number}"), self.pool);
        let label = format!("{key}={value}");
        self.run_script(&["add-node", &number.to_string(), "--cpu", &cpu.to_string(), "--label", &label]);
        self.note(&name, "launched");
        let (ready, leaving, removed, launched) = (None, None, None, SystemTime::now());
        let machine = Machine { name: name.clone(), launched, ready, leaving, removed, drifted: false, expired: false };
        self.machines.push(machine);
        name
    }

    /// Ends the instance, with whatever still runs on it.
    pub(super) fn remove(&mut self, node: &str) {
        self.machine(node).removed = Some(SystemTime::now());
        self.run_script(&["remove-node", node.trim_start_matches("node")]);
        self.note(node, "removed");
    }

    pub(super) fn shut_down(&mut self, keep_nodes: bool) {
        self.scripts.drain(..).for_each(|script| drop(script.join()));
        if keep_nodes {
            return eprintln!("the model's log:\n{}", self.log.join("\n"));
        }
        for machine in self.alive().cloned().collect::<Vec<_>>() {
            self.remove(&machine.name);
        }
        self.scripts.drain(..).for_each(|script| drop(script.join()));
    }

    /// Sets the taint with this effect, or lifts it.
    pub(super) fn taint(&self, node: &str, key: &str, effect: Option<&str>) {
        let nodes = Api::<Node>::all(self.client.clone());
        loop {
            let Node { metadata, spec, .. } = self.runtime.block_on(nodes.get(node)).expect("the node exists");
            let mut taints = spec.and_then(|spec| spec.taints).unwrap_or_default();
            taints.retain(|taint| taint.key != key);
            taints.extend(effect.map(|effect| Taint { key: key.into(), effect: effect.into(), ..Taint::default() }));
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"taints": taints}});
            match self.runtime.block_on(nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch))) {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return drop(result.expect("the node can be tainted")),
            }
        }
    }

    pub(super) fn cordon(&self, node: &str, cordoned: bool) {
        let (nodes, patch) = (Api::<Node>::all(self.client.clone()), json!({"spec": {"unschedulable": cordoned}}));
        self.runtime.block_on(nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch))).unwrap();
    }

    /// Whether the pod is now on its way out, or gone.
    pub(super) fn evict(&mut self, pod: &Pod, version: &str, options: Value) -> bool {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let eviction =
            json!({"apiVersion": version, "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"))
            .header("content-type", "application/json")
            .body(eviction.to_string().into_bytes().into());
        let status = self.runtime.block_on(self.client.send(request.unwrap())).unwrap().status().as_u16();
        self.note(pod.node(), &format!("evicting {name}: {status}"));
        matches!(status, 200 | 201 | 404)
    }

    pub(super) fn delete(&mut self, pod: &Pod, grace_seconds: u32) {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let options = DeleteParams::default().grace_period(grace_seconds);
        if self.runtime.block_on(pods.delete(&pod.name_any(), &options)).is_ok() {
            self.note(pod.node(), &format!("deleted {}", pod.name_any()));
        }
    }
}
