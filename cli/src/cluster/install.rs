//! idlefirst's own parts in the cluster, and its agents' live answers.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use idlefirst_core::objects::keys::{AGENT_PORT, PAUSE};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::{PRESETS_ENV, Preset};
use idlefirst_core::protocol::wire::{PodList, TallyList};
use idlefirst_k8s::events::ObjectReference;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Cluster, Failure, Kind, reference_to};

pub const NOT_INSTALLED: &str =
    "idlefirst is not installed in this cluster: install its Helm chart, or choose another cluster with --context";
/// Where to look for someone who may not search the whole cluster.
const USUAL_NAMESPACE: &str = "idlefirst";
/// The API server's proxy waits far longer for a node that is down.
const AGENT_PATIENCE: Duration = Duration::from_secs(10);
const AGENTS_AT_ONCE: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Install {
    pub namespace: String,
    pub dry_run: bool,
    pub max_drain_timeout: Option<Duration>,
    pub is_paused: bool,
    /// The agents' DaemonSet.
    pub object: ObjectReference,
}

#[derive(Clone, Debug)]
pub enum Presence {
    Installed(Box<Install>),
    Absent,
    /// The user may not look.
    Hidden,
}

impl Presence {
    pub fn install(&self) -> Option<&Install> {
        if let Self::Installed(install) = self { Some(install) } else { None }
    }

    pub fn is_paused(&self) -> bool {
        self.install().is_some_and(|install| install.is_paused)
    }

    pub fn is_dry_run(&self) -> bool {
        self.install().is_some_and(|install| install.dry_run)
    }
}

/// The ready agents' pods.
pub struct Agents {
    pub namespace: String,
    by_node: BTreeMap<String, String>,
    /// The nodes of those that are not ready.
    pub down: Vec<String>,
}

impl Agents {
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.by_node.keys().map(String::as_str)
    }
}

/// What an agent can be asked for.
pub trait Answer: DeserializeOwned {
    const ROUTE: &str;
}

impl Answer for PodList {
    const ROUTE: &str = "/v1/pods";
}

impl Answer for TallyList {
    const ROUTE: &str = "/v1/workloads";
}

fn component(name: &str) -> ListParams {
    ListParams::default().labels(&format!("app.kubernetes.io/name=idlefirst,app.kubernetes.io/component={name}"))
}

fn install_of(daemon_set: &Value) -> Install {
    let agent = &daemon_set["spec"]["template"]["spec"]["containers"][0];
    let presets = agent["env"].as_array().into_iter().flatten().find(|variable| variable["name"] == PRESETS_ENV);
    // From here on the plugin knows the chart's presets as the agents do. The kubelet reads `$$` as `$`.
    let _ = Preset::add(&presets.and_then(|variable| variable["value"].as_str()).unwrap_or("{}").replace("$$", "$"));
    let arguments = agent["args"].as_array();
    let flag = |name| arguments.into_iter().flatten().find_map(|argument| argument.as_str()?.strip_prefix(name));
    Install {
        namespace: daemon_set["metadata"]["namespace"].as_str().unwrap_or_default().into(),
        dry_run: flag("--dry-run=") == Some("true"),
        max_drain_timeout: flag("--max-drain-timeout=").and_then(|text| parse_duration(text).ok()),
        is_paused: false,
        object: reference_to("DaemonSet", daemon_set),
    }
}

impl Cluster {
    pub async fn presence(&self) -> Result<Presence, Failure> {
        for namespace in [None, Some(USUAL_NAMESPACE)] {
            match self.list::<Value>(Kind::DAEMON_SETS, namespace, &component("agent")).await.as_deref() {
                Ok([daemon_set, ..]) => {
                    let install = install_of(daemon_set);
                    let is_paused = self.get::<Value>(Kind::CONFIG_MAPS, Some(&install.namespace), PAUSE).await.is_ok();
                    return Ok(Presence::Installed(Install { is_paused, ..install }.into()));
                }
                Ok([]) if namespace.is_none() => return Ok(Presence::Absent),
                Ok([]) | Err(Failure::Forbidden(_)) => {}
                Err(failure) => return Err(Failure::Other(failure.to_string())),
            }
        }
        Ok(Presence::Hidden)
    }

    /// The controller's Deployment, unless the chart leaves it out.
    pub async fn controller(&self, install: &Install) -> Result<Option<Value>, Failure> {
        Ok(self.list(Kind::DEPLOYMENTS, Some(&install.namespace), &component("controller")).await?.pop())
    }

    /// Those of one node, or of all.
    pub async fn agents(&self, presence: &Presence, node: Option<&str>) -> Result<Agents, Failure> {
        let namespace = presence.install().map_or(USUAL_NAMESPACE, |install| &install.namespace).to_owned();
        let selection =
            ListParams { field_selector: node.map(|node| format!("spec.nodeName={node}")), ..component("agent") };
        let pods: Vec<Pod> = self.list(Kind::PODS, Some(&namespace), &selection).await?;
        let (ready, down): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| pod.status.ready_since.is_some() && !pod.is_deleted());
        let by_node = ready.into_iter().map(|pod| (pod.spec.node_name, pod.metadata.name)).collect();
        Ok(Agents { namespace, by_node, down: down.into_iter().map(|pod| pod.spec.node_name).collect() })
    }

    /// What a node's agent says now, through the API server's proxy.
    pub async fn ask<T: Answer>(&self, agents: &Agents, node: &str) -> Result<T, Failure> {
        let agent = agents.by_node.get(node).ok_or_else(|| Failure::Other(format!("{node} has no ready agent")))?;
        let path = format!("{}/{agent}:{AGENT_PORT}/proxy{}", Kind::PODS.path(Some(&agents.namespace)), T::ROUTE);
        let request = http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        let action = format!("get pods/proxy in namespace {}", agents.namespace);
        let late = |_| Failure::Other(format!("the agent on {node} does not answer the API server"));
        tokio::time::timeout(AGENT_PATIENCE, self.call(request, &action)).await.map_err(late)?
    }

    /// The answers by node, and one of the failures if there were any.
    pub async fn ask_all<'a, T: Answer>(
        &self,
        agents: &Agents,
        nodes: impl IntoIterator<Item = &'a str>,
    ) -> (BTreeMap<String, T>, Option<Failure>) {
        let calls = nodes.into_iter().map(async |node| (node, self.ask(agents, node).await));
        let mut answers = futures::stream::iter(calls).buffer_unordered(AGENTS_AT_ONCE);
        let (mut lists, mut failed) = (BTreeMap::new(), None);
        while let Some((node, answer)) = answers.next().await {
            match answer {
                Ok(list) => drop(lists.insert(node.to_owned(), list)),
                Err(failure @ Failure::Forbidden(_)) => return (lists, Some(failure)),
                Err(failure) => failed = Some(failure),
            }
        }
        (lists, failed)
    }
}
