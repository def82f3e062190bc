//! A test's world: a cluster, a namespace of its own, a client and a ledger.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::{DeleteParams, ListParams};
use kube::config::{Config, Kubeconfig};
use kube::{Api, Client};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::budget::{self, Kind, Share};
use crate::cluster::{Cluster, InNetwork};
use crate::jobs::Ledger;
use crate::settings::{setting, stdout};
use crate::{Pod, eventually};

/// How a test starts, where `Test::shared` and `Test::private` are not enough.
#[must_use]
pub struct Setup {
    private_nodes: Option<usize>,
    weight: usize,
    values: Option<Vec<String>>,
    settings: Vec<(&'static str, String)>,
    group: Option<&'static str>,
    own_node: bool,
}

/// Each group's cluster, for as long as a test of the group runs.
static GROUPS: Mutex<BTreeMap<&str, Arc<Mutex<Weak<Cluster>>>>> = Mutex::new(BTreeMap::new());

impl Setup {
    pub fn shared() -> Self {
        Self { private_nodes: None, weight: 1, values: Some(vec![]), settings: vec![], group: None, own_node: false }
    }

    pub fn private(nodes: usize) -> Self {
        Self { private_nodes: Some(nodes), weight: 3 + nodes / 2, ..Self::shared() }
    }

    /// A node that the test may disturb, which all its workers run on. Other such tests have theirs in the same cluster,
    /// which has an audit log and no controller.
    pub fn own_node() -> Self {
        let setup = Self::private(0).faults().value("controller.enabled=false").group("own node");
        Self { own_node: true, ..setup.weight(2) }
    }

    /// Tests that name the same group and run at the same time get one cluster. They must ask for the same.
    pub fn group(mut self, name: &'static str) -> Self {
        self.only_private().group = Some(name);
        self
    }

    /// The test's load: 1 is a few sleeping pods, 4 about a core. `usize::MAX` runs it alone.
    pub fn weight(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    /// A chart value, as for `helm --set`.
    pub fn value(mut self, value: &str) -> Self {
        self.only_private().values.get_or_insert_default().push(value.into());
        self
    }

    pub fn without_chart(mut self) -> Self {
        self.only_private().values = None;
        self
    }

    /// Logs API writes, for `Test::api_writes`.
    pub fn audit(self) -> Self {
        self.script_setting("CLUSTER_AUDIT", "1")
    }

    /// Such as `--horizontal-pod-autoscaler-sync-period=2s`, separated by spaces.
    pub fn controller_flags(self, flags: &str) -> Self {
        self.script_setting("CLUSTER_CONTROLLER_FLAGS", flags)
    }

    pub fn apiserver_flags(self, flags: &str) -> Self {
        self.script_setting("CLUSTER_APISERVER_FLAGS", flags)
    }

    /// For a benchmark that runs beside others, and measures no Go program. The Makefile does the same for the scenarios.
    pub fn sparing_cpu(self) -> Self {
        self.script_setting("GOMAXPROCS", "1").script_setting("GOGC", "300")
    }

    fn script_setting(mut self, name: &'static str, value: &str) -> Self {
        self.only_private().settings.push((name, value.into()));
        self
    }

    fn only_private(&mut self) -> &mut Self {
        assert!(self.private_nodes.is_some(), "this would change the shared cluster; use Setup::private");
        self
    }

    fn cluster(&self) -> Arc<Cluster> {
        let Some(nodes) = self.private_nodes else { return Cluster::shared() };
        assert!(
            setting("KUBECONFIG").is_none(),
            "NOT RUN: this test needs a local cluster of its own; unset IDLEFIRST_TEST_KUBECONFIG"
        );
        let group = self.group.map(|name| GROUPS.lock().unwrap().entry(name).or_default().clone()).unwrap_or_default();
        let mut running = group.lock().unwrap_or_else(PoisonError::into_inner);
        running.upgrade().unwrap_or_else(|| {
            let cluster = Arc::new(Cluster::start(nodes, &self.settings));
            if let Some(values) = &self.values {
                cluster.install(&values.iter().map(String::as_str).collect::<Vec<_>>());
            }
            *running = Arc::downgrade(&cluster);
            cluster
        })
    }

    /// A thread holds one `Test` at a time: a second could wait for ever for the first one's share of the machine.
    pub fn start(self) -> Test {
        let name = std::thread::current().name().unwrap_or("test").replace("::", "-").replace('_', "-");
        let kind = if self.private_nodes.is_some() { Kind::Private } else { Kind::Shared };
        let share = budget::take(kind, &format!("{name} {:?}", std::thread::current().id()), self.weight);
        let cluster = self.cluster();
        let network = cluster.network().map(|network| InNetwork::enter(&network));
        // Its threads start here, and so inherit the network.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let config = runtime.block_on(config_of(&cluster)).expect("the kubeconfig is usable");
        let client = runtime.block_on(async { Client::try_from(config.clone()) }).expect("the kubeconfig is usable");
        let namespace = format!("{}-{:05x}", &name[..name.len().min(50)], fastrand::u32(..1 << 20));
        let ledger = Ledger::default();
        let private = self.private_nodes.is_some();
        let mut test = Test {
            name,
            namespace,
            config,
            client,
            ledger,
            private,
            own_node: None,
            runtime,
            _network: network,
            cluster,
            _share: share,
        };
        test.create_namespace();
        if self.own_node {
            static ADDED: AtomicUsize = AtomicUsize::new(0);
            let node = test.add_node(ADDED.fetch_add(1, Ordering::Relaxed) + 1, &[]);
            test.agent(&node);
            test.own_node = Some(node);
        }
        test
    }
}

async fn config_of(cluster: &Cluster) -> anyhow::Result<Config> {
    let kubeconfig = Kubeconfig::read_from(&cluster.kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    // A refused eviction is an answer, not something to try again.
    config.default_retry = false;
    if cluster.dir.is_some() {
        config.proxy_url = None;
    }
    Ok(config)
}

/// Its thread is inside the cluster's network, so it can dial pods, nodes and the API server.
pub struct Test {
    pub(crate) name: String,
    pub namespace: String,
    pub(crate) config: Config,
    pub client: Client,
    pub(crate) ledger: Ledger,
    pub(crate) private: bool,
    pub(crate) own_node: Option<String>,
    pub(crate) runtime: Runtime,
    _network: Option<InNetwork>,
    pub(crate) cluster: Arc<Cluster>,
    _share: Share,
}

impl Test {
    /// A namespace on the cluster that tests share: three nodes, with the chart installed.
    pub fn shared() -> Self {
        Setup::shared().start()
    }

    /// A cluster of its own with the chart installed, for a test that disturbs nodes or idlefirst itself.
    pub fn private(nodes: usize) -> Self {
        Setup::private(nodes).start()
    }

    /// The node of `Setup::own_node`.
    #[track_caller]
    pub fn node(&self) -> &str {
        self.own_node.as_deref().expect("only Setup::own_node gives the test a node")
    }

    /// Runs a call of the kube client, or any other future.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Runs a task in the background until the test ends.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// A program to run with the cluster's kubeconfig; `kubectl` and `helm` are on its PATH.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.cluster.tool(program)
    }

    /// Runs kubectl in the test's namespace, and returns what it printed. It is costly: do not poll with it.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        stdout(self.command("kubectl").args(["-n", &self.namespace]).args(arguments))
    }

    #[track_caller]
    pub(crate) fn require_private(&self) {
        assert!(self.private, "this would disturb other tests; use Test::private");
    }

    fn create_namespace(&self) {
        self.apply_object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}));
        eventually("the namespace has its service account", || self.get::<ServiceAccount>("default"));
    }

    /// Holds the namespace to the restricted Pod Security standard.
    pub fn restrict_namespace(&self) {
        self.patch_namespace(json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}));
    }

    pub fn patch_namespace(&self, patch: serde_json::Value) {
        self.patch_in(&Api::<Namespace>::all(self.client.clone()), &self.namespace, &patch);
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.keep_logs();
        }
        if let Some(node) = &self.own_node {
            let _ = self.cluster.script().args(["remove-node", node.trim_start_matches("node")]).output();
        }
        if !self.private {
            let (namespaces, pods) = (Api::<Namespace>::all(self.client.clone()), self.api::<Pod>());
            let at_once = DeleteParams::default().grace_period(0);
            let _ = self.block_on(namespaces.delete(&self.namespace, &DeleteParams::default()));
            let _ = self.block_on(pods.delete_collection(&at_once, &ListParams::default()));
        }
    }
}
