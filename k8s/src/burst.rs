//! The writes that begin and end a burst.

use crate::client::timed;
use crate::slim::Slim;
use idlefirst_core::burst::Change;
use idlefirst_core::objects::pod::{Metadata, Pod};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};

/// Sends one change, and gives the pod as the API server stored it. Fails with a conflict if the pod has changed since
/// it was read.
pub async fn write(client: &Client, manager: &str, pod: &Metadata, change: &Change) -> kube::Result<Pod> {
    let pods = Api::<Slim<Pod>>::namespaced(client.clone(), &pod.namespace);
    let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
    let patch = Patch::Strategic(change.patch(&pod.resource_version));
    let written = match change.is_resize() {
        true => timed(pods.patch_subresource("resize", &pod.name, &params, &patch)).await,
        false => timed(pods.patch(&pod.name, &params, &patch)).await,
    };
    Ok(written?.object)
}
