//! Adds the drain hook to a pod or pod template, and takes it out again. The webhook and the CLI both call this.
//!
//! Injection always starts by undoing an earlier one. So doing it twice changes nothing, and doing it after an edit
//! gives what the edited original would have given.

mod add;
mod check;
mod error;
mod grace;
mod json;
mod options;
mod parts;
mod pre_stop;
mod record;
mod resources;
mod undo;

use idlefirst_core::objects::keys;
use idlefirst_core::objects::time::format_duration;
use idlefirst_core::policy::{Mode, Policy, PolicyError, Setting, Shape};
use serde_json::Value;

pub use check::parse as parse_pod;
pub use error::Error;
pub use options::{Defaults, Options};
use record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hooked,
    /// It has no label, or the label is `off`.
    Unmanaged,
    Windows,
    /// A batch Job's pod that has not asked for a drain.
    Batch,
}

#[derive(Clone, Debug)]
pub struct Injection {
    pub pod: Value,
    pub outcome: Outcome,
    /// Wrong settings. The pod is injected as if they were absent, and stays `unknown` until they are fixed.
    pub errors: Vec<PolicyError>,
    /// Settings that are right, but do not take effect as written.
    pub notes: Vec<String>,
}

/// The pod as it should run. One that should have no hook loses any that it had.
pub fn inject(pod: &Value, options: &Options) -> Result<Injection, Error> {
    let (mut pod, mut kept) = undone(pod)?;
    if !options.keep_parts {
        kept.clear();
    }
    let untouched = |pod, outcome| Ok(Injection { pod, outcome, errors: Vec::new(), notes: Vec::new() });
    let own = check::parse(&pod)?;
    let default_mode = options.namespace.and_then(|namespace| namespace.mode.as_ref());
    let mode = own.metadata.labels.get(keys::MODE).or(default_mode).cloned();
    let Some(mode) = mode.filter(|mode| Mode::parse(mode) != Ok(None)) else {
        return untouched(pod, Outcome::Unmanaged);
    };
    if check::runs_on_windows(&pod["spec"]) {
        return untouched(pod, Outcome::Windows);
    }

    let mut shape = Shape::of(&own);
    shape.batch |= options.batch;
    let (mut labels, mut annotations) = (own.metadata.labels, own.metadata.annotations);
    let mut record = Record { version: record::VERSION, ..Record::default() };
    record.note_empty(&pod);
    // The agent watches by this label, and reads no namespaces.
    pod["metadata"]["labels"][keys::MODE] = mode.as_str().into();
    labels.insert(keys::MODE.into(), mode);
    for (key, text) in options.namespace.iter().flat_map(|namespace| &namespace.annotations) {
        let Some(name) = key.strip_prefix(keys::SETTING_PREFIX) else { continue };
        // A drain can run a Job's work twice, so each Job must ask for one itself.
        let is_jobs_own = shape.batch && name == Setting::DrainTimeout.name();
        if !is_jobs_own && !text.trim().is_empty() && annotations.get(key).is_none_or(|own| own.trim().is_empty()) {
            add::setting(&mut pod, &mut record, name, text);
            annotations.insert(key.clone(), text.clone());
        }
    }

    let Some(policy) = Policy::resolve(&labels, &annotations, &shape) else {
        return untouched(pod, Outcome::Unmanaged);
    };
    if policy.wants_hook {
        add::hook(&mut pod, &mut record, &policy, options, &kept)?;
    }
    if policy.wants_hook || !record.wrote.is_empty() {
        pod["metadata"]["annotations"][keys::INJECTION] = serde_json::json!(record).to_string().into();
    }
    let mut notes = Vec::new();
    let is_capped = policy.drain_timeout > options.max_drain_timeout;
    if policy.wants_hook && is_capped && annotations.contains_key(&Setting::DrainTimeout.key()) {
        let cap = format_duration(options.max_drain_timeout);
        notes.push(format!("{}: is above maxDrainTimeout, so a drain ends after {cap}", Setting::DrainTimeout.key()));
    }
    let outcome = if policy.wants_hook { Outcome::Hooked } else { Outcome::Batch };
    Ok(Injection { pod, outcome, errors: policy.errors, notes })
}

/// The pod as it was before injection, with any edits made since. A label that came from its namespace stays.
pub fn uninject(pod: &Value) -> Result<Value, Error> {
    undone(pod).map(|(pod, _)| pod)
}

fn undone(pod: &Value) -> Result<(Value, Vec<Value>), Error> {
    check::structure(pod)?;
    let mut pod = pod.clone();
    let parts = undo::undo(&mut pod)?;
    // The record is the user's to edit too, so what it restored is checked like the rest.
    check::structure(&pod)?;
    Ok((pod, parts))
}
