//! `kubectl idlefirst demo`. Each worker's own log says whether its job was cut.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::{AsyncBufReadExt, Stream, StreamExt};
use idlefirst_core::objects::keys::{MODE, STATE};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::parse_duration;
use kube::Api;
use kube::api::{DeleteParams, ListParams, LogParams};
use serde::Deserialize;
use serde_json::{Value, json};

use super::change::check_install;
use super::signals::interruption;
use crate::cluster::{Cluster, Connection, Failure, Kind, Writer, block_on, now, why_image_is_missing, why_not_ready};
use crate::output::{span, table};
use crate::terminal;

const REPLICAS: usize = 3;
const JOBS: usize = 2;
/// Long enough for an autoscaler to add a node.
const PATIENCE: Duration = Duration::from_secs(300);
/// It dies on TERM. Its one job comes as a label.
const WORKER: &str = "trap exit TERM
until grep -q ^job= /pod/labels; do sleep 1; done
echo started; sleep $0 & wait; echo finished
sleep 3600 & wait";

#[derive(clap::Args)]
pub struct Args {
    /// An image that has sh, grep and sleep
    #[arg(long, default_value = "busybox:1.37")]
    image: String,
    /// How long each job takes
    #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = parse_duration)]
    job_length: Duration,
    #[command(flatten)]
    connection: Connection,
}

struct Demo<'a> {
    writer: Writer<'a>,
    namespace: String,
    args: &'a Args,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let cluster = args.connection.open().await?;
        check_install(&cluster).await?;
        // One that exists is refused, so only the demo's own is ever deleted.
        let namespace = args.connection.namespace.clone();
        let namespace = namespace.unwrap_or_else(|| format!("idlefirst-demo-{:05}", now().millis() % 100_000));
        let namespaces = Api::<k8s_openapi::api::core::v1::Namespace>::all(cluster.client.clone());
        let object = serde_json::from_value(json!({"metadata": {"name": namespace}}))?;
        let interrupted = interruption()?;
        let made = namespaces.create(&Default::default(), &object).await;
        made.map_err(|error| match cluster.failure(error, &Kind::NAMESPACES.action("create", None)) {
            Failure::Conflict(_) => anyhow!("the namespace {namespace} already exists, and the demo needs its own"),
            other => other.into(),
        })?;

        let demo = Demo { writer: Writer { cluster: &cluster, dry_run: false }, namespace, args };
        let cut = tokio::select! {
            cut = demo.play() => cut,
            () = interrupted => Err(anyhow!("interrupted")),
        };
        let deleted = namespaces.delete(&demo.namespace, &DeleteParams::default()).await;
        deleted.map_err(|error| cluster.failure(error, &format!("delete the namespace {}", demo.namespace)))?;
        terminal::say("progress", &format!("deleted the namespace {}", demo.namespace));

        let [stock, managed] = cut?;
        let row = |name: &str, cut: usize| vec![name.into(), format!("{cut} of {JOBS}")];
        let heading = vec!["WORKERS".into(), "JOBS CUT".into()];
        terminal::print(&table([heading, row("stock", stock), row("idlefirst", managed)]))?;
        Ok(if managed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

impl Demo<'_> {
    fn cluster(&self) -> &Cluster {
        self.writer.cluster
    }

    /// The jobs that were cut without idlefirst, and with it.
    async fn play(&self) -> anyhow::Result<[usize; 2]> {
        let (namespace, length) = (&self.namespace, span(self.args.job_length));
        terminal::say("progress", &format!("starting two Deployments of {REPLICAS} workers in {namespace}"));
        let (stock, managed) = tokio::try_join!(self.start("stock", "off"), self.start("idlefirst", "job"))?;
        terminal::say("progress", &format!("giving {JOBS} workers of each a job of {length}, then scaling each to 1"));
        let (stock, managed) =
            tokio::try_join!(self.scale_down("stock", &stock), self.scale_down("idlefirst", &managed))?;
        Ok([stock, managed])
    }

    fn deployment(&self, name: &str, mode: &str) -> Value {
        let seconds = self.args.job_length.as_secs().to_string();
        let container = json!({
            "name": "worker", "image": self.args.image, "command": ["sh", "-c", WORKER, seconds],
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "16Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
        });
        let labels = json!({"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}});
        let settings = json!({"idlefirst.io/process": format!("^sleep {seconds}$"), "idlefirst.io/idle-after": "2s"});
        let template = json!({
            "metadata": {"labels": {"app": name, MODE: mode}, "annotations": settings},
            "spec": {
                "containers": [container], "volumes": [{"name": "pod", "downwardAPI": {"items": [labels]}}],
                "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
                "nodeSelector": {"kubernetes.io/os": "linux"}, "automountServiceAccountToken": false,
            },
        });
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template});
        json!({"metadata": {"name": name}, "spec": spec})
    }

    async fn start(&self, name: &str, mode: &str) -> anyhow::Result<Vec<Pod>> {
        self.writer.create(Kind::DEPLOYMENTS, &self.namespace, &self.deployment(name, mode)).await?;
        let is_ready = |pod: &Pod| pod.status.ready_since.is_some();
        let pods = self.wait_for(name, REPLICAS, is_ready).await?;
        let pods = pods.context("the workers did not start: a quota or a policy may refuse their pods")?;
        let is_hooked = mode == "off" || pods.iter().all(|pod| pod.hook().is_some());
        ensure!(is_hooked, "the workers got no hook: the API server does not reach idlefirst's webhook");
        Ok(pods)
    }

    /// Gives the number of jobs that were cut.
    async fn scale_down(&self, name: &str, pods: &[Pod]) -> anyhow::Result<usize> {
        let mut logs = Vec::new();
        for pod in &pods[..JOBS] {
            let job = json!({"metadata": {"labels": {"job": "1"}}});
            self.writer.patch(Kind::PODS, &self.namespace, &pod.metadata.name, &job).await?;
            logs.push(Box::pin(self.log_of(pod).await?));
        }
        for log in &mut logs {
            ensure!(says(log, "started").await?, "a worker ended before its job began");
        }
        if pods[0].hook().is_some() {
            let seen = self.wait_for(name, JOBS, |pod| pod.annotation(STATE) == Some("busy")).await?;
            seen.context("no agent has published the work: see kubectl idlefirst doctor")?;
        }
        self.writer.patch(Kind::DEPLOYMENTS, &self.namespace, name, &json!({"spec": {"replicas": 1}})).await?;
        let mut cut = 0;
        for log in &mut logs {
            cut += usize::from(!says(log, "finished").await?);
        }
        Ok(cut)
    }

    async fn log_of(&self, pod: &Pod) -> anyhow::Result<impl Stream<Item = std::io::Result<String>> + use<>> {
        let pods = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.cluster().client.clone(), &self.namespace);
        let follow = LogParams { follow: true, container: Some("worker".into()), ..LogParams::default() };
        let log = pods.log_stream(&pod.metadata.name, &follow).await;
        Ok(log.map_err(|error| self.cluster().failure(error, "get pods/log"))?.lines())
    }

    /// That many of the Deployment's pods that pass the check. None if they do not come in time.
    async fn wait_for(&self, name: &str, count: usize, check: fn(&Pod) -> bool) -> anyhow::Result<Option<Vec<Pod>>> {
        let (selection, began) = (ListParams::default().labels(&format!("app={name}")), now());
        loop {
            let whole: Vec<Value> = self.cluster().list(Kind::PODS, Some(&self.namespace), &selection).await?;
            let pods: Vec<_> = whole.iter().filter_map(|pod| Pod::deserialize(pod).ok()).filter(check).collect();
            if pods.len() >= count {
                return Ok(Some(pods));
            }
            if let Some(why) = whole.iter().find_map(why_image_is_missing) {
                bail!("a node cannot get an image ({why}): for the workers' own, pass another with --image");
            }
            if now().since(began) >= PATIENCE {
                let why = whole.iter().find_map(why_not_ready);
                return why.map_or(Ok(None), |why| Err(anyhow!("a worker is not ready: {why}")));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// False if the log ends first.
async fn says(log: &mut (impl Stream<Item = std::io::Result<String>> + Unpin), word: &str) -> anyhow::Result<bool> {
    while let Some(line) = log.next().await {
        if line.context("a worker's log broke off")? == word {
            return Ok(true);
        }
    }
    Ok(false)
}
