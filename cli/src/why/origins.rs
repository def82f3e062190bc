//! Where each setting's value came from. Injection writes presets and defaults into the pod, where they look like the
//! user's own.

use idlefirst_core::objects::pod::{Pod, Strings};
use idlefirst_core::objects::time::parse_duration;
use idlefirst_core::policy::{Origin, Policy, Setting, Shape, Value};
use serde::{Deserialize, Serialize};

use crate::output::safe;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sourced {
    pub name: &'static str,
    pub value: String,
    pub from: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Annotation,
    Namespace,
    Preset,
    Default,
    /// The chart's `maxDrainTimeout`.
    Cap,
    /// Written at injection, from a namespace that cannot be read or has changed since.
    Injection,
}

impl Source {
    pub fn text(self) -> &'static str {
        match self {
            Self::Annotation => "the pod's annotation",
            Self::Namespace => "the namespace",
            Self::Preset => "the preset",
            Self::Default => "default",
            Self::Cap => "capped by the chart's maxDrainTimeout",
            Self::Injection => "written at injection, from the namespace or an earlier default",
        }
    }
}

/// `whole` is `pod` as the API server gave it. `namespace` has the namespace's annotations, if they can be read.
pub fn settings(whole: &serde_json::Value, pod: &Pod, policy: &Policy, namespace: Option<&Strings>) -> Vec<Sourced> {
    let original = idlefirst_inject::uninject(whole).ok().and_then(|original| Pod::deserialize(original).ok());
    let own = &original.as_ref().unwrap_or(pod).metadata.annotations;
    let mut values: Vec<_> = policy.values.iter().collect();
    values.sort_by_key(|value| value.setting);
    let sourced = |value: &Value| Sourced {
        name: value.setting.name(),
        value: match value.setting {
            Setting::StopHeaders | Setting::StopBody | Setting::GaugeHeaders => "(not shown)".into(),
            _ => safe(value.text.trim()),
        },
        from: match value.origin {
            Origin::Annotation if own.get(&value.setting.key()) != Some(&value.text) => written(value, pod, namespace),
            origin => source(origin),
        },
    };
    values.into_iter().map(sourced).collect()
}

fn source(origin: Origin) -> Source {
    match origin {
        Origin::Annotation => Source::Annotation,
        Origin::Preset => Source::Preset,
        Origin::Default => Source::Default,
    }
}

/// Asks what the pod would get without this one annotation.
fn written(value: &Value, pod: &Pod, namespace: Option<&Strings>) -> Source {
    let key = value.setting.key();
    if namespace.and_then(|annotations| annotations.get(&key)) == Some(&value.text) {
        return Source::Namespace;
    }
    let mut annotations = pod.metadata.annotations.clone();
    annotations.remove(&key);
    let without = Policy::resolve(&pod.metadata.labels, &annotations, &Shape::of(pod));
    let otherwise = without.and_then(|policy| policy.values.into_iter().find(|other| other.setting == value.setting));
    let is_longer = |other: &Value| parse_duration(&other.text).ok() > parse_duration(&value.text).ok();
    match otherwise {
        Some(other) if other.text == value.text => source(other.origin),
        Some(other) if value.setting == Setting::DrainTimeout && namespace.is_some() && is_longer(&other) => {
            Source::Cap
        }
        _ => Source::Injection,
    }
}
