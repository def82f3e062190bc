//! Runs the manifests in `deploy/examples` with the real workers and servers.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, OnceLock};

use serde_json::{Value, json};

use crate::settings::stdout;
use crate::{PodExt, Test, repository};

const IMAGE: &str = "workers:test";
/// Where setproctitle is, apart from the other Python packages.
const TITLES: &str = "/usr/local/titles";

/// The directory that the real programs are unpacked in. The first call on a machine installs them.
pub fn real_programs() -> &'static PathBuf {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| install("install.sh", &[]).trim().into());
    &ROOT
}

/// Runs a script of `tests/workers`, and returns what it printed.
pub fn install(script: &str, arguments: &[&str]) -> String {
    // A test's thread is in the cluster's network, which has no route to a package registry.
    let mut outside = Command::new("nsenter");
    outside.arg(format!("--net=/proc/{}/ns/net", std::os::unix::process::parent_id()));
    stdout(outside.arg(repository("tests/workers").join(script)).args(arguments).stderr(Stdio::inherit()))
}

/// Prints a scenario's figures past the test runner's capture, so that a passing run shows them.
pub fn announce(figures: &str) {
    let _ = writeln!(std::io::stderr(), "{figures}");
}

/// An example, changed only as this cluster needs: the image, its mount, the ledger, and host names in place of DNS.
#[must_use]
pub struct Example<'t> {
    test: &'t Test,
    name: String,
    /// The Deployment comes first.
    documents: Vec<Value>,
    inject: bool,
}

impl Test {
    pub fn example(&self, name: &str) -> Example<'_> {
        let text = fs::read_to_string(repository(&format!("deploy/examples/{name}.yaml"))).unwrap();
        let mut documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        self.give_real_programs(&mut documents[0]["spec"]["template"]["spec"]);
        Example { test: self, name: name.into(), documents, inject: true }
    }

    /// Starts an unmanaged pod of the real programs, in the app's directory. With a port, it waits for a listener.
    #[track_caller]
    pub fn real_pod(&self, name: &str, command: &[&str], port: Option<u16>) -> String {
        self.real_pod_beside(name, command, port, &[])
    }

    /// The same, with the names of other pods as host names.
    #[track_caller]
    pub fn real_pod_beside(&self, name: &str, command: &[&str], port: Option<u16>, hosts: &[&str]) -> String {
        let aliases: Vec<_> =
            hosts.iter().map(|host| json!({"hostnames": [host], "ip": self.pod(host).ip()})).collect();
        let probe = port.map(|port| json!({"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 240}));
        let container = json!({"name": name, "command": command, "workingDir": "/app", "startupProbe": probe});
        let mut spec = json!({"terminationGracePeriodSeconds": 240, "hostAliases": aliases, "containers": [container]});
        self.give_real_programs(&mut spec);
        self.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}));
        self.wait_ready(name);
        name.into()
    }

    fn give_real_programs(&self, spec: &mut Value) {
        let programs = real_programs().join("usr");
        static LOADED: OnceLock<()> = OnceLock::new();
        let load = || {
            stdout(Command::new(repository("tests/workers/load-image.sh")).env("CLUSTER_DIR", self.cluster.dir()));
        };
        if self.private {
            load()
        } else {
            *LOADED.get_or_init(load)
        }
        spec["dnsPolicy"] = json!("Default");
        push(&mut spec["volumes"], json!({"name": "programs", "hostPath": {"path": programs, "type": "Directory"}}));
        for container in spec["containers"].as_array_mut().unwrap() {
            container["image"] = json!(IMAGE);
            push(&mut container["volumeMounts"], json!({"name": "programs", "mountPath": "/usr", "readOnly": true}));
            push(&mut container["env"], json!({"name": "LEDGER", "value": self.ledger_address().to_string()}));
        }
    }
}

impl Example<'_> {
    /// Makes a host name lead to a pod.
    pub fn host(mut self, name: &str, pod: &str) -> Self {
        let alias = json!({"hostnames": [name], "ip": self.test.pod(pod).ip()});
        push(&mut self.template()["spec"]["hostAliases"], alias);
        self
    }

    /// Sets the annotation `idlefirst.io/KEY`.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.template()["metadata"]["annotations"][format!("idlefirst.io/{key}")] = json!(value);
        self
    }

    /// Renames an example that has no Service, so that a test can run several.
    pub fn named(mut self, name: &str) -> Self {
        self.documents[0]["metadata"]["name"] = json!(name);
        self.documents[0]["spec"]["selector"]["matchLabels"]["app"] = json!(name);
        self.template()["metadata"]["labels"]["app"] = json!(name);
        Self { name: name.into(), ..self }
    }

    pub fn grace(mut self, seconds: u32) -> Self {
        self.template()["spec"]["terminationGracePeriodSeconds"] = json!(seconds);
        self
    }

    /// The control: no label, so no hook and no annotations.
    pub fn stock(mut self) -> Self {
        self.template()["metadata"] = json!({"labels": {"app": self.name}});
        Self { inject: false, ..self }
    }

    /// Changes the first container's command.
    pub fn command(mut self, change: impl FnOnce(Vec<String>) -> Vec<String>) -> Self {
        let command = &mut self.template()["spec"]["containers"][0]["command"];
        *command = json!(change(serde_json::from_value(command.take()).unwrap()));
        self
    }

    /// Moves the first container's first port.
    pub fn port(mut self, port: u16) -> Self {
        self.template()["spec"]["containers"][0]["ports"][0]["containerPort"] = json!(port);
        self
    }

    /// The first container's own preStop.
    pub fn pre_stop(mut self, command: &[&str]) -> Self {
        self.template()["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"exec": {"command": command}}});
        self
    }

    /// A variable of the first container.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        let environment = &mut self.template()["spec"]["containers"][0]["env"];
        environment.as_array_mut().unwrap().retain(|variable| variable["name"] != name);
        push(environment, json!({"name": name, "value": value}));
        self
    }

    pub fn with_setproctitle(self) -> Self {
        self.env("PYTHONPATH", TITLES)
    }

    /// The name of the Deployment, and of its Service if it has one.
    pub fn name(&self) -> String {
        self.name.clone()
    }

    /// Applies it, waits until the Deployment has settled, and returns its pods' names.
    #[track_caller]
    pub fn deploy(mut self, replicas: usize) -> Vec<String> {
        self.documents[0]["spec"]["replicas"] = json!(replicas);
        let manifests = self.documents.iter().rev().map(Value::to_string).collect::<Vec<_>>().join("\n---\n");
        if self.inject {
            self.test.apply_injected(&manifests);
        } else {
            self.test.apply(&manifests);
        }
        self.test.settled(&self.name)
    }

    fn template(&mut self) -> &mut Value {
        &mut self.documents[0]["spec"]["template"]
    }
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// Runs `scenario(false)` and, on a thread and so in a `Test` of its own, the stock control `scenario(true)`.
pub fn beside_stock<T: Send>(scenario: impl Fn(bool) -> T + Sync) -> (T, T) {
    let name = format!("stock::{}", std::thread::current().name().unwrap_or_default());
    std::thread::scope(|scope| {
        let control = std::thread::Builder::new().name(name).spawn_scoped(scope, || scenario(true)).unwrap();
        (scenario(false), control.join().expect("the control shows the loss"))
    })
}

/// Runs it for each item at once, on a thread of the given name. None where it has failed.
pub fn side_by_side<I: Sync, T: Send>(
    items: &[I],
    name: impl Fn(&I) -> String,
    run: impl Fn(&I) -> T + Sync,
) -> Vec<Option<T>> {
    std::thread::scope(|scope| {
        let run = &run;
        let start = |item| std::thread::Builder::new().name(name(item)).spawn_scoped(scope, move || run(item)).unwrap();
        let threads: Vec<_> = items.iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().ok()).collect()
    })
}

/// Whether the variable `PROGRAMS` names this program, or is not set.
pub fn is_chosen(program: &str) -> bool {
    let chosen = std::env::var("PROGRAMS").unwrap_or_default();
    chosen.is_empty() || chosen.split(' ').any(|name| name == program)
}
