//! `doctor`'s checks: pure functions from what was read to findings.

mod gather;
mod install;
mod nodes;
mod rollouts;
mod scene;
mod settings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use clap::ValueEnum;
use idlefirst_core::time::Moment;
use serde::Serialize;

use crate::output::safe;
pub use gather::gather;
pub use scene::Scene;
use scene::{Managed, Workload};
pub use settings::{CPU_ONLY_MEND, is_watched_by_cpu_alone};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    NotInstalled,
    NoAgent,
    ControllerDown,
    Misplaced,
    Mistyped,
    CannotInject,
    NoHook,
    BurstUnderHpa,
    UnknownState,
    DrainCapped,
    CpuOnly,
    NoStop,
    PresetFits,
    HandSetProtection,
    RivalCost,
    RecreateRollout,
    OrderedStatefulset,
    QuotaStall,
    JobRunsTwice,
    ToleratesDisruption,
    NodeDeadline,
    LongHold,
    TokenExpiry,
}

impl Check {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn found(self, cause: impl Into<String>, mend: impl Into<String>) -> Finding {
        use Check::*;
        let is_broken = matches!(
            self,
            NotInstalled | NoAgent | ControllerDown | Misplaced | Mistyped | CannotInject | NoHook | BurstUnderHpa
        );
        let severity = if is_broken { Severity::Error } else { Severity::Warning };
        Finding {
            check: self,
            severity,
            object: String::new(),
            file: None,
            cause: safe(&cause.into()),
            mend: safe(&mend.into()),
        }
    }
}

/// The worse comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something that was asked for does not happen
    Error,
    /// It works, but can lose work or time
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: Check,
    pub severity: Severity,
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub cause: String,
    pub mend: String,
}

impl Finding {
    fn about(self, object: &str) -> Self {
        Self { object: safe(object), ..self }
    }
}

/// One managed workload, and what surrounds it.
struct Case<'a> {
    scene: &'a Scene,
    workload: &'a Workload,
    managed: &'a Managed,
    held_for: Duration,
    now: Moment,
}

pub struct Examination {
    pub managed_workloads: usize,
    pub findings: Vec<Finding>,
}

/// `held_for` is how long a node may be held without a break before that is a finding.
pub fn examine(scene: &Scene, held_for: Duration, now: Moment) -> Examination {
    let mut findings = install::findings(scene, now);
    let mut managed_workloads = 0;
    for workload in scene.workloads.values() {
        let mut found = settings::placement(workload, scene);
        match workload.resolve(scene) {
            Ok(None) => {}
            Ok(Some(managed)) => {
                managed_workloads += 1;
                let case = Case { scene, workload, managed: &managed, held_for, now };
                found.extend([settings::findings(&case), rollouts::findings(&case), nodes::findings(&case)].concat());
            }
            Err(error) => found.push(Check::CannotInject.found(
                format!("The hook cannot be added: {}.", workload.in_template(&error.to_string())),
                "Change that field.",
            )),
        }
        let kept = found.into_iter().filter(|finding| !workload.ignores(finding.check));
        findings.extend(
            kept.map(|finding| Finding {
                file: workload.file.as_deref().map(safe),
                ..finding.about(&workload.title())
            }),
        );
    }
    findings.sort_by(|a, b| (a.severity, &a.object, a.check).cmp(&(b.severity, &b.object, b.check)));
    Examination { managed_workloads, findings }
}
