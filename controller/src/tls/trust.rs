//! The CA bundles in the webhook configurations, which tell the API server whom to trust.

use anyhow::Context;
use k8s_openapi::ByteString;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

/// The APIs of the two kinds of webhook configuration. The chart installs one of each, under one name.
pub fn apis(client: &Client) -> [Api<DynamicObject>; 2] {
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(|kind| {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
        Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
    })
}

/// The configurations as they were when read.
pub struct Configurations(Vec<(Api<DynamicObject>, DynamicObject)>);

impl Configurations {
    pub async fn read(client: &Client, name: &str) -> anyhow::Result<Self> {
        let mut found = Vec::new();
        for api in apis(client) {
            let object = api.get_opt(name).await.context("reading the webhook configuration")?;
            found.extend(object.map(|object| (api, object)));
        }
        Ok(Self(found))
    }

    /// Puts `bundle` in every webhook, and fails if a configuration has changed since it was read.
    pub async fn trust(&self, name: &str, bundle: &[u8]) -> anyhow::Result<()> {
        let bundle = serde_json::to_value(ByteString(bundle.to_vec()))?;
        for (api, object) in &self.0 {
            let webhooks = object.data["webhooks"].as_array().into_iter().flatten();
            let stale: Vec<Value> = webhooks
                .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle)
                .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
                .collect();
            if stale.is_empty() {
                continue;
            }
            let patch = json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "webhooks": stale});
            let params = PatchParams { field_manager: Some(crate::NAME.into()), ..PatchParams::default() };
            api.patch(name, &params, &Patch::Strategic(patch)).await.context("writing the CA bundle")?;
            tracing::info!(webhooks = stale.len(), "published the CA bundle");
        }
        Ok(())
    }
}
