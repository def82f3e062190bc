//! Karpenter itself, with its kwok provider. That makes only Node objects, so a real kubelet is started for each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::marker::PhantomData;
use std::process::Child;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kube::{Api, Client, ResourceExt};
use tokio::runtime::Handle;

use crate::cluster::Cluster;
use crate::settings::{setting, stdout};
use crate::{Node, Test, Value, eventually, json, millis};

/// The kubelet overwrites a Node's capacity, so the instance type must match it. The provider reserves 100m.
const ALLOCATABLE_MILLICORES: &str = "1900";
const FIRST_NUMBER: usize = 20;

pub fn has_real_karpenter() -> bool {
    setting("KARPENTER").is_some()
}

struct Instance {
    number: usize,
    launched: Instant,
    removed: Option<Instant>,
}

type Instances = Arc<Mutex<BTreeMap<String, Instance>>>;

/// It runs until it is dropped. Its NodePool is `default`.
pub struct RealKarpenter<'t> {
    process: Child,
    instances: Instances,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _test: PhantomData<&'t Test>,
}

impl Test {
    /// `pool` is a merge patch of the NodePool's spec.
    pub fn real_karpenter(&self, pool: Value) -> RealKarpenter<'_> {
        self.require_private();
        let (program, definitions) = setting("KARPENTER").zip(setting("KARPENTER_CRDS")).expect(
            "NOT RUN: set IDLEFIRST_TEST_KARPENTER to its kwok build, and IDLEFIRST_TEST_KARPENTER_CRDS to the folder of its CRDs",
        );
        self.kubectl(&["create", "-f", &definitions]);
        let class = json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"});
        let requires = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
        let mut spec = json!({
            "template": {"spec": {"nodeClassRef": class, "requirements": [requires("kubernetes.io/os", "linux")]}},
            "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"},
        });
        json_patch::merge(&mut spec, &pool);
        for object in [
            json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}}),
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "default"}, "spec": spec}),
        ] {
            eventually("its kinds are served", || self.try_apply(object.clone()));
        }

        let offer = [requires("karpenter.sh/capacity-type", "on-demand"), requires("topology.kubernetes.io/zone", "a")];
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let types = json!([{
            "name": "two-cores", "architecture": architecture, "operatingSystems": ["linux"],
            "resources": {"cpu": "2", "memory": "8Gi", "pods": "110", "ephemeral-storage": "20Gi"},
            "offerings": [{"Price": 1.0, "Available": true, "Requirements": offer}],
        }]);
        let (types_file, log) =
            (self.cluster_dir().join("instance-types.json"), self.cluster_dir().join("control/karpenter.log"));
        fs::write(&types_file, types.to_string()).unwrap();
        let mut karpenter = self.command(program);
        karpenter
            .args(["--disable-leader-election=true", "--instance-types-file-path"])
            .arg(types_file)
            .env("NO_PROXY", "*");
        let log = File::create(log).unwrap();
        let process = karpenter.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect("Karpenter starts");

        let (instances, (stop, stopped)) = (Instances::default(), mpsc::channel());
        let (shared, cluster, client, runtime) =
            (instances.clone(), self.cluster.clone(), self.client.clone(), self.runtime.handle().clone());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(millis(500)) == Err(RecvTimeoutError::Timeout) {
                follow_nodes(&shared, &cluster, &client, &runtime);
            }
        });
        RealKarpenter { process, instances, running: Some((stop, thread)), _test: PhantomData }
    }
}

/// A kubelet stops when its Node is gone. At the `deletionTimestamp` its drains have only begun.
fn follow_nodes(instances: &Instances, cluster: &Cluster, client: &Client, runtime: &Handle) {
    let Ok(nodes) = runtime.block_on(Api::<Node>::all(client.clone()).list_metadata(&Default::default())) else {
        return;
    };
    let names: Vec<_> = nodes.iter().map(ResourceExt::name_any).filter(|name| name.starts_with("kwok-")).collect();
    let mut commands = Vec::new();
    let mut known = instances.lock().unwrap();
    for name in &names {
        let number = FIRST_NUMBER + known.len();
        known.entry(name.clone()).or_insert_with(|| {
            commands.push(format!("join-node {number} --cpu {ALLOCATABLE_MILLICORES} --provider-id kwok://{name}"));
            Instance { number, launched: Instant::now(), removed: None }
        });
    }
    for (_, gone) in known.iter_mut().filter(|(name, instance)| instance.removed.is_none() && !names.contains(name)) {
        gone.removed = Some(Instant::now());
        commands.push(format!("remove-node {}", gone.number));
    }
    drop(known);
    commands.iter().for_each(|command| drop(stdout(cluster.script().args(command.split(' ')))));
}

impl RealKarpenter<'_> {
    /// Those that are paid for now.
    pub fn nodes(&self) -> Vec<String> {
        let instances = self.instances.lock().unwrap();
        instances.iter().filter(|(_, instance)| instance.removed.is_none()).map(|(name, _)| name.clone()).collect()
    }

    #[track_caller]
    pub fn wait_removed(&self, node: &str) {
        eventually(&format!("Karpenter removes {node}"), || !self.nodes().iter().any(|own| own == node));
    }

    /// From each Node's creation until it was gone.
    pub fn node_time(&self) -> Duration {
        let instances = self.instances.lock().unwrap();
        instances.values().map(|instance| instance.removed.unwrap_or_else(Instant::now) - instance.launched).sum()
    }
}

impl Drop for RealKarpenter<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            assert!(thread.join().is_ok() || std::thread::panicking(), "a node could not be started or stopped");
        }
    }
}
