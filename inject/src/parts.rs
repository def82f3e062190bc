//! The volumes, containers and variables that injection adds.

use idlefirst_core::objects::injection::{
    HOST_IP_ENV, IMAGE_HOOK_PATH, INSTALL_CONTAINER, POD_INFO_DIR, POD_INFO_FILES, POD_INFO_VOLUME, POD_IP_ENV,
    SHARED_DIR, SHARED_VOLUME, SIDECAR_CONTAINER,
};
use serde_json::{Value, json};

use crate::json::items;
use crate::resources::{self, Role};
use crate::{Error, Options};

/// The user that idlefirst's image runs as.
const USER: u32 = 65532;

fn field(path: &str) -> Value {
    json!({"apiVersion": "v1", "fieldPath": path})
}

/// The shared volume is in memory, because an emptyDir on disk would keep Cluster Autoscaler from removing the node.
pub fn volumes() -> [Value; 2] {
    let files = POD_INFO_FILES.map(|file| json!({"path": file, "fieldRef": field(&format!("metadata.{file}"))}));
    [
        json!({"name": SHARED_VOLUME, "emptyDir": {"medium": "Memory"}}),
        json!({"name": POD_INFO_VOLUME, "downwardAPI": {"items": files}}),
    ]
}

pub fn mounts() -> [Value; 2] {
    [
        json!({"name": SHARED_VOLUME, "mountPath": SHARED_DIR}),
        json!({"name": POD_INFO_VOLUME, "mountPath": POD_INFO_DIR, "readOnly": true}),
    ]
}

pub fn env() -> [Value; 2] {
    [(HOST_IP_ENV, "status.hostIP"), (POD_IP_ENV, "status.podIP")]
        .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": field(path)}}))
}

pub fn installer(spec: &Value, options: &Options) -> Result<Value, Error> {
    let mut installer = container(INSTALL_CONTAINER, Role::Installer, spec, options)?;
    installer["command"] = json!([IMAGE_HOOK_PATH, "install"]);
    let [shared, _] = mounts();
    installer["volumeMounts"] = json!([shared]);
    Ok(installer)
}

pub fn sidecar(spec: &Value, options: &Options) -> Result<Value, Error> {
    let mut sidecar = container(SIDECAR_CONTAINER, Role::Sidecar, spec, options)?;
    sidecar["command"] = json!([IMAGE_HOOK_PATH, "sidecar"]);
    sidecar["restartPolicy"] = "Always".into();
    sidecar["lifecycle"] = json!({"postStart": {"exec": {"command": [IMAGE_HOOK_PATH, "install"]}}});
    sidecar["env"] = json!(env());
    sidecar["volumeMounts"] = json!(mounts());
    Ok(sidecar)
}

fn container(name: &str, role: Role, spec: &Value, options: &Options) -> Result<Value, Error> {
    let mut container = json!({
        "name": name,
        "image": options.image,
        // The node has already pulled this image for the agent, so the pod starts even while the registry is down.
        "imagePullPolicy": "IfNotPresent",
        "resources": resources::for_container(role, spec, options.limit_ranges)?,
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });
    // Restricted Pod Security requires a seccomp profile, and OpenShift's `anyuid` refuses one. So ours has a profile
    // only if the app has one.
    let has_profile = |part: &Value| !part["securityContext"]["seccompProfile"].is_null();
    if has_profile(spec) || items(&spec["containers"]).iter().any(has_profile) {
        container["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    // In a pod that runs as root, our container needs a user of its own to satisfy `runAsNonRoot`. In any other pod it
    // names none, because OpenShift gives each namespace its own range of users.
    if spec["securityContext"]["runAsUser"] == 0 {
        container["securityContext"]["runAsUser"] = USER.into();
    }
    Ok(container)
}
