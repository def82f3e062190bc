//! An autoscaler itself, with its kwok provider. That makes only Node objects, so a real kubelet is started for each.

use std::collections::BTreeMap;
use std::fs::File;
use std::marker::PhantomData;
use std::ops::Range;
use std::process::{Child, Command};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::SystemTime;

use kube::{Api, Client, ResourceExt};
use tokio::runtime::Handle;

use crate::settings::stdout;
use crate::{Node, Test, eventually, millis};

/// The kubelet overwrites a Node's capacity, so the instance type must match it. Karpenter's provider reserves 100m.
const ALLOCATABLE_MILLICORES: &str = "1900";
const FIRST_NUMBER: usize = 20;

struct Instance {
    number: usize,
    launched: SystemTime,
    removed: Option<SystemTime>,
}

type Instances = Arc<Mutex<BTreeMap<String, Instance>>>;

/// It runs until it is dropped.
pub struct RealAutoscaler<'t> {
    process: Child,
    instances: Instances,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _test: PhantomData<&'t Test>,
}

/// A kubelet stops when its Node is gone. At the `deletionTimestamp` its drains have only begun.
/// Gives the commands of the cluster script that are due.
fn follow_nodes(instances: &Instances, client: &Client, runtime: &Handle) -> Vec<String> {
    let Ok(nodes) = runtime.block_on(Api::<Node>::all(client.clone()).list(&Default::default())) else {
        return Vec::new();
    };
    let provided = |node: &Node| Some((node.name_any(), node.spec.as_ref()?.provider_id.clone()?));
    let ids: BTreeMap<_, _> = nodes.iter().filter_map(provided).collect();
    let mut commands = Vec::new();
    let mut known = instances.lock().unwrap();
    for (name, id) in &ids {
        let number = FIRST_NUMBER + known.len();
        known.entry(name.clone()).or_insert_with(|| {
            commands.push(format!("join-node {number} --cpu {ALLOCATABLE_MILLICORES} --provider-id {id}"));
            Instance { number, launched: SystemTime::now(), removed: None }
        });
    }
    for (_, gone) in known.iter_mut().filter(|(name, instance)| instance.removed.is_none() && !ids.contains_key(*name))
    {
        gone.removed = Some(SystemTime::now());
        commands.push(format!("remove-node {}", gone.number));
    }
    commands
}

impl<'t> RealAutoscaler<'t> {
    pub(super) fn start(t: &'t Test, program: &mut Command) -> Self {
        let log = File::create(t.cluster_dir().join("control/autoscaler.log")).unwrap();
        let process = program.env("NO_PROXY", "*").stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let (instances, (stop, stopped)) = (Instances::default(), mpsc::channel());
        let (shared, cluster, client, runtime) =
            (instances.clone(), t.cluster.clone(), t.client.clone(), t.runtime.handle().clone());
        let thread = std::thread::spawn(move || {
            // Each on its own thread, so that one node's start delays neither another's nor the record of the times.
            std::thread::scope(|scope| {
                while stopped.recv_timeout(millis(500)) == Err(RecvTimeoutError::Timeout) {
                    for command in follow_nodes(&shared, &client, &runtime) {
                        let mut script = cluster.script();
                        scope.spawn(move || stdout(script.args(command.split(' '))));
                    }
                }
            });
        });
        Self { process, instances, running: Some((stop, thread)), _test: PhantomData }
    }

    /// Those that are paid for now.
    pub fn nodes(&self) -> Vec<String> {
        let instances = self.instances.lock().unwrap();
        instances.iter().filter(|(_, instance)| instance.removed.is_none()).map(|(name, _)| name.clone()).collect()
    }

    #[track_caller]
    pub fn wait_removed(&self, node: &str) {
        eventually(&format!("the autoscaler removes {node}"), || !self.nodes().iter().any(|own| own == node));
    }

    /// From each Node's creation until it was gone.
    pub fn lifetimes(&self) -> Vec<(String, Range<SystemTime>)> {
        let lifetime = |instance: &Instance| instance.launched..instance.removed.unwrap_or_else(SystemTime::now);
        self.instances.lock().unwrap().iter().map(|(name, instance)| (name.clone(), lifetime(instance))).collect()
    }
}

impl Drop for RealAutoscaler<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            assert!(thread.join().is_ok() || std::thread::panicking(), "a node could not be started or stopped");
        }
    }
}
