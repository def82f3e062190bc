//! The controller, as the API server and Prometheus see it.

use std::time::{SystemTime, UNIX_EPOCH};

use http_body_util::BodyExt;
use idlefirst_controller::tls::Identity;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use crate::{Pod, PodExt, Reply, SYSTEM_NAMESPACE, Test, Workload, eventually, secs};

const WEBHOOK_PORT: u16 = 9443;
const METRICS_PORT: u16 = 9479;

/// What the API server would have stored, and what it told the caller.
pub struct Admitted {
    pub pod: Value,
    pub warnings: Vec<String>,
}

impl Admitted {
    pub fn has_hook(&self) -> bool {
        self.pod["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][0] == "/idlefirst/drain-hook"
    }
}

/// A connection to one replica's webhooks, which trusts what the API server trusts.
pub struct Webhooks<'t>(&'t Test, Client);

impl Webhooks<'_> {
    pub fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> anyhow::Result<Reply> {
        self.0.block_on(async { reply(self.1.send(http::Request::post(path).body(body.into().into())?).await?).await })
    }
}

async fn reply(response: http::Response<kube::client::Body>) -> anyhow::Result<Reply> {
    let status = response.status().as_u16();
    Ok(Reply { status, body: String::from_utf8_lossy(&response.into_body().collect().await?.to_bytes()).into() })
}

impl Test {
    /// The ready replicas that are staying; it waits for one.
    #[track_caller]
    pub fn controllers(&self) -> Vec<Pod> {
        eventually("a controller is ready", || {
            let mut pods = self.system_pods("controller");
            pods.retain(|pod| pod.is_ready() && !pod.is_terminating());
            Some(pods).filter(|pods| !pods.is_empty())
        })
    }

    #[track_caller]
    pub fn controller_metrics(&self, replica: &Pod) -> String {
        self.call_pod(replica, METRICS_PORT, "GET", "/metrics", "").unwrap().body
    }

    #[track_caller]
    pub fn controller_get(&self, path: &str) -> Reply {
        self.call_pod(&self.controllers()[0], METRICS_PORT, "GET", path, "").unwrap()
    }

    /// A series, such as `sweeps_total`, summed over the replicas.
    #[track_caller]
    pub fn controller_metric(&self, series: &str) -> f64 {
        let prefix = format!("idlefirst_controller_{series} ");
        let value = |pod| {
            let page = self.controller_metrics(pod);
            page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse::<f64>().ok())
        };
        self.controllers().iter().filter_map(value).sum()
    }

    /// The PEM authorities that the API server trusts for the webhooks.
    pub fn ca_bundle(&self) -> String {
        let api = Api::<MutatingWebhookConfiguration>::all(self.client.clone());
        let first = self.block_on(api.get("idlefirst")).unwrap().webhooks.unwrap().remove(0);
        String::from_utf8(first.client_config.ca_bundle.unwrap_or_default().0).unwrap()
    }

    #[track_caller]
    pub fn webhooks(&self) -> Webhooks<'_> {
        let address = std::net::SocketAddr::new(self.controllers()[0].ip().unwrap(), WEBHOOK_PORT);
        let bundle = self.cluster_dir().join(format!("{}.ca", self.namespace));
        std::fs::write(&bundle, self.ca_bundle()).unwrap();
        let mut config = Config::new(format!("https://{address}").parse().unwrap());
        config.root_cert_file = Some(bundle);
        config.tls_server_name = Some(format!("idlefirst-controller.{SYSTEM_NAMESPACE}.svc"));
        config.default_retry = false;
        Webhooks(self, self.block_on(async { Client::try_from(config) }).unwrap())
    }

    /// An AdmissionReview of a pod's creation in the test's namespace, with a merge patch of its request.
    pub fn review(&self, patch: Value) -> String {
        let mut request = json!({
            "uid": "7", "operation": "CREATE", "name": "", "namespace": self.namespace, "userInfo": {}, "dryRun": true,
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        });
        json_patch::merge(&mut request, &patch);
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
    }

    /// For a webhook that is served at `ledger_address`.
    pub fn webhook_identity(&self) -> Identity {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        Identity::issue(&self.ledger_address().ip().to_string(), now, secs(3600)).unwrap()
    }

    /// Sends the namespace's new pods that have this label to another webhook, after idlefirst's: they run in the order
    /// of their names. Returns the name of its configuration.
    pub fn add_webhook(&self, address: &str, identity: &Identity, label: &str) -> String {
        let name = format!("z-{}", self.namespace);
        self.apply_object(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [{
                "name": "other.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": format!("https://{address}/"), "caBundle": ByteString(identity.authority.clone().into())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
                "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            }],
        }));
        name
    }

    /// Takes a pod or template through admission as a dry run. A refusal is the error.
    pub fn admit(&self, template: &Value) -> Result<Admitted, String> {
        self.admit_in(&self.namespace, template, "dryRun=All")
    }

    pub fn admit_in(&self, namespace: &str, template: &Value, query: &str) -> Result<Admitted, String> {
        let mut pod = template.clone();
        json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p-"}}));
        let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods?{query}"));
        let request = request.header("content-type", "application/json").body(pod.to_string().into_bytes().into());
        let response = self.block_on(self.client.send(request.unwrap())).unwrap();
        let warnings = response.headers().get_all("warning").iter();
        let warnings = warnings.map(|warning| String::from_utf8_lossy(warning.as_bytes()).into()).collect();
        let reply = self.block_on(reply(response)).unwrap();
        if reply.status == 201 { Ok(Admitted { pod: reply.json(), warnings }) } else { Err(reply.body) }
    }
}

impl Workload<'_> {
    /// A ready, managed bare pod with no hook. It gets its label after its creation, so the webhook never sees it.
    #[track_caller]
    pub fn unhooked_pod(self) -> String {
        let (test, labels) = (self.test, self.template()["metadata"]["labels"].clone());
        let pod = self.unlabelled().pod();
        test.patch::<Pod>(&pod, json!({"metadata": {"labels": labels}}));
        pod
    }
}
