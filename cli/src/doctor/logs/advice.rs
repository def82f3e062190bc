//! What a workload's logs say of the patterns that it has, and of those that it could have.

use idlefirst_core::policy::{LogRule, Mode, Origin, Policy, Setting};

use super::line::Log;
use super::mining::suggest;
use super::trial::Trial;

#[derive(Default)]
pub struct Advice {
    pub given: Option<Trial>,
    /// Only where there are no patterns, or where it pairs more jobs than they do.
    pub suggested: Option<Trial>,
}

/// The patterns that the owner set. A preset's are tested against its program.
pub fn own_patterns(policy: &Policy) -> Option<&LogRule> {
    let is_own = policy.values.iter().any(|own| own.setting == Setting::LogStart && own.origin == Origin::Annotation);
    if is_own { policy.logs.as_ref() } else { None }
}

/// Whether there is anything to learn from its logs.
pub fn needs_advice(policy: &Policy) -> bool {
    let is_unseen = policy.mode == Mode::Job && !policy.batch && policy.logs.is_none() && !policy.counts_all_work();
    is_unseen || own_patterns(policy).is_some()
}

impl Advice {
    pub fn of(rule: Option<&LogRule>, logs: &[Log]) -> Self {
        let given = rule.and_then(|rule| Trial::of(rule.clone(), logs).ok());
        let suggested = match &given {
            Some(given) if given.is_sure() => None,
            Some(given) => suggest(logs).filter(|mined| mined.improves_on(given, logs)),
            None => suggest(logs),
        };
        Self { given, suggested }
    }

    pub fn offer(&self) -> Option<&Trial> {
        self.suggested.as_ref().filter(|trial| trial.is_fit_to_offer())
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.given.iter().chain(&self.suggested)
    }
}
