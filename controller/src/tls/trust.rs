//! The CA bundles in the webhook configurations, which tell the API server whom to trust.

use anyhow::Context;
use k8s_openapi::ByteString;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

/// The APIs of the two kinds of webhook configuration. The chart installs one of each, under one name.
pub fn apis(client: &Client) -> [Api<DynamicObject>; 2] {
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(|kind| {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
        Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
    })
}

pub fn api_services(client: &Client) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("apiregistration.k8s.io", "v1", "APIService");
    Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
}

type Read = (Api<DynamicObject>, DynamicObject);

/// The configurations as they were when read.
pub struct Configurations {
    webhooks: Vec<Read>,
    api_service: Option<Read>,
}

impl Configurations {
    pub async fn read(client: &Client, name: &str, api_service: Option<&str>) -> anyhow::Result<Self> {
        let mut found = Vec::new();
        for api in apis(client) {
            let object = api.get_opt(name).await.context("reading the webhook configuration")?;
            found.extend(object.map(|object| (api, object)));
        }
        let api = api_services(client);
        let api_service = match api_service {
            Some(name) => api.get_opt(name).await.inspect_err(warn_of_api_service).ok().flatten(),
            None => None,
        };
        let is_ours = |object: &DynamicObject| object.data["spec"]["service"]["name"] == crate::names::NAME;
        let api_service = api_service.filter(is_ours).map(|object| (api, object));
        Ok(Self { webhooks: found, api_service })
    }

    /// Puts `bundle` in every webhook, and fails if a configuration has changed since it was read.
    pub async fn trust(&self, name: &str, bundle: &[u8]) -> anyhow::Result<()> {
        let bundle = serde_json::to_value(ByteString(bundle.to_vec()))?;
        let params = PatchParams { field_manager: Some(crate::names::NAME.into()), ..PatchParams::default() };
        for (api, object) in &self.webhooks {
            let webhooks = object.data["webhooks"].as_array().into_iter().flatten();
            let stale: Vec<Value> = webhooks
                .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle)
                .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
                .collect();
            if stale.is_empty() {
                continue;
            }
            let patch = json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "webhooks": stale});
            api.patch(name, &params, &Patch::Strategic(patch)).await.context("writing the CA bundle")?;
            tracing::info!(webhooks = stale.len(), "published the CA bundle");
        }
        if let Some((api, object)) =
            self.api_service.as_ref().filter(|(_, read)| read.data["spec"]["caBundle"] != bundle)
        {
            let patch =
                json!({"metadata": {"resourceVersion": object.resource_version()}, "spec": {"caBundle": bundle}});
            let _ = api.patch(&object.name_any(), &params, &Patch::Merge(patch)).await.inspect_err(warn_of_api_service);
        }
        Ok(())
    }
}

/// The next round tries again. The webhooks do not wait for it.
fn warn_of_api_service(error: &kube::Error) {
    tracing::warn!(%error, "cannot give the APIService its CA bundle");
}
