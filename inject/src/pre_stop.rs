//! Converts the app's own preStop and postStart handlers to the form in which the hook runs them, and back.

use std::net::IpAddr;

use idlefirst_core::objects::injection::{HOOK_PATH, HookSpec, OBSERVE, PreStop, StartupProbe};
use idlefirst_core::text::quoted;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;
use crate::json::{items, name};

/// Gives our hook's flags, if this container's preStop is our hook.
pub fn hook_of(container: &Value) -> Option<HookSpec> {
    HookSpec::from_command(&Vec::<String>::deserialize(&container["lifecycle"]["preStop"]["exec"]["command"]).ok()?)
}

/// Gives the observer's flags, if this container's postStart starts our observer.
pub fn observer_of(container: &Value) -> Option<HookSpec> {
    match &Vec::<String>::deserialize(&container["lifecycle"]["postStart"]["exec"]["command"]).ok()?[..] {
        [program, verb, flags @ ..] if program == HOOK_PATH && verb == OBSERVE => Some(HookSpec::from_flags(flags)),
        _ => None,
    }
}

/// Whether the hook can run every container's own postStart, which it must if the observer is to take that one's place.
/// A `tcpSocket` handler rules this out: the kubelet fails it, and the hook would hide that failure.
pub fn can_run_post_starts(spec: &Value) -> bool {
    items(&spec["containers"]).iter().all(|container| {
        own(container, "postStart", "", 0)
            .is_ok_and(|own| own.is_some() || container["lifecycle"]["postStart"].is_null())
    })
}

/// Reads the container's own handler, where `when` is `preStop` or `postStart`. `list` and `index` only name the field
/// in an error. A `tcpSocket` handler gives None, since the kubelet does not run it either.
pub fn own(container: &Value, when: &str, list: &str, index: usize) -> Result<Option<PreStop>, Error> {
    let error =
        |field: &str, message: String| Error::new(format!("spec.{list}[{index}].lifecycle.{when}.{field}"), message);
    let handler = &container["lifecycle"][when];
    if !handler["exec"].is_null() {
        let command = Vec::<String>::deserialize(&handler["exec"]["command"]).ok().filter(|words| !words.is_empty());
        let command =
            command.ok_or_else(|| error("exec.command", "must be a list of strings: quote any number".into()))?;
        return Ok(Some(PreStop::Exec { command }));
    }
    if !handler["sleep"].is_null() {
        let seconds = handler["sleep"]["seconds"].as_u64();
        let seconds = seconds.ok_or_else(|| error("sleep.seconds", "must be a number of seconds".into()))?;
        return Ok(Some(PreStop::Sleep { seconds }));
    }
    let get = &handler["httpGet"];
    if get.is_null() {
        return Ok(None);
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    if text(&get["scheme"]).eq_ignore_ascii_case("https") {
        return Err(error("httpGet.scheme", "the hook cannot make an HTTPS call: use HTTP, or exec".into()));
    }
    let host = text(&get["host"]);
    if !host.is_empty() && host.parse::<IpAddr>().is_err() {
        return Err(error("httpGet.host", "the hook looks up no names: leave it out, or give an address".into()));
    }
    let port = port(&get["port"], container).ok_or_else(|| {
        let port = get["port"].as_str().map_or_else(|| get["port"].to_string(), quoted);
        error("httpGet.port", format!("{port} is neither a port number nor the name of one of this container's ports"))
    })?;
    let path = text(&get["path"]);
    let path = if path.starts_with('/') { path } else { format!("/{path}") };
    let headers = items(&get["httpHeaders"]).iter().map(|header| (text(&header["name"]), text(&header["value"])));
    Ok(Some(PreStop::HttpGet { host, port, path, headers: headers.collect() }))
}

/// Gives the container's startup probe in a form that the hook can run. For a probe that it cannot run, such as a gRPC
/// one, only the port is kept.
pub fn startup_probe(container: &Value) -> Option<StartupProbe> {
    let probe = container.get("startupProbe")?;
    let as_handler = json!({"ports": container["ports"], "lifecycle": {"probe": probe}});
    let handler = own(&as_handler, "probe", "", 0).ok().flatten();
    let port = ["httpGet", "tcpSocket", "grpc"].into_iter().find_map(|kind| port(&probe[kind]["port"], container));
    // These defaults are the ones that Kubernetes gives a probe.
    let number = |field: &str, default: u64| probe[field].as_u64().filter(|number| *number > 0).unwrap_or(default);
    let each_try = number("periodSeconds", 10).max(number("timeoutSeconds", 1));
    let passed_after_seconds =
        each_try.saturating_mul(number("failureThreshold", 3)).saturating_add(number("initialDelaySeconds", 0));
    (handler.is_some() || port.is_some()).then_some(StartupProbe { handler, port, passed_after_seconds })
}

fn port(port: &Value, container: &Value) -> Option<u16> {
    let number = match port.as_str() {
        None => port.as_u64()?,
        Some(text) => match items(&container["ports"]).iter().find(|port| name(port) == text) {
            Some(named) => named["containerPort"].as_u64()?,
            None => text.parse().ok()?,
        },
    };
    u16::try_from(number).ok().filter(|port| *port != 0)
}

/// Turns the hook's form of a handler back into Kubernetes' form. Undoing needs this where the pod has lost its record.
pub fn handler(pre_stop: PreStop) -> Value {
    match pre_stop {
        PreStop::Exec { command } => json!({"exec": {"command": command}}),
        PreStop::Sleep { seconds } => json!({"sleep": {"seconds": seconds}}),
        PreStop::HttpGet { host, port, path, headers } => {
            let mut get = json!({"path": path, "port": port});
            if !host.is_empty() {
                get["host"] = host.into();
            }
            if !headers.is_empty() {
                get["httpHeaders"] =
                    headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            }
            json!({"httpGet": get})
        }
    }
}
