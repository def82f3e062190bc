//! Why a pod does not start, from its status.

use serde_json::Value;

/// The kubelet would try again, but someone has to mend these first.
const LASTING: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn reason_of(state: &Value) -> Option<String> {
    let reason = state["reason"].as_str()?;
    Some(state["message"].as_str().map_or_else(|| reason.into(), |message| format!("{reason}: {message}")))
}

fn waiting(pod: &Value) -> impl Iterator<Item = &Value> {
    let statuses = items(&pod["status"]["initContainerStatuses"]).chain(items(&pod["status"]["containerStatuses"]));
    statuses.map(|status| &status["state"]["waiting"]).filter(|state| state["reason"] != "PodInitializing")
}

pub fn why_image_is_missing(pod: &Value) -> Option<String> {
    waiting(pod).filter(|state| LASTING.iter().any(|reason| state["reason"] == *reason)).find_map(reason_of)
}

pub fn why_not_ready(pod: &Value) -> Option<String> {
    let failing = |name: &'static str| {
        items(&pod["status"]["conditions"]).filter(move |one| one["type"] == name && one["status"] == "False")
    };
    failing("PodScheduled").chain(waiting(pod)).chain(failing("Ready")).find_map(reason_of)
}
