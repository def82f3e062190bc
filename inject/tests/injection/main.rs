//! Injection, through its public interface.

mod again;
mod memory;
mod properties;
mod refusals;
mod resources;
mod result;

use idlefirst_core::objects::injection::HookSpec;
use idlefirst_core::objects::keys;
use idlefirst_inject::{Options, inject};
use serde_json::{Value, json};

const IMAGE: &str = "idlefirst:dev";
const GRACE: &str = "terminationGracePeriodSeconds";

/// A `job` pod with one container, `app`. Settings go without their prefix.
fn pod(settings: &[(&str, &str)]) -> Value {
    let mut pod = json!({
        "metadata": {"labels": {keys::MODE: "job"}},
        "spec": {"containers": [{"name": "app", "image": "worker:1"}]},
    });
    for (name, value) in settings {
        set(&mut pod, name, value);
    }
    pod
}

fn set(pod: &mut Value, name: &str, value: &str) {
    pod["metadata"]["annotations"][format!("{}{name}", keys::SETTING_PREFIX)] = value.into();
}

fn setting<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("{}{name}", keys::SETTING_PREFIX)].as_str()
}

fn app(pod: &mut Value) -> &mut Value {
    &mut pod["spec"]["containers"][0]
}

fn injected(pod: &Value) -> Value {
    inject(pod, &Options::new(IMAGE)).unwrap().pod
}

fn hook(pod: &Value, container: usize) -> HookSpec {
    let command = pod["spec"]["containers"][container]["lifecycle"]["preStop"]["exec"]["command"].clone();
    HookSpec::from_command(&serde_json::from_value::<Vec<String>>(command).unwrap()).unwrap()
}
