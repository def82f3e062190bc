//! Refuses a pod that cannot be injected, and names the field at fault. The other modules rely on these checks, and
//! edit the pod's JSON with no checks of their own.

use idlefirst_core::objects::injection::{
    HOST_IP_ENV, INSTALL_CONTAINER, POD_INFO_DIR, POD_INFO_VOLUME, POD_IP_ENV, SHARED_DIR, SHARED_VOLUME,
    SIDECAR_CONTAINER,
};
use idlefirst_core::objects::pod::Pod;
use idlefirst_core::text::quoted;
use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use crate::grace::{GRACE, PROBES};
use crate::json::{items, long_lived, name, without_nulls};

fn map(value: &Value, field: impl FnOnce() -> String) -> Result<(), Error> {
    if value.is_object() || value.is_null() { Ok(()) } else { Err(Error::new(field(), "must be a map")) }
}

fn list_of_maps(value: &Value, field: impl FnOnce() -> String) -> Result<(), Error> {
    if !value.is_array() && !value.is_null() {
        return Err(Error::new(field(), "must be a list"));
    }
    match items(value).iter().position(|item| !item.is_object()) {
        Some(index) => Err(Error::new(format!("{}[{index}]", field()), "must be a map")),
        None => Ok(()),
    }
}

/// Checks that each field which injection edits has the right type. serde_json panics on a write into a value that is
/// not a map.
pub fn structure(pod: &Value) -> Result<(), Error> {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    map(metadata, || "metadata".into())?;
    for key in ["labels", "annotations"] {
        map(&metadata[key], || format!("metadata.{key}"))?;
    }
    map(spec, || "spec".into())?;
    for key in ["containers", "initContainers", "volumes", "imagePullSecrets"] {
        list_of_maps(&spec[key], || format!("spec.{key}"))?;
    }
    if items(&spec["containers"]).is_empty() {
        return Err(Error::new("spec.containers", "is missing: a pod needs a container"));
    }
    for (list, index, container) in long_lived(spec) {
        let field = |key: &str| format!("spec.{list}[{index}].{key}");
        if name(container).is_empty() {
            return Err(Error::new(field("name"), "is missing, or is not text"));
        }
        for key in ["env", "volumeMounts"] {
            list_of_maps(&container[key], || field(key))?;
        }
        map(&container["lifecycle"], || field("lifecycle"))?;
        map(&container["lifecycle"]["preStop"], || field("lifecycle.preStop"))?;
        for probe in PROBES {
            map(&container[probe], || field(probe))?;
            let grace = &container[probe][GRACE];
            if !grace.is_null() && !grace.is_u64() {
                return Err(Error::new(field(&format!("{probe}.{GRACE}")), "must be a number of seconds"));
            }
        }
    }
    Ok(())
}

/// Reads a pod or template as people write it, where a null stands for an absent field.
pub fn parse(pod: &Value) -> Result<Pod, Error> {
    Pod::deserialize(pod).or_else(|_| {
        serde_path_to_error::deserialize(without_nulls(pod))
            .map_err(|error| Error::new(error.path().to_string(), error.inner().to_string()))
    })
}

/// Checks that the pod does not already use one of our names or paths for something of its own.
pub fn names_are_free(spec: &Value) -> Result<(), Error> {
    let free = |list: &Value, field: &dyn Fn() -> String, key: &str, ours: [&str; 2]| {
        let value = |item: &Value| item[key].as_str().unwrap_or_default().trim_end_matches('/').to_owned();
        match items(list).iter().map(value).enumerate().find(|(_, value)| ours.contains(&value.as_str())) {
            Some((index, taken)) => {
                let message = format!("the hook needs {}: choose another", quoted(&taken));
                Err(Error::new(format!("{}[{index}].{key}", field()), message))
            }
            None => Ok(()),
        }
    };
    free(&spec["volumes"], &|| "spec.volumes".into(), "name", [SHARED_VOLUME, POD_INFO_VOLUME])?;
    for key in ["containers", "initContainers"] {
        free(&spec[key], &|| format!("spec.{key}"), "name", [INSTALL_CONTAINER, SIDECAR_CONTAINER])?;
    }
    for (list, index, container) in long_lived(spec) {
        let (mounts, env) = (&container["volumeMounts"], &container["env"]);
        free(mounts, &|| format!("spec.{list}[{index}].volumeMounts"), "mountPath", [SHARED_DIR, POD_INFO_DIR])?;
        free(env, &|| format!("spec.{list}[{index}].env"), "name", [HOST_IP_ENV, POD_IP_ENV])?;
    }
    Ok(())
}

pub fn runs_on_windows(spec: &Value) -> bool {
    const OS_LABELS: [&str; 2] = ["kubernetes.io/os", "beta.kubernetes.io/os"];
    let demands_windows = |rule: &Value| {
        let only = |os: &str| items(&rule["values"]) == [os];
        OS_LABELS.iter().any(|label| rule["key"] == *label)
            && ((rule["operator"] == "In" && only("windows")) || (rule["operator"] == "NotIn" && only("linux")))
    };
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = items(&required["nodeSelectorTerms"]);
    spec["os"]["name"] == "windows"
        || OS_LABELS.iter().any(|label| spec["nodeSelector"][label] == "windows")
        || terms.iter().any(|term| items(&term["matchExpressions"]).iter().any(demands_windows))
}
