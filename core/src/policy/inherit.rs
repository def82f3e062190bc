//! What a pod takes from its namespace. The webhook adds it to a new pod, and the agent to one that the webhook missed.

use super::{Mode, Setting};
use crate::objects::keys;
use crate::objects::namespace::Defaults;
use crate::objects::pod::{Pod, Strings};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inherited {
    /// Only for a pod with no label of its own.
    pub mode: Option<String>,
    pub settings: Strings,
}

impl Inherited {
    /// Adds them to the pod, and says what they were. `is_jobs` marks a Job's template, which has no owner to tell by.
    pub fn apply(pod: &mut Pod, defaults: &Defaults, is_jobs: bool) -> Self {
        let is_on = |mode: &String| Mode::parse(mode) != Ok(None);
        let own = pod.metadata.labels.get(keys::MODE);
        if !own.or(defaults.mode.as_ref()).is_some_and(is_on) {
            return Self::default();
        }
        let mode = if own.is_none() { defaults.mode.clone() } else { None };
        let mut inherited = Self { mode, settings: Strings::new() };
        pod.metadata.labels.extend(inherited.labels());
        pod.metadata.annotations.extend(inherited.annotations());
        // A drain can run a task's work twice, so each must ask for one itself.
        let own_only = (is_jobs || pod.is_task()).then(|| Setting::DrainTimeout.key());
        for (key, text) in &defaults.annotations {
            let is_unset = pod.annotation(key).is_none_or(|own| own.trim().is_empty());
            if key.starts_with(keys::SETTING_PREFIX)
                && !keys::CAPS.contains(&key.as_str())
                && is_unset
                && !text.trim().is_empty()
                && own_only.as_ref() != Some(key)
            {
                inherited.settings.insert(key.clone(), text.clone());
            }
        }
        pod.metadata.annotations.extend(inherited.settings.clone());
        inherited
    }

    pub fn labels(&self) -> Strings {
        self.mode.iter().map(|mode| (keys::MODE.into(), mode.clone())).collect()
    }

    pub fn annotations(&self) -> Strings {
        let origin = self.mode.iter().map(|_| (keys::MODE_FROM.into(), "namespace".into()));
        origin.chain(self.settings.clone()).collect()
    }

    pub fn undo(&self, pod: &mut Pod) {
        self.labels().keys().for_each(|key| drop(pod.metadata.labels.remove(key)));
        self.annotations().keys().for_each(|key| drop(pod.metadata.annotations.remove(key)));
    }
}
