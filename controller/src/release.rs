//! Takes published keys off one pod.

use idlefirst_core::objects::pod::Pod;
use idlefirst_k8s::client::timed;
use idlefirst_k8s::slim::Slim;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Map, Value, json};

/// A pod changes a few times in a row as it starts or ends.
const TRIES: usize = 5;

/// Removes the keys that `choose` names, provided that the pod is still as `choose` saw it: nobody can have made a key
/// their own in between. Returns that pod, or None if it is gone or had nothing to remove.
pub async fn release(
    client: &Client,
    namespace: &str,
    name: &str,
    choose: impl Fn(&Pod) -> Vec<&'static str>,
) -> kube::Result<Option<Pod>> {
    let api = Api::<Slim<Pod>>::namespaced(client.clone(), namespace);
    let params = PatchParams { field_manager: Some(crate::names::NAME.into()), ..PatchParams::default() };
    let mut tries = 0;
    loop {
        tries += 1;
        let Some(Slim { object: pod, .. }) = timed(api.get_opt(name)).await? else { return Ok(None) };
        let removals: Map<_, _> = choose(&pod).into_iter().map(|key| (key.into(), Value::Null)).collect();
        if removals.is_empty() {
            return Ok(None);
        }
        let patch = json!({"metadata": {"resourceVersion": pod.metadata.resource_version, "annotations": removals}});
        match timed(api.patch(name, &params, &Patch::Merge(patch))).await {
            Ok(_) => return Ok(Some(pod)),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && tries < TRIES => {}
            Err(error) => return Err(error),
        }
    }
}
