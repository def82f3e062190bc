//! Nodes without kubelets on the real API server. Each has the real agent, which reads scripted CPU counters.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::StreamExt;
use idlefirst_core::objects::pod::{Phase, Pod as PodPart};
use idlefirst_k8s::slim::Slim;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tempfile::TempDir;

use crate::{SYSTEM_NAMESPACE, Setup, Test, Workload, millis};

const LABEL: &str = "fleet";

pub struct Fleet<'t> {
    test: &'t Test,
    cgroups: TempDir,
}

impl Setup {
    /// For `Test::fleet`: nothing may take a node without a heartbeat for dead.
    pub fn fleet(self) -> Self {
        self.audit().controller_flags("--node-monitor-grace-period=1h").value("controller.replicas=1")
    }
}

impl Workload<'_> {
    pub fn in_fleet(self) -> Self {
        self.patch(json!({"spec": {"nodeSelector": {LABEL: "true"}}}))
    }
}

impl Test {
    /// `work` says how long the Nth pod to start uses a core for.
    pub fn fleet(&self, work: impl Fn(usize) -> Duration + Send + 'static) -> Fleet<'_> {
        let cgroups = tempfile::tempdir().unwrap();
        let pods = Api::<Slim<PodPart>>::namespaced(self.client.clone(), &self.namespace);
        let (root, mut started) = (Arc::<Path>::from(cgroups.path()), HashSet::new());
        let mut changes = watcher(pods.clone(), watcher::Config::default()).default_backoff().applied_objects().boxed();
        self.spawn(async move {
            while let Some(change) = changes.next().await {
                let Ok(Slim { object: pod, .. }) = change else { continue };
                let is_placed = !pod.spec.node_name.is_empty() && pod.status.phase == Phase::Pending;
                if is_placed && started.insert(pod.metadata.uid.clone()) {
                    tokio::spawn(run_pod(pods.clone(), pod, root.clone(), started.len(), work(started.len())));
                }
            }
        });
        Fleet { test: self, cgroups }
    }
}

impl Fleet<'_> {
    pub fn add_node(&self, name: &str, cpu: &str) {
        let (t, root) = (self.test, self.cgroups.path().join(name));
        let room = json!({"cpu": cpu, "memory": "16Gi", "pods": "110"});
        t.apply_object(json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {LABEL: "true"}},
            "status": {"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        t.patch_node(name, json!({"spec": {"taints": null}}));
        fs::create_dir(&root).unwrap();
        let flags = [
            "--node-ip=127.0.0.1",
            "--port=0",
            "--namespace",
            SYSTEM_NAMESPACE,
            "--cgroup-root",
            root.to_str().unwrap(),
        ];
        let agent = t.hosted_agent(name, &flags, SystemTime::now());
        t.spawn(async { eprintln!("an agent stopped: {:#}", agent.await) });
    }
}

/// Does a kubelet's part: makes the container's cgroup and reports it running. Then it counts up its CPU time.
async fn run_pod(pods: Api<Slim<PodPart>>, pod: PodPart, root: Arc<Path>, number: usize, work: Duration) {
    let (id, uid) = (format!("{number:064x}"), &pod.metadata.uid);
    let cgroup: PathBuf = root.join(format!("{}/kubepods/burstable/pod{uid}/{id}", pod.spec.node_name));
    fs::create_dir_all(&cgroup).unwrap();
    let counter = File::create(cgroup.join("cpu.stat")).unwrap();
    let count = |used: Duration| counter.write_all_at(format!("usage_usec {:016}\n", used.as_micros()).as_bytes(), 0);
    // An agent takes a counter of zero for a sandbox that hides the container.
    count(Duration::from_micros(1)).unwrap();
    let container = json!({
        "name": "worker", "image": "worker", "imageID": "", "containerID": format!("containerd://{id}"),
        "ready": true, "restartCount": 0, "state": {"running": {}},
    });
    let status = json!({
        "phase": "Running", "containerStatuses": [container], "conditions": [{"type": "Ready", "status": "True"}],
    });
    let patch = Patch::Strategic(json!({ "status": status }));
    pods.patch_status(&pod.metadata.name, &PatchParams::default(), &patch).await.unwrap();
    let start = Instant::now();
    while start.elapsed() < work {
        tokio::time::sleep(millis(500)).await;
        count(start.elapsed()).unwrap();
    }
}
