//! `doctor`'s checks: pure functions from what was read to findings.

mod finding;
mod gather;
mod install;
pub mod logs;
mod nodes;
mod rollouts;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;
mod work;

use std::time::Duration;

use idlefirst_core::objects::time::Moment;

use crate::output::safe;
pub use finding::{Check, Finding, Severity};
pub use gather::{gather, gather_logs};
use snapshot::Subject;
pub use snapshot::{Snapshot, program_started_by};
pub use work::{cpu_only_fix, is_watched_by_cpu_alone};

pub struct Diagnosis {
    pub managed_workloads: usize,
    pub findings: Vec<Finding>,
    /// What could not be checked, each with why.
    pub skipped: Vec<String>,
}

/// `held_for` is how long a node may be held without a break before that is a finding.
pub fn diagnose(snapshot: &Snapshot, held_for: Duration, now: Moment) -> Diagnosis {
    let mut findings = install::findings(snapshot, now);
    findings.extend(snapshot.paused_namespaces.iter().map(|name| install::paused_namespace(name)));
    let (mut managed_workloads, mut skipped) = (0, snapshot.skipped.clone());
    for workload in snapshot.workloads.values() {
        let mut found = settings::placement(workload, snapshot);
        match workload.resolve(snapshot) {
            Ok(None) if found.is_empty() && workload.may_have_label_from_namespace(snapshot) => {
                skipped.push(safe(&format!(
                    "{}: it has no label, so pass its Namespace too if that has one",
                    workload.title()
                )));
            }
            Ok(None) => {}
            Ok(Some(managed)) => {
                managed_workloads += 1;
                let subject = Subject { snapshot, workload, managed: &managed, held_for, now };
                let topics = [settings::findings, work::findings, rollouts::findings, nodes::findings];
                found.extend(topics.iter().flat_map(|findings| findings(&subject)));
            }
            Err(error) => found.push(Check::CannotInject.found(
                format!("The hook cannot be added: {}.", workload.in_template(&error.to_string())),
                "Change that field.",
            )),
        }
        found.extend(rollouts::adopt_unfinished(workload));
        let kept = found.into_iter().filter(|finding| !workload.ignores(finding.check));
        findings.extend(
            kept.map(|finding| Finding {
                file: workload.file.as_deref().map(safe),
                ..finding.about(&workload.title())
            }),
        );
    }
    findings.sort_by(|a, b| (a.severity, &a.object, a.check).cmp(&(b.severity, &b.object, b.check)));
    Diagnosis { managed_workloads, findings, skipped }
}
