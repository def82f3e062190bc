//! Calling the API server as one of idlefirst's own service accounts.

use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::{Pod, SYSTEM_NAMESPACE, Test};

impl Test {
    /// `bound_to` is the pod or node that the token speaks for.
    pub(crate) fn token_of(&self, account: &str, bound_to: Value) -> String {
        let spec = json!({"boundObjectRef": bound_to, "expirationSeconds": 86_400});
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let path = format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/serviceaccounts/{account}/token");
        let issued = self.call_api("POST", &path, &request.to_string()).unwrap().json();
        issued["status"]["token"].as_str().expect("a token is issued").into()
    }

    pub(crate) fn client_as(&self, account: &str, bound_to: Value) -> impl FnOnce() -> Client + use<> {
        let mut config = self.config.clone();
        config.auth_info = serde_json::from_value(json!({"token": self.token_of(account, bound_to)})).unwrap();
        // A client belongs to the runtime that makes it.
        || Client::try_from(config).expect("the token is usable")
    }

    /// The test's pods, as seen with a token of this service account. The kubelet binds a pod's token to that pod.
    pub fn pods_as(&self, account: &str, bound_to: Option<&Pod>) -> Api<Pod> {
        let bound_to = bound_to.map(|pod| json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name_any()}));
        let connect = self.client_as(account, json!(bound_to));
        Api::namespaced(self.block_on(async { connect() }), &self.namespace)
    }
}
