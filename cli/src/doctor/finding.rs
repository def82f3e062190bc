//! The list of checks, and what one reports.

use clap::ValueEnum;
use serde::Serialize;

use crate::output::safe;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    NotInstalled,
    NoAgent,
    ControllerDown,
    Paused,
    MetricsClash,
    Misplaced,
    Mistyped,
    CannotInject,
    NoHook,
    Lingers,
    BurstUnderHpa,
    UnknownState,
    DrainCapped,
    CpuOnly,
    LogPatterns,
    WorkUnseen,
    NeverIdle,
    NoStop,
    PreStopUnclear,
    PresetFits,
    HandSetProtection,
    RivalCost,
    AdoptUnfinished,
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

    pub(super) fn found(self, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
        use Check::*;
        let is_broken = matches!(
            self,
            NotInstalled
                | NoAgent
                | ControllerDown
                | MetricsClash
                | Misplaced
                | Mistyped
                | CannotInject
                | NoHook
                | Lingers
                | BurstUnderHpa
        );
        let severity = if is_broken { Severity::Error } else { Severity::Warning };
        Finding {
            check: self,
            severity,
            object: String::new(),
            file: None,
            cause: safe(&cause.into()),
            fix: safe(&fix.into()),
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
    /// Scripts read it under the name that it was released with.
    #[serde(rename = "mend")]
    pub fix: String,
}

impl Finding {
    pub(super) fn about(self, object: &str) -> Self {
        Self { object: safe(object), ..self }
    }
}
