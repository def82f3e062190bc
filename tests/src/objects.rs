//! Creating and changing objects in the test's namespace.

use std::fmt::Debug;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};
use std::time::SystemTime;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Event;
use kube::api::{DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::settings::{output, under_test};
use crate::{PodExt, Test, eventually, image};

pub trait Namespaced:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}
impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned> Namespaced
    for K
{
}

impl Test {
    pub fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    #[track_caller]
    pub fn get<K: Namespaced>(&self, name: &str) -> Option<K> {
        self.block_on(self.api().get_opt(name)).unwrap()
    }

    /// By label selector; an empty one lists all.
    #[track_caller]
    pub fn list<K: Namespaced>(&self, selector: &str) -> Vec<K> {
        self.block_on(self.api().list(&ListParams::default().labels(selector))).unwrap().items
    }

    /// A merge patch: null removes a key.
    #[track_caller]
    pub fn patch<K: Namespaced>(&self, name: &str, patch: Value) {
        self.patch_in(&self.api::<K>(), name, &patch);
    }

    #[track_caller]
    pub(crate) fn patch_in<K: Clone + Debug + DeserializeOwned>(&self, api: &Api<K>, name: &str, patch: &Value) {
        self.block_on(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).unwrap();
    }

    /// Applies each document of some YAML or JSON as it stands.
    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        let documents: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
        for document in documents.into_iter().filter(|document| !document.is_null()) {
            self.apply_object(document);
        }
    }

    /// Applies the manifests as `kubectl idlefirst inject` prints them.
    #[track_caller]
    pub fn apply_injected(&self, manifests: &str) {
        let injected = self.plugin(&["inject", "-f", "-", "--image", &image()], manifests);
        assert!(injected.status.success(), "inject failed: {}", String::from_utf8_lossy(&injected.stderr));
        self.apply(&String::from_utf8_lossy(&injected.stdout));
    }

    #[track_caller]
    pub fn apply_object(&self, object: Value) -> Value {
        self.try_apply(object).unwrap()
    }

    /// The object as the API server stored it, or its refusal.
    pub fn try_apply(&self, object: Value) -> anyhow::Result<Value> {
        let parsed: DynamicObject = serde_json::from_value(object.clone())?;
        let kind = GroupVersionKind::try_from(parsed.types.clone().unwrap_or_default())?;
        let (resource, capabilities) = self.block_on(pinned_kind(&self.client, &kind))?;
        let namespace = parsed.namespace().unwrap_or_else(|| self.namespace.clone());
        let api: Api<DynamicObject> = match capabilities.scope {
            Scope::Cluster => Api::all_with(self.client.clone(), &resource),
            Scope::Namespaced => Api::namespaced_with(self.client.clone(), &namespace, &resource),
        };
        let parameters = PatchParams::apply("test").force();
        Ok(serde_json::to_value(self.block_on(api.patch(&parsed.name_any(), &parameters, &Patch::Apply(object)))?)?)
    }

    /// Runs the real `kubectl-idlefirst` with this on its standard input.
    pub fn plugin(&self, arguments: &[&str], input: &str) -> Output {
        self.plugin_at(&under_test("target/debug/kubectl-idlefirst"), arguments, input)
    }

    pub fn plugin_at(&self, program: &Path, arguments: &[&str], input: &str) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
        let mut plugin = Command::new(program);
        output(plugin.args(arguments).env("KUBECONFIG", &self.cluster.kubeconfig).env("NO_PROXY", "*").stdin(file))
    }

    /// Sets the replicas and waits for `settled`.
    #[track_caller]
    pub fn scale(&self, deployment: &str, replicas: usize) -> Vec<String> {
        self.patch::<Deployment>(deployment, json!({"spec": {"replicas": replicas}}));
        self.settled(deployment)
    }

    /// Scales up in steps, so that each stays within the harness's patience.
    #[track_caller]
    pub fn grow(&self, deployment: &str, replicas: usize) -> Vec<String> {
        let mut pods = self.settled(deployment);
        while pods.len() < replicas {
            pods = self.scale(deployment, replicas.min(pods.len() + 25));
        }
        pods
    }

    /// Replaces every pod and waits for `settled`.
    #[track_caller]
    pub fn rollout_restart(&self, deployment: &str) -> Vec<String> {
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": format!("{:?}", SystemTime::now())});
        self.patch::<Deployment>(deployment, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
        self.settled(deployment)
    }

    /// Waits until a Deployment has just the pods it wants, up to date and ready, and names them. Others may be draining.
    #[track_caller]
    pub fn settled(&self, name: &str) -> Vec<String> {
        eventually(&format!("deployment {name} has settled"), || {
            let Deployment { metadata, spec, status } = self.get(name).expect("the deployment exists");
            let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
            let wanted = spec.replicas.unwrap_or(1);
            let counts = [status.replicas, status.updated_replicas, status.ready_replicas];
            if status.observed_generation < metadata.generation || counts.iter().any(|n| n.unwrap_or(0) != wanted) {
                return Err(format!("{status:?}"));
            }
            let labels = spec.selector.match_labels.unwrap_or_default();
            let selector: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let pods = self.pods(&selector.join(","));
            let staying: Vec<_> = pods.iter().filter(|pod| !pod.is_terminating()).map(|pod| pod.name_any()).collect();
            if staying.len() == wanted as usize { Ok(staying) } else { Err(format!("{staying:?}")) }
        })
    }

    /// The Events about an object, each as `Reason: message`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
        let events = self.block_on(self.api::<Event>().list(&about)).unwrap();
        let text =
            |event: Event| format!("{}: {}", event.reason.unwrap_or_default(), event.message.unwrap_or_default());
        events.into_iter().map(text).collect()
    }

    /// Waits for an Event whose `Reason: message` contains the text.
    #[track_caller]
    pub fn wait_event(&self, name: &str, text: &str) -> String {
        eventually(&format!("{name} has an Event with {text:?}"), || {
            let events = self.events(name);
            events.iter().find(|event| event.contains(text)).cloned().ok_or(events)
        })
    }
}
