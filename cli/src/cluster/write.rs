//! Changes to the cluster, with the user's own rights.

use idlefirst_core::text::plain;
use idlefirst_k8s::events::{Event, ObjectReference};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Cluster, Failure, Kind, now};
use crate::terminal;

const MANAGER: &str = "kubectl-idlefirst";

pub struct Writer<'a> {
    pub cluster: &'a Cluster,
    /// The API server checks each change, and stores none.
    pub dry_run: bool,
}

impl Writer<'_> {
    /// A merge patch.
    pub async fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: &Value) -> Result<(), Failure> {
        self.patch_in(kind, Some(namespace), name, patch).await
    }

    pub async fn patch_in(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        name: &str,
        patch: &Value,
    ) -> Result<(), Failure> {
        let parameters =
            PatchParams { dry_run: self.dry_run, field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let request = Request::new(kind.path(namespace)).patch(name, &parameters, &Patch::Merge(patch));
        self.cluster.call::<IgnoredAny>(request, &kind.action("patch", namespace)).await.map(drop)
    }

    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), Failure> {
        self.admit(kind, namespace, object).await.map(drop)
    }

    /// The same, and gives the object as webhooks have left it.
    pub async fn admit(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value, Failure> {
        let parameters = PostParams { dry_run: self.dry_run, field_manager: Some(MANAGER.into()) };
        let request = Request::new(kind.path(Some(namespace))).create(&parameters, object.to_string().into());
        self.cluster.call(request, &kind.action("create", Some(namespace))).await
    }

    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str, how: DeleteParams) -> Result<(), Failure> {
        let request =
            Request::new(kind.path(Some(namespace))).delete(name, &DeleteParams { dry_run: self.dry_run, ..how });
        self.cluster.call::<IgnoredAny>(request, &kind.action("delete", Some(namespace))).await.map(drop)
    }

    /// The change has been made by now, so a failure here is only a warning.
    pub async fn record(&self, about: ObjectReference, Event { warning, reason, note }: Event) {
        let namespace = about.namespace.clone().unwrap_or_default();
        let event = json!({
            "metadata": {"generateName": "idlefirst-"}, "involvedObject": about, "source": {"component": MANAGER},
            "type": if warning { "Warning" } else { "Normal" }, "reason": reason, "message": plain(&note, 1024),
            "count": 1, "firstTimestamp": now(), "lastTimestamp": now(),
        });
        if let Err(failure) = self.create(Kind("/api/v1", "events"), &namespace, &event).await {
            terminal::say("warning", &format!("no Event was left: {failure}"));
        }
    }
}

/// An item of a list names no API version, and is taken to be from the group `apps`.
pub fn reference_to(kind: &str, object: &Value) -> ObjectReference {
    let field = |name: &str| object["metadata"][name].as_str().map(String::from);
    ObjectReference {
        api_version: Some(object["apiVersion"].as_str().unwrap_or("apps/v1").into()),
        kind: Some(kind.into()),
        namespace: field("namespace"),
        name: field("name"),
        uid: field("uid"),
        ..ObjectReference::default()
    }
}
