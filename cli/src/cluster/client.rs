//! Reaching the cluster as kubectl does, and saying in one line why that failed.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use futures::AsyncReadExt;
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::objects::time::{Moment, parse_duration};
use idlefirst_core::text::quoted;
use kube::api::{ListParams, LogParams};
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::Layer;

use super::failure::{self, Failure};

const PAGE: u32 = 500;
const MOST_LOG_BYTES: i64 = 8 << 20;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The namespace [default: that of the context]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    impersonate: Option<String>,
    /// A group to impersonate. May be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "impersonate")]
    impersonate_groups: Vec<String>,
    /// The longest wait for one request; 0 sets no limit
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    request_timeout: Duration,
}

/// A name goes into a request's path, so it may hold nothing that would change the path.
pub fn object_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c));
    is_name.then(|| name.into()).ok_or_else(|| "a name has only lower-case letters, digits, - and .".into())
}

/// A namespace, if one is given, and a name.
pub type PodName = (Option<String>, String);

pub fn pod_name(text: &str) -> Result<PodName, String> {
    match text.trim().split_once('/') {
        None => Ok((None, object_name(text)?)),
        Some(("pod" | "pods" | "po", name)) => Ok((None, object_name(name)?)),
        Some(("deployment" | "deploy" | "statefulset" | "job" | "daemonset", _)) => {
            Err("name one pod: kubectl idlefirst status lists each workload's".into())
        }
        Some((namespace, name)) => Ok((Some(object_name(namespace)?), object_name(name)?)),
    }
}

impl Connection {
    pub fn kubeconfig(&self) -> Result<Kubeconfig, kube::config::KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        let is_chosen = self.kubeconfig.is_some() || self.context.is_some() || self.cluster.is_some();
        match self.kubeconfig() {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(error) if is_chosen => Err(error),
            Err(error) => Config::incluster().map_err(|_| error),
        }
        .map_err(|error| anyhow!(failure::no_cluster(&error)))
    }

    pub async fn open(&self) -> anyhow::Result<Cluster> {
        let mut config = self.config().await?;
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        if self.impersonate.is_some() {
            config.auth_info.impersonate = self.impersonate.clone();
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        ensure!(object_name(&namespace).is_ok(), "the context's namespace {} is not a name", quoted(&namespace));
        let server = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
        let client = sign_in(config).map_err(|error| Failure::of(error, &server, "sign in"))?;
        let timeout = Some(self.request_timeout).filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX);
        Ok(Cluster { client, namespace, server, timeout })
    }
}

/// kube would run a kubeconfig's `exec` plugin three times, and each run may take a second or ask for a code.
fn sign_in(mut config: Config) -> kube::Result<Client> {
    let Some(token) = config.auth_info.exec.as_ref().map(|_| config.auth_layer()).transpose()?.flatten() else {
        return Client::try_from(config);
    };
    config.auth_info.exec = None;
    let (namespace, client) = (config.default_namespace.clone(), Client::try_from(config)?);
    let send = tower::service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await.map_err(tower::BoxError::from) }
    });
    Ok(Client::new(token.layer(send), namespace))
}

pub struct Cluster {
    pub client: Client,
    /// The one that was asked for, or the context's.
    pub namespace: String,
    server: String,
    timeout: Duration,
}

/// A kind of object, by its API prefix and its plural.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub &'static str, pub &'static str);

impl Kind {
    pub const PODS: Self = Self("/api/v1", "pods");
    pub const NODES: Self = Self("/api/v1", "nodes");
    pub const NAMESPACES: Self = Self("/api/v1", "namespaces");
    pub const DAEMON_SETS: Self = Self("/apis/apps/v1", "daemonsets");
    pub const DEPLOYMENTS: Self = Self("/apis/apps/v1", "deployments");
    pub const REPLICA_SETS: Self = Self("/apis/apps/v1", "replicasets");
    pub const STATEFUL_SETS: Self = Self("/apis/apps/v1", "statefulsets");
    pub const ROLLOUTS: Self = Self("/apis/argoproj.io/v1alpha1", "rollouts");
    pub const QUOTAS: Self = Self("/api/v1", "resourcequotas");
    pub const CONFIG_MAPS: Self = Self("/api/v1", "configmaps");

    pub(super) fn path(self, namespace: Option<&str>) -> String {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("{}{scope}/{}", self.0, self.1)
    }

    /// Completes "you may not …".
    pub fn action(self, verb: &str, namespace: Option<&str>) -> String {
        match namespace {
            Some(namespace) => format!("{verb} {} in namespace {namespace}", self.1),
            None => format!("{verb} {} cluster-wide", self.1),
        }
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    r#continue: Option<String>,
}

impl Cluster {
    pub fn failure(&self, error: kube::Error, action: &str) -> Failure {
        Failure::of(error, &self.server, action)
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        action: &str,
    ) -> Result<T, Failure> {
        let answer = async {
            let body = self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
            serde_json::from_str(&body).map_err(kube::Error::SerdeError)
        };
        let answer = tokio::time::timeout(self.timeout, answer).await;
        answer.map_err(|_| Failure::late(&self.server, self.timeout))?.map_err(|error| self.failure(error, action))
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<T, Failure> {
        let request = kube::core::Request::new(kind.path(namespace)).get(name, &Default::default());
        self.call(request, &kind.action("get", namespace)).await
    }

    pub async fn pod<T: DeserializeOwned>(&self, (namespace, name): &PodName) -> anyhow::Result<T> {
        let namespace = namespace.as_deref().unwrap_or(&self.namespace);
        self.get(Kind::PODS, Some(namespace), name).await.map_err(|failure| match failure {
            Failure::NotFound(_) => {
                anyhow!("no pod {name} in namespace {namespace}: kubectl idlefirst status -A lists the managed ones")
            }
            other => other.into(),
        })
    }

    /// The last lines of a container's log, each with its time first. A log need not be UTF-8.
    pub async fn log(&self, pod: &Pod, container: &str, lines: u32) -> Result<String, Failure> {
        let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
        let parameters = LogParams {
            container: Some(container.into()),
            timestamps: true,
            tail_lines: Some(lines.into()),
            limit_bytes: Some(MOST_LOG_BYTES),
            ..LogParams::default()
        };
        let answer = async {
            let request = kube::core::Request::new(Kind::PODS.path(Some(namespace))).logs(name, &parameters);
            let stream = self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
            let mut bytes = Vec::new();
            Box::pin(stream).read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let answer = tokio::time::timeout(self.timeout, answer).await;
        let answer = answer.map_err(|_| Failure::late(&self.server, self.timeout))?;
        answer.map_err(|error| self.failure(error, &format!("get pods/log in namespace {namespace}")))
    }

    /// Hands over one page at a time, so that a large cluster is never held whole.
    pub async fn each<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        selection: &ListParams,
        mut take: impl FnMut(T),
    ) -> Result<(), Failure> {
        let mut parameters = selection.clone().limit(PAGE);
        loop {
            let request = kube::core::Request::new(kind.path(namespace)).list(&parameters);
            let page: Page<T> = self.call(request, &kind.action("list", namespace)).await?;
            page.items.into_iter().flatten().for_each(&mut take);
            parameters.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        selection: &ListParams,
    ) -> Result<Vec<T>, Failure> {
        let mut all = Vec::new();
        self.each(kind, namespace, selection, |item| all.push(item)).await?;
        Ok(all)
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub fn now() -> Moment {
    SystemTime::now().into()
}
