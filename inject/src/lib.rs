//! Adds the drain hook to a pod or pod template, and takes it out again. The webhook and the CLI both call this.
//!
//! Injection always starts by undoing an earlier one. So doing it twice changes nothing, and doing it after an edit
//! gives what the edited original would have given.

mod add;
mod check;
mod error;
mod grace;
mod json;
mod memory;
mod options;
mod parts;
mod pre_stop;
mod record;
mod resources;
mod undo;

use idlefirst_core::objects::keys;
use idlefirst_core::objects::time::format_duration;
use idlefirst_core::policy::{Inherited, Policy, PolicyError, Setting, Shape};
use serde_json::Value;

pub use check::parse as parse_pod;
pub use error::Error;
pub use idlefirst_core::objects::namespace::Defaults;
pub use options::Options;
use record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hooked,
    /// The pod has no label, or its label is `off`.
    Unmanaged,
    Windows,
    /// The pod runs to completion and has not asked for a drain, so it gets no hook.
    Batch,
}

#[derive(Clone, Debug)]
pub struct Injection {
    pub pod: Value,
    pub outcome: Outcome,
    /// The settings that are wrong. The pod is injected as if they were absent.
    pub errors: Vec<PolicyError>,
    /// A sentence for each setting that is valid, but does not take effect as written.
    pub notes: Vec<String>,
}

/// Gives the pod as it should run. If it should have no hook, a hook from an earlier injection is taken out.
pub fn inject(pod: &Value, options: &Options) -> Result<Injection, Error> {
    let (mut pod, mut kept) = undone(pod)?;
    if !options.keep_parts {
        kept.clear();
    }
    let untouched = |pod, outcome| Ok(Injection { pod, outcome, errors: Vec::new(), notes: Vec::new() });
    let mut own = check::parse(&pod)?;
    let inherited =
        options.namespace.map(|defaults| Inherited::apply(&mut own, defaults, options.batch)).unwrap_or_default();
    let mut shape = Shape::of(&own);
    shape.batch |= options.batch;
    shape.observed = pre_stop::can_run_post_starts(&pod["spec"]);
    let annotations = &own.metadata.annotations;
    let Some(policy) = Policy::resolve(&own.metadata.labels, annotations, &shape) else {
        return untouched(pod, Outcome::Unmanaged);
    };
    if check::runs_on_windows(&pod["spec"]) {
        return untouched(pod, Outcome::Windows);
    }

    let mut record = Record { version: record::VERSION, ..Record::default() };
    record.note_empty(&pod);
    // The namespace's label is copied into the pod, because the controller and the plugin find pods by their own label.
    if let Some(mode) = &inherited.mode {
        pod["metadata"]["labels"][keys::MODE] = mode.as_str().into();
        pod["metadata"]["annotations"][keys::MODE_FROM] = "namespace".into();
    }
    for (key, text) in &inherited.settings {
        add::setting(&mut pod, &mut record, key.trim_start_matches(keys::SETTING_PREFIX), text);
    }
    let mut notes: Vec<_> = keys::CAPS.iter().filter_map(|key| options.namespace?.cap(key).err()).collect();
    if policy.wants_hook {
        add::hook(&mut pod, &mut record, &policy, options, &kept)?;
        notes.extend(memory::make_room(&mut pod["spec"], &mut record, options.limit_ranges));
    }
    if policy.wants_hook || !record.wrote.is_empty() {
        pod["metadata"]["annotations"][keys::INJECTION] = serde_json::json!(record).to_string().into();
    }
    let is_capped = policy.drain_timeout > options.cap();
    if policy.wants_hook && is_capped && annotations.contains_key(&Setting::DrainTimeout.key()) {
        let cap = format_duration(options.cap());
        let by = if options.cap() < options.max_drain_timeout { keys::MAX_DRAIN_TIMEOUT } else { "maxDrainTimeout" };
        notes.push(format!("{}: is above {by}, so a drain ends after {cap}", Setting::DrainTimeout.key()));
    }
    let outcome = if policy.wants_hook { Outcome::Hooked } else { Outcome::Batch };
    Ok(Injection { pod, outcome, errors: policy.errors, notes })
}

/// Gives the pod as it was before injection, with any edits that were made since. A label that came from the pod's
/// namespace stays, and so does the annotation that says where it came from.
pub fn uninject(pod: &Value) -> Result<Value, Error> {
    undone(pod).map(|(pod, _)| pod)
}

/// Gives the pod without its earlier injection, and the containers and volumes that were taken out of it.
fn undone(pod: &Value) -> Result<(Value, Vec<Value>), Error> {
    check::structure(pod)?;
    let mut pod = pod.clone();
    let Some(parts) = undo::undo(&mut pod)? else { return Ok((pod, Vec::new())) };
    // A user can edit the record too, so the values that it has restored need the same check as the rest of the pod.
    check::structure(&pod)?;
    Ok((pod, parts))
}
