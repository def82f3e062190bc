//! The pod's name and policy, from the downward API volume.

use idlefirst_core::invalid::Invalid;
use std::fs;
use std::path::Path;

use idlefirst_core::objects::downward_api::parse_map;
use idlefirst_core::objects::keys;
use idlefirst_core::objects::pod::Strings;
use idlefirst_core::policy::{Mode, Policy, PolicyError, Preset, Shape};
use idlefirst_core::status::detail::Detail;

#[derive(Clone, Debug, Default)]
pub struct PodInfo {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    labels: Strings,
    annotations: Strings,
    /// Why the files could not be read.
    fault: Option<String>,
}

impl PodInfo {
    /// A pod whose files cannot be read is taken for a `job` with a wrong policy, and so is drained by its CPU.
    pub fn read(dir: &Path) -> Self {
        Self::try_read(dir).unwrap_or_else(|fault| Self {
            labels: [(keys::MODE.into(), Mode::Job.name().into())].into(),
            fault: Some(fault),
            ..Self::default()
        })
    }

    fn try_read(dir: &Path) -> Result<Self, String> {
        let text = |file: &str| {
            let path = dir.join(file);
            fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let map =
            |file: &str| parse_map(&text(file)?).ok_or_else(|| format!("{} is garbled", dir.join(file).display()));
        Ok(Self {
            namespace: text("namespace")?.trim().into(),
            name: text("name")?.trim().into(),
            uid: text("uid")?.trim().into(),
            labels: map("labels")?,
            annotations: map("annotations")?,
            fault: None,
        })
    }

    /// Those of its annotations that are settings.
    pub fn settings(&self) -> Strings {
        self.annotations
            .iter()
            .filter(|(key, _)| key.starts_with(keys::SETTING_PREFIX))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// None if the pod is no longer managed.
    pub fn policy(&self, shape: &Shape, program: Option<&'static Preset>) -> Option<Policy> {
        let mut policy = Policy::resolve_running(&self.labels, &self.annotations, shape, program)?;
        policy.errors.extend(
            self.fault
                .clone()
                .map(|why| PolicyError { key: "the pod's settings".into(), problem: Invalid::because(why) }),
        );
        Some(policy)
    }

    /// The last thing that an agent published.
    pub fn detail(&self) -> Option<Detail> {
        serde_json::from_str(self.annotations.get(keys::DETAIL)?).ok()
    }
}
