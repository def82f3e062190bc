//! Puts the hook into a pod that has none.

use std::time::Duration;

use idlefirst_core::objects::injection::{DEFAULT_GRACE, HookSpec, INSTALL_CONTAINER, OBSERVE, UNDELETED_DRAIN};
use idlefirst_core::objects::keys;
use idlefirst_core::objects::time::format_duration;
use idlefirst_core::policy::{Policy, Preset, Setting};
use serde_json::{Value, json};

use crate::grace::{GRACE, PROBES, whole_seconds};
use crate::json::{edit_list, items, long_lived_mut, name};
use crate::record::{Record, place};
use crate::{Error, Options, check, parts, pre_stop, resources};

/// The longest grace period that a pod may have is a year, because the hook cannot read a longer duration.
const LONGEST_GRACE_SECONDS: u64 = 365 * 24 * 3600;

/// Writes a setting into the pod's annotations, and records that injection wrote it.
pub fn setting(pod: &mut Value, record: &mut Record, name: &str, text: &str) {
    record.replace(&mut pod["metadata"]["annotations"], "", &format!("{}{name}", keys::SETTING_PREFIX), text.into());
    record.wrote.insert(name.into(), text.into());
}

/// Adds the hook and all that it needs. `kept` holds the containers and volumes of an earlier injection. One of those
/// is used again in place of a new one with the same name.
pub fn hook(
    pod: &mut Value,
    record: &mut Record,
    policy: &Policy,
    options: &Options,
    kept: &[Value],
) -> Result<(), Error> {
    check::names_are_free(&pod["spec"])?;
    let drain_timeout = options.drain_timeout(policy);
    for value in policy.written_out() {
        let capped = (value.setting == Setting::DrainTimeout).then(|| format_duration(drain_timeout));
        setting(pod, record, value.setting.name(), capped.as_deref().unwrap_or(&value.text));
    }

    let spec = &mut pod["spec"];
    let own_grace = spec[GRACE].as_u64().unwrap_or(DEFAULT_GRACE.as_secs());
    if own_grace > LONGEST_GRACE_SECONDS {
        return Err(Error::new(format!("spec.{GRACE}"), "is longer than the limit of a year"));
    }
    let hook = HookSpec {
        container: policy.containers.first().cloned().unwrap_or_default(),
        measured: policy.containers.clone(),
        own_grace: Duration::from_secs(own_grace),
        drain_timeout,
        cpu_basis: policy.cpu_basis,
        batch: policy.batch,
        host_network: spec["hostNetwork"] == true,
        has_sidecar: policy.holds
            || items(&spec["initContainers"]).iter().any(|init| init["restartPolicy"] == "Always"),
        observed: policy.needs_observer() && pre_stop::can_run_post_starts(spec),
        recognises: policy.recognises,
        presets: if policy.finds_worker || policy.preset.is_some() { Preset::added() } else { None },
        pre_stop: None,
        stop_signal: None,
        startup_probe: None,
    };
    let reuse = |new: Value| match kept.iter().find(|old| name(old) == name(&new)) {
        Some(old) => resources::refreshed(old, &new, options.limit_ranges),
        None => new,
    };
    // The kubelet takes a second or more over each init container. So a pod that gets the sidecar gets no installer,
    // and the sidecar copies the hook instead.
    let mut ours = Vec::new();
    if !policy.holds || kept.iter().any(|old| name(old) == INSTALL_CONTAINER) {
        ours.push(reuse(parts::installer(spec, options)?));
    }
    if policy.holds {
        ours.push(reuse(parts::sidecar(spec, options)?));
    }

    for (list, index, container) in long_lived_mut(spec) {
        if hook.observed && name(container) == hook.container {
            let own = HookSpec { pre_stop: pre_stop::own(container, "postStart", list, index)?, ..hook.clone() };
            record.replace(
                &mut container["lifecycle"],
                &hook.container,
                "postStart",
                json!({"exec": {"command": own.command_for(OBSERVE)}}),
            );
        }
        let pre_stop = pre_stop::own(container, "preStop", list, index)?;
        let stop_signal = container["lifecycle"]["stopSignal"].as_str().map(String::from);
        let startup_probe = if name(container) == hook.container { pre_stop::startup_probe(container) } else { None };
        let own = HookSpec { container: name(container).into(), pre_stop, stop_signal, startup_probe, ..hook.clone() };
        hook_container(container, record, &own);
    }
    // Our containers go first, so that the app's own init containers can take holds, and so that the kubelet stops the
    // sidecar last.
    edit_list(spec, "initContainers", |list| drop(list.splice(..0, ours)));
    resources::cover_containers(spec);
    edit_list(spec, "volumes", |list| list.extend(parts::volumes().map(reuse)));
    grace(spec, "", record, own_grace + whole_seconds(drain_timeout));
    for secret in options.pull_secrets {
        if !items(&spec["imagePullSecrets"]).iter().any(|own| name(own) == secret) {
            edit_list(spec, "imagePullSecrets", |list| list.push(json!({"name": secret})));
            record.pull_secrets.push(secret.clone());
        }
    }
    Ok(())
}

fn hook_container(container: &mut Value, record: &mut Record, hook: &HookSpec) {
    edit_list(container, "env", |list| list.extend(parts::env()));
    edit_list(container, "volumeMounts", |list| list.extend(parts::mounts()));
    let handler = json!({"exec": {"command": hook.to_command()}});
    record.replace(&mut container["lifecycle"], &hook.container, "preStop", handler);
    // A probe that has no grace period of its own takes the pod's, which is now hours long. A hung app would then get
    // those hours after a failed probe.
    for probe in PROBES {
        if let Some(settings) = container.get_mut(probe).filter(|settings| settings.is_object()) {
            let own = settings[GRACE].as_u64().unwrap_or(hook.own_grace.as_secs());
            grace(settings, &place(&hook.container, probe), record, own.saturating_add(UNDELETED_DRAIN.as_secs()));
        }
    }
}

fn grace(parent: &mut Value, owner: &str, record: &mut Record, seconds: u64) {
    record.replace(parent, owner, GRACE, seconds.into());
    record.grace.insert(place(owner, GRACE), seconds);
}
