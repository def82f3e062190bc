//! A real Prometheus that scrapes idlefirst each second, with the labels that the chart's PodMonitor gives.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use anyhow::ensure;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::settings::{repository, stdout};
use crate::{SYSTEM_NAMESPACE, Test, eventually, request};

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    // A test's thread has no route out; the main thread has.
    let mut install = Command::new("nsenter");
    install.arg(format!("--net=/proc/{}/ns/net", std::process::id())).arg(repository("tests/cluster/cluster"));
    stdout(install.args(["tools", "prometheus"])).trim().into()
});

pub fn promtool() -> Command {
    Command::new(PROGRAMS.join("promtool"))
}

/// It ends when this is dropped.
pub struct Prometheus<'t> {
    /// Pods can reach it too.
    pub address: SocketAddr,
    test: &'t Test,
    process: Child,
    _state: TempDir,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

fn configuration(kubeconfig: &Path, rule_files: &[PathBuf]) -> Value {
    let meta = |name: &str| [format!("__meta_kubernetes_{name}")];
    json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": rule_files,
        "scrape_configs": [{
            "job_name": "idlefirst",
            "honor_labels": true,
            "kubernetes_sd_configs": [
                {"role": "pod", "kubeconfig_file": kubeconfig, "namespaces": {"names": [SYSTEM_NAMESPACE]}},
            ],
            "relabel_configs": [
                {"source_labels": meta("pod_container_port_name"), "regex": "http", "action": "keep"},
                {"source_labels": meta("namespace"), "target_label": "namespace"},
                {"source_labels": meta("pod_name"), "target_label": "pod"},
                {"source_labels": meta("pod_node_name"), "target_label": "node"},
                {"source_labels": meta("pod_label_app_kubernetes_io_component"), "target_label": "job", "replacement": "idlefirst-$1"},
            ],
        }],
    })
}

impl Test {
    /// Starts one, and waits until it has scraped every agent. Rule files are paths in the checkout.
    #[track_caller]
    pub fn prometheus(&self, rule_files: &[&str]) -> Prometheus<'_> {
        let state = tempfile::tempdir().unwrap();
        let (file, rule_files): (_, Vec<_>) =
            (state.path().join("prometheus.json"), rule_files.iter().map(|file| repository(file)).collect());
        fs::write(&file, configuration(&self.cluster_dir().join("admin.conf"), &rule_files).to_string()).unwrap();
        let address = TcpListener::bind((self.ledger_address().ip(), 0)).and_then(|free| free.local_addr()).unwrap();
        let process = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .arg(PROGRAMS.join("prometheus"))
            .arg(format!("--config.file={}", file.display()))
            .arg(format!("--storage.tsdb.path={}", state.path().join("data").display()))
            .arg(format!("--web.listen-address={address}"))
            .envs([("NO_PROXY", "*"), ("no_proxy", "*")])
            .stderr(
                File::create(self.cluster_dir().join(format!("control/prometheus-{}.log", address.port()))).unwrap(),
            )
            .spawn()
            .expect("setpriv runs");
        let prometheus = Prometheus { address, test: self, process, _state: state };
        let agents = self.system_pods("agent").len() as f64;
        prometheus.wait_for(r#"sum(up{job="idlefirst-agent"})"#, |up| up >= agents);
        prometheus
    }
}

impl Prometheus<'_> {
    /// An instant query. A scalar is one sample with no labels.
    pub fn query(&self, promql: &str) -> anyhow::Result<Vec<Sample>> {
        let encoded: String = promql.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let reply = self.test.block_on(request(self.address, "GET", &format!("/api/v1/query?query={encoded}"), ""))?;
        ensure!(reply.status == 200, "{promql}: {}", reply.body);
        let data = &reply.json()["data"];
        let scalar = json!([{"metric": {}, "value": data["result"]}]);
        let series = if data["resultType"] == "scalar" { &scalar } else { &data["result"] };
        let sample = |one: &Value| {
            let value = one["value"][1].as_str().unwrap_or_default().parse()?;
            Ok(Sample { labels: serde_json::from_value(one["metric"].clone())?, value })
        };
        series.as_array().into_iter().flatten().map(sample).collect()
    }

    /// Waits until the query gives samples, all of which pass the check.
    #[track_caller]
    pub fn wait_for(&self, promql: &str, check: impl Fn(f64) -> bool) -> Vec<Sample> {
        eventually(&format!("Prometheus has the right answer to {promql}"), || {
            let samples = self.query(promql)?;
            ensure!(!samples.is_empty() && samples.iter().all(|sample| check(sample.value)), "{samples:?}");
            Ok(samples)
        })
    }
}

impl Drop for Prometheus<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
