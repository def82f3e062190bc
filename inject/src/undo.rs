//! Takes injection out of a pod. A value that someone has changed since the injection is left as it is.

use idlefirst_core::objects::injection::{
    HOST_IP_ENV, HookSpec, INSTALL_CONTAINER, POD_INFO_VOLUME, POD_IP_ENV, SHARED_VOLUME, SIDECAR_CONTAINER,
    UNDELETED_DRAIN,
};
use idlefirst_core::objects::keys;
use serde_json::Value;

use crate::grace::{GRACE, PROBES, whole_seconds};
use crate::json::{items, long_lived, long_lived_mut, name, restore, take_named};
use crate::record::{Record, place};
use crate::{Error, memory, pre_stop};

/// Undoes the injection, and returns our init containers and volumes as they were in the pod. Returns None if the pod
/// was not injected.
pub fn undo(pod: &mut Value) -> Result<Option<Vec<Value>>, Error> {
    let hook = items(&pod["spec"]["containers"]).iter().find_map(pre_stop::hook_of);
    let record = match (Record::of(pod)?, hook) {
        (Some(record), _) => record,
        (None, Some(hook)) => reconstruct(&hook, &pod["spec"]),
        (None, None) => return Ok(None),
    };
    if let Some(annotations) = pod.pointer_mut("/metadata/annotations") {
        restore(annotations, keys::INJECTION, None);
        for (setting, wrote) in &record.wrote {
            let key = format!("{}{setting}", keys::SETTING_PREFIX);
            if annotations[&key] == *wrote {
                restore(
                    annotations,
                    &key,
                    record.was.get(&key).filter(|was| was.is_string() || was.is_null()).cloned(),
                );
            }
        }
    }
    let spec = &mut pod["spec"];
    undo_grace(spec, "", &record);
    let mut ours = take_named(spec, "initContainers", &[INSTALL_CONTAINER, SIDECAR_CONTAINER]);
    for (.., container) in long_lived_mut(spec) {
        undo_container(container, &record);
    }
    memory::undo(spec, &record);
    take_named(spec, "imagePullSecrets", &record.pull_secrets);
    ours.extend(take_named(spec, "volumes", &[SHARED_VOLUME, POD_INFO_VOLUME]));
    record.prune(pod);
    Ok(Some(ours))
}

fn undo_container(container: &mut Value, record: &Record) {
    let owner = name(container).to_owned();
    for (when, ours) in [("preStop", pre_stop::hook_of(container)), ("postStart", pre_stop::observer_of(container))] {
        if let Some(ours) = ours {
            let own = record.was.get(&place(&owner, when)).cloned().or_else(|| ours.pre_stop.map(pre_stop::handler));
            restore(&mut container["lifecycle"], when, own);
        }
    }
    for probe in PROBES {
        if let Some(settings) = container.get_mut(probe) {
            undo_grace(settings, &place(&owner, probe), record);
        }
    }
    take_named(container, "env", &[HOST_IP_ENV, POD_IP_ENV]);
    take_named(container, "volumeMounts", &[SHARED_VOLUME, POD_INFO_VOLUME]);
}

fn undo_grace(parent: &mut Value, owner: &str, record: &Record) {
    let place = place(owner, GRACE);
    if record.grace.get(&place).is_some_and(|wrote| parent[GRACE] == *wrote) {
        restore(parent, GRACE, record.was.get(&place).cloned());
    }
}

/// Rebuilds a lost record from the hook's command line, which says how much grace was added. Some tools copy a pod's
/// spec without its annotations, and such a pod would otherwise get the drain timeout added twice.
fn reconstruct(hook: &HookSpec, spec: &Value) -> Record {
    let own = hook.own_grace.as_secs();
    let mut record = Record::default();
    record.grace.insert(GRACE.into(), own + whole_seconds(hook.drain_timeout));
    record.was.insert(GRACE.into(), own.into());
    for (.., container) in long_lived(spec).filter(|(.., container)| pre_stop::hook_of(container).is_some()) {
        for probe in PROBES {
            let Some(wrote) = container[probe][GRACE].as_u64() else { continue };
            let Some(was) = wrote.checked_sub(UNDELETED_DRAIN.as_secs()) else { continue };
            let place = place(&place(name(container), probe), GRACE);
            record.was.extend((was != own).then(|| (place.clone(), was.into())));
            record.grace.insert(place, wrote);
        }
    }
    record
}
