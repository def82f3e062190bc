//! A pair of patterns with what it made of a workload's logs, as the user sees it.

use idlefirst_core::objects::pod::Strings;
use idlefirst_core::policy::{LogRule, Setting};
use idlefirst_core::text::plain;
use serde_json::{Value, json};

use super::line::Log;
use super::pairing::{Boundary, Pairing, Patterns, pair};
use crate::output::counted;

const LONGEST_SAMPLE: usize = 240;
/// The limit of a setting's value.
const LONGEST_PATTERN: usize = 4096;
/// A mined pattern longer than this has learnt the lines by heart.
const LONGEST_MINED: usize = 600;
/// One job's worth of two lines is found by chance in any log.
const FEWEST_MINED_JOBS: usize = 2;

pub struct Trial {
    pub rule: LogRule,
    pub(super) pairing: Pairing,
    is_mined: bool,
    lines: usize,
}

impl Trial {
    pub fn of(rule: LogRule, logs: &[Log]) -> Result<Self, regex::Error> {
        let pairing = pair(&Patterns::new(&rule)?, logs);
        Ok(Self { rule, pairing, is_mined: false, lines: logs.iter().map(Vec::len).sum() })
    }

    pub(super) fn mined(rule: LogRule, logs: &[Log]) -> Option<Self> {
        if rule.start.len().max(rule.end.len()) > LONGEST_MINED {
            return None;
        }
        let trial = Self { is_mined: true, ..Self::of(rule, logs).ok()? };
        (trial.pairing.paired >= FEWEST_MINED_JOBS).then_some(trial)
    }

    /// The work that it accounts for. A step of a job pairs as neatly as the job does, but lasts less long.
    fn merit(&self) -> f64 {
        let work = self.pairing.worked.as_secs_f64() + self.pairing.paired as f64 / 10.0;
        let faults = i32::from(self.misfit().is_some()) + i32::from(!self.is_fit_to_offer());
        work * 0.7_f64.powi(faults)
    }

    /// The likelier patterns are tried first, so a later pair must be better by more than chance.
    pub(super) fn beats(&self, other: Option<&Self>) -> bool {
        other.is_none_or(|other| self.merit() > other.merit() * 1.005)
    }

    pub fn is_sure(&self) -> bool {
        self.pairing.doubts.is_empty()
    }

    /// Whether nothing in the logs suggests that it would miss a job.
    pub fn is_fit_to_offer(&self) -> bool {
        self.pairing.doubts.iter().all(|doubt| doubt.is_harmless())
    }

    /// Why the patterns plainly do not fit the logs.
    pub fn misfit(&self) -> Option<&'static str> {
        self.pairing.doubts.iter().find(|doubt| doubt.is_misfit()).map(|doubt| doubt.text())
    }

    /// Whether it could take the other's place and lose sight of no job. Patterns that pair more lines may still miss
    /// the very jobs that the other's are for, so each line that began a job must still do so.
    pub fn improves_on(&self, other: &Self, logs: &[Log]) -> bool {
        let (Ok(own), Ok(others)) = (Patterns::new(&self.rule), Patterns::new(&other.rule)) else { return false };
        let begins = |patterns: &Patterns, line| matches!(patterns.boundary(line), Some(Boundary::Start(_)));
        self.is_fit_to_offer()
            && self.pairing.paired > other.pairing.paired
            && logs.iter().flatten().all(|line| begins(&own, line) || !begins(&others, line))
    }

    pub fn settings(&self) -> Strings {
        [(Setting::LogStart.key(), self.rule.start.clone()), (Setting::LogEnd.key(), self.rule.end.clone())].into()
    }

    /// The two settings can be pasted into a manifest.
    pub fn paragraph(&self, object: &str) -> String {
        let Pairing { paired, failed, open, samples, doubts, .. } = &self.pairing;
        let verb = if self.is_mined { "suggest" } else { "were tried with" };
        let mut text = format!("logs: {} of {} {verb}\n", counted(self.lines, "line"), plain(object, LONGEST_SAMPLE));
        for (setting, pattern) in [(Setting::LogStart, &self.rule.start), (Setting::LogEnd, &self.rule.end)] {
            text += &format!("    {}: '{}'\n", setting.key(), plain(pattern, LONGEST_PATTERN).replace('\'', "''"));
        }
        text += &format!("  Jobs:     {paired} paired, of which {failed} failed, and {open} still open\n");
        for (what, line) in samples {
            text += &format!("  {:<10}{}\n", format!("{what}:"), plain(line, LONGEST_SAMPLE));
        }
        doubts.iter().fold(text, |text, doubt| text + &format!("  Not sure: {}.\n", doubt.text()))
    }

    pub fn fields(&self, object: &str) -> Value {
        let Pairing { paired, failed, open, samples, doubts, .. } = &self.pairing;
        let samples = samples.iter().map(|(what, line)| json!({"of": what, "line": plain(line, LONGEST_SAMPLE)}));
        json!({
            "object": plain(object, LONGEST_SAMPLE), "suggested": self.is_mined, "sure": self.is_sure(),
            "logStart": plain(&self.rule.start, LONGEST_PATTERN), "logEnd": plain(&self.rule.end, LONGEST_PATTERN),
            "lines": self.lines, "paired": paired, "failed": failed, "open": open,
            "samples": samples.collect::<Vec<_>>(), "doubts": doubts.iter().map(|doubt| doubt.text()).collect::<Vec<_>>(),
        })
    }
}
