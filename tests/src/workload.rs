//! Pods and Deployments of the test worker.

use serde_json::{Value, json};

use crate::{BUSYBOX_IMAGE, Test, WORKER_PORT, eventually, worker_image};

/// Starts as a `job` pod with `idle-after: 1s`, `protect-after: 0s`, 3 s of grace and a worker that dies on TERM, injected by the plugin.
#[must_use]
#[derive(Clone)]
pub struct Workload<'t> {
    pub(crate) test: &'t Test,
    name: String,
    template: Value,
    inject: bool,
}

pub(crate) fn restricted_container() -> Value {
    json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn append(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

impl Test {
    pub fn worker(&self, name: &str) -> Workload<'_> {
        let template = json!({
            "metadata": {
                "labels": {"app": name, "idlefirst.io/mode": "job"},
                "annotations": {"idlefirst.io/idle-after": "1s"},
            },
            "spec": {
                "terminationGracePeriodSeconds": 3, "automountServiceAccountToken": false, "enableServiceLinks": false,
                "dnsPolicy": "Default", "containers": [self.worker_container("worker")],
            },
        });
        let worker = Workload { test: self, name: name.into(), template, inject: true }.set("protect-after", "0s");
        match &self.own_node {
            Some(node) => worker.on_node(node),
            None => worker,
        }
    }

    fn worker_container(&self, name: &str) -> Value {
        json!({
            "name": name, "image": worker_image(), "args": [], "resources": {"requests": {"cpu": "5m"}},
            "env": [
                {"name": "LEDGER", "value": self.ledger_address().to_string()},
                {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            ],
        })
    }
}

impl Workload<'_> {
    pub fn mode(self, mode: &str) -> Self {
        self.patch(json!({"metadata": {"labels": {"idlefirst.io/mode": mode}}}))
    }

    /// Sets the annotation `idlefirst.io/KEY`.
    pub fn set(self, key: &str, value: &str) -> Self {
        self.patch(json!({"metadata": {"annotations": {format!("idlefirst.io/{key}"): value}}}))
    }

    /// Leaves a setting at its default.
    pub fn unset(self, key: &str) -> Self {
        self.patch(json!({"metadata": {"annotations": {format!("idlefirst.io/{key}"): null}}}))
    }

    /// It keeps its settings, which do nothing until it gets the label.
    pub fn unlabelled(self) -> Self {
        self.patch(json!({"metadata": {"labels": {"idlefirst.io/mode": null}}})).uninjected()
    }

    /// Has idlefirst read the worker's `jobs_running`.
    pub fn gauge(self) -> Self {
        self.set("gauge", &format!(":{WORKER_PORT}/metrics#jobs_running"))
    }

    /// A CPU threshold between a waiting hook's own use and a `Job::light`. On a starved machine the job gets less than
    /// the default, and under emulation the hook uses nearly as much.
    pub fn sees_light_jobs(self) -> Self {
        self.set("cpu", if std::env::var_os("CLUSTER_VM").is_some() { "90m" } else { "20m" })
    }

    /// Has the worker take a hold from the sidecar for each job.
    pub fn holds(self) -> Self {
        self.set("holds", "true").arg("--holds")
    }

    /// Has the worker log the start and the end of each job, and idlefirst count those lines.
    pub fn logs(self) -> Self {
        self.log_patterns().arg("--log-jobs")
    }

    /// For a worker that gets `--log-jobs` from a script.
    pub fn log_patterns(self) -> Self {
        self.set("log-start", r"job (\S+) started").set("log-end", r"job (\S+) done")
    }

    /// The control: no label, so no hook and no annotations. Jobs are given and counted in the same way.
    pub fn stock(self) -> Self {
        self.patch(json!({"metadata": {"labels": {"idlefirst.io/mode": null}, "annotations": null}})).uninjected()
    }

    /// Mounts a service account's token, as pods do by default. The kubelet starts one with no volume at all sooner.
    pub fn with_token(self) -> Self {
        self.patch(json!({"spec": {"automountServiceAccountToken": null}}))
    }

    /// Skips the plugin. The webhook still injects a labelled pod; `unhooked_pod` avoids both.
    pub fn uninjected(self) -> Self {
        Self { inject: false, ..self }
    }

    /// An argument of the worker: `--on-term=ignore`, `--on-term=finish`, `--slots=3`, `--stop-file=PATH`, `once`.
    pub fn arg(mut self, argument: &str) -> Self {
        self.template["spec"]["containers"][0]["args"].as_array_mut().unwrap().push(argument.into());
        self
    }

    pub fn grace(self, seconds: u32) -> Self {
        self.patch(json!({"spec": {"terminationGracePeriodSeconds": seconds}}))
    }

    pub fn on_node(self, node: &str) -> Self {
        self.patch(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
    }

    /// Has the memory limit and the liveness probe that a `PodFault` needs.
    pub fn fragile(self) -> Self {
        let call = json!({"port": WORKER_PORT, "path": "/healthz"});
        let probe = json!({"httpGet": call, "initialDelaySeconds": 5, "periodSeconds": 2, "timeoutSeconds": 30});
        self.container(json!({"livenessProbe": probe, "resources": {"limits": {"memory": "64Mi"}}}))
    }

    /// Read-only, and fit for a restricted namespace.
    pub fn restricted(self) -> Self {
        self.container(json!({"securityContext": restricted_container()}))
    }

    /// Adds a container that takes no jobs, such as a proxy. The ledger knows it as `POD.NAME`.
    pub fn beside(mut self, name: &str) -> Self {
        let containers = self.template["spec"]["containers"].as_array_mut().unwrap();
        let (mut container, port) = (self.test.worker_container(name), usize::from(WORKER_PORT) + containers.len());
        container["args"] = json!(["--slots=0", format!("--name={name}"), format!("--port={port}")]);
        containers.push(container);
        self
    }

    /// Adds a native sidecar that takes no jobs, changed by a merge patch. The ledger knows it as `POD.NAME`.
    pub fn sidecar(self, name: &str, arguments: &[&str], patch: Value) -> Self {
        let port =
            usize::from(WORKER_PORT) + 10 + self.template["spec"]["initContainers"].as_array().map_or(0, Vec::len);
        let own = ["--slots=0".into(), format!("--name={name}"), format!("--port={port}")];
        let arguments: Vec<_> = own.into_iter().chain(arguments.iter().map(ToString::to_string)).collect();
        let mut container = self.test.worker_container(name);
        json_patch::merge(&mut container, &json!({"restartPolicy": "Always", "args": arguments}));
        json_patch::merge(&mut container, &patch);
        self.init(container)
    }

    pub fn init(mut self, container: Value) -> Self {
        append(&mut self.template["spec"]["initContainers"], container);
        self
    }

    /// Adds an init container that never ends, and ignores TERM.
    pub fn stuck_in_init(self) -> Self {
        self.init(
            json!({"name": "stuck", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", "until false; do sleep 2; done"]}),
        )
    }

    /// The worker's own preStop.
    pub fn pre_stop(self, command: &[&str]) -> Self {
        self.container(json!({"lifecycle": {"preStop": {"exec": {"command": command}}}}))
    }

    /// Mounts a writable folder in the worker's container. Its volume has the folder's name.
    pub fn scratch(mut self, folder: &str) -> Self {
        let (spec, name) = (&mut self.template["spec"], folder.trim_start_matches('/'));
        append(&mut spec["volumes"], json!({"name": name, "emptyDir": {}}));
        append(&mut spec["containers"][0]["volumeMounts"], json!({"name": name, "mountPath": folder}));
        self
    }

    /// Runs a script as PID 1, with busybox in `/shell`. It can start `/worker`.
    pub fn shell(self, script: &str, arguments: &[&str]) -> Self {
        // The kubelet would read `$$` as `$`.
        let script = script.replace('$', "$$");
        let command = [&["/shell/sh", "-c", &script, "script"], arguments].concat();
        let mut this = self.scratch("/shell").container(json!({ "command": command }));
        let spec = &mut this.template["spec"];
        append(&mut spec["containers"][0]["env"], json!({"name": "PATH", "value": "/shell"}));
        append(
            &mut spec["initContainers"],
            json!({
                "name": "shell", "image": BUSYBOX_IMAGE, "volumeMounts": [{"name": "shell", "mountPath": "/shell"}],
                "command": ["sh", "-c", "cp /bin/busybox /shell && /shell/busybox --install /shell"],
            }),
        );
        this
    }

    /// A merge patch of the pod template.
    pub fn patch(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.template, &patch);
        self
    }

    /// A merge patch of the worker's container, which is named `worker`.
    pub fn container(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.template["spec"]["containers"][0], &patch);
        self
    }

    /// The pod template, to build other kinds from.
    pub fn template(&self) -> Value {
        self.template.clone()
    }

    /// Creates a bare pod, without waiting for it, and returns its name.
    #[track_caller]
    pub fn create_pod(self) -> String {
        let mut pod = self.template();
        json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name}}));
        self.submit(pod);
        self.name
    }

    /// Creates a bare pod, waits until it is ready and the worker is up, and returns its name.
    #[track_caller]
    pub fn pod(self) -> String {
        self.clone().create_pod();
        self.test.wait_ready(&self.name);
        self.wait_up(std::slice::from_ref(&self.name));
        self.name
    }

    /// Creates a Deployment, waits until it has settled, and returns its pods' names.
    #[track_caller]
    pub fn deployment(self, replicas: usize) -> Vec<String> {
        self.submit(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": self.name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": self.name}}, "template": self.template},
        }));
        let pods = self.test.settled(&self.name);
        self.wait_up(&pods);
        pods
    }

    #[track_caller]
    fn submit(&self, object: Value) {
        if self.inject {
            self.test.apply_injected(&object.to_string());
        } else {
            self.test.apply_object(object);
        }
    }

    /// Until then the worker has no signal handlers. Other programs, and `once`, say nothing.
    fn wait_up(&self, pods: &[String]) {
        let container = &self.template["spec"]["containers"][0];
        let mut arguments = container["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if container["image"] == worker_image() && container["command"].is_null() && arguments.all(|a| a != "once") {
            eventually("the workers are up", || pods.iter().all(|pod| !self.test.notes(pod).is_empty()));
        }
    }
}
