//! A cluster's life: the local one through `tests/cluster/cluster`, or the user's through a kubeconfig.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::SYSTEM_NAMESPACE;
use crate::settings::{
    against_released, image, last_released, output, refuse, repository, setting, stdout, under_test,
};

fn images() -> [PathBuf; 2] {
    let product = if against_released() {
        last_released("idlefirst-released.tar")
    } else {
        repository("target/image/idlefirst.tar")
    };
    [product, repository("target/image/worker.tar")]
}

pub(crate) struct Cluster {
    /// The state directory of a local cluster.
    pub dir: Option<PathBuf>,
    pub kubeconfig: PathBuf,
    /// The environment of its script, and so of its programs.
    pub settings: Vec<(&'static str, String)>,
    /// Removes the cluster when its standard input closes, so also after a crash or Ctrl-C.
    holder: Option<Child>,
}

static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
    let nodes = setting("NODES").map_or(3, |nodes| nodes.parse().expect("IDLEFIRST_TEST_NODES is a number"));
    let cluster = match (setting("KUBECONFIG"), setting("KEEP")) {
        (Some(kubeconfig), _) => {
            Cluster { dir: None, kubeconfig: repository(&kubeconfig), settings: Vec::new(), holder: None }
        }
        (None, Some(_)) => Cluster::kept(nodes),
        // Emptying a namespace takes more calls than most tests make, and this cluster is thrown away.
        (None, None) => {
            Cluster::start(nodes, &[("CLUSTER_CONTROLLER_FLAGS", "--controllers=-namespace-controller".into())])
        }
    };
    stdout(&mut cluster.helm_install(&under_test("deploy/chart"), &image()));
    Arc::new(cluster)
});

static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let tools = output(Command::new(repository("tests/cluster/cluster")).arg("tools").stderr(Stdio::inherit()));
    if !tools.status.success() {
        std::process::exit(1);
    }
    String::from_utf8_lossy(&tools.stdout).trim().into()
});

impl Cluster {
    pub fn shared() -> Arc<Self> {
        SHARED.clone()
    }

    fn local(suffix: &str) -> Self {
        if !rustix::process::geteuid().is_root() {
            refuse("The test cluster needs root; 'make test-unit' does not.");
        }
        if !images().iter().all(|image| image.exists()) {
            refuse("The images are not built; run 'make scenarios', or 'make test-images' first.");
        }
        LazyLock::force(&TOOLS);
        let checkout = repository("").file_name().unwrap_or_default().to_string_lossy().into_owned();
        let dir = std::env::temp_dir().join(format!("idlefirst-{checkout}-{suffix}"));
        Self { kubeconfig: dir.join("admin.conf"), dir: Some(dir), settings: Vec::new(), holder: None }
    }

    pub fn start(nodes: usize, settings: &[(&'static str, String)]) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let mut cluster = Self::local(&format!("{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed)));
        let mut holder = Command::new("flock")
            .args(["--shared", "--close"])
            .args([repository("target/clusters.lock"), repository("tests/cluster/cluster")])
            .args(["hold", &nodes.to_string()])
            .env("CLUSTER_DIR", cluster.dir())
            .env("CLUSTER_IMAGES", std::env::join_paths(images()).expect("the paths have no colon"))
            .envs(settings.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("flock runs");
        let first_line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        (cluster.holder, cluster.settings) = (Some(holder), settings.to_vec());
        assert!(first_line.is_some(), "the cluster did not start");
        cluster
    }

    fn kept(nodes: usize) -> Self {
        let cluster = Self::local("kept");
        if !output(cluster.script().args(["on", "control", "true"])).status.success() {
            stdout(cluster.script().arg("down"));
            stdout(cluster.script().args(["up", &nodes.to_string()]));
        }
        if cluster.load_images() {
            stdout(cluster.tool("kubectl").args(["delete", "pods", "--all", "-n", SYSTEM_NAMESPACE]));
        }
        cluster
    }

    /// Whether the product's image was new to the nodes.
    fn load_images(&self) -> bool {
        images().map(|image| !stdout(self.script().arg("load").arg(image)).is_empty())[0]
    }

    pub fn install(&self, values: &[&str]) {
        self.install_from(&under_test("deploy/chart"), &image(), values);
    }

    pub fn install_from(&self, chart: &Path, image: &str, values: &[&str]) {
        let values = values.iter().map(|value| format!("--set={value}"));
        // It is costly, and the shared cluster's install has done it.
        stdout(self.helm_install(chart, image).arg("--disable-openapi-validation").args(values));
    }

    fn helm_install(&self, chart: &Path, image: &str) -> Command {
        let (repository_name, tag) = image.rsplit_once(':').expect("the image has a tag");
        let mut helm = self.tool("helm");
        helm.args(["upgrade", "--install", "idlefirst"]).arg(chart);
        helm.args(["-n", SYSTEM_NAMESPACE, "--create-namespace", "--reset-values", "--wait"]);
        helm.arg(format!("--set-string=image.repository={repository_name},image.tag={tag}"));
        helm
    }

    #[track_caller]
    pub fn dir(&self) -> &PathBuf {
        self.dir.as_ref().expect("NOT RUN: this test needs the local cluster's nodes; unset IDLEFIRST_TEST_KUBECONFIG")
    }

    #[track_caller]
    pub fn script(&self) -> Command {
        let mut script = Command::new(repository("tests/cluster/cluster"));
        script.env("CLUSTER_DIR", self.dir()).envs(self.settings.iter().cloned());
        script
    }

    /// A program that runs in the cluster's network, with its kubeconfig.
    pub fn tool(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        if self.dir.is_some() {
            let mut script = self.script();
            script.arg("run").arg(program);
            return script;
        }
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn network(&self) -> Option<File> {
        let name = self.dir.as_ref()?.file_name()?.to_string_lossy();
        Some(File::open(format!("/run/netns/{name}-control")).expect("the control plane has a network namespace"))
    }

    pub fn nodes(&self) -> Vec<String> {
        let entries = self.dir.iter().flat_map(fs::read_dir).flatten().flatten();
        entries
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|n| n.starts_with("node"))
            .collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes standard input first.
        let _ = self.holder.as_mut().map(Child::wait);
    }
}

/// Keeps this thread, and those it starts, in a network namespace until dropped.
pub(crate) struct InNetwork {
    previous: File,
}

impl InNetwork {
    pub fn enter(network: &File) -> Self {
        let previous = File::open("/proc/thread-self/ns/net").expect("/proc is mounted");
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("root may change its network namespace");
        Self { previous }
    }
}

impl Drop for InNetwork {
    fn drop(&mut self) {
        let _ = move_into_link_name_space(self.previous.as_fd(), Some(LinkNameSpaceType::Network));
    }
}
