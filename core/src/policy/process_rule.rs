//! The `process` setting: a count of work from command lines.

use super::Preset;
use crate::invalid::Invalid;
use regex_lite::{Regex, RegexBuilder};
use std::time::Duration;

/// Bounds the time that one pod's pattern can take per byte.
const COMPILED_BYTES: usize = 64 * 1024;
/// Sidekiq rewrites its title at most this often.
const TITLE_LAG: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct ProcessRule {
    pattern: Regex,
    title: Option<Regex>,
    stopped_title: Option<Regex>,
}

pub(super) fn compile(pattern: &str) -> Result<Regex, Invalid> {
    RegexBuilder::new(pattern)
        .size_limit(COMPILED_BYTES)
        .build()
        .map_err(|error| Invalid::because(format!("is not a regex: {error}")))
}

impl ProcessRule {
    /// `preset` lends its checks.
    pub(super) fn new(pattern: &str, preset: Option<&Preset>) -> Result<Self, Invalid> {
        let pattern = compile(pattern)?;
        if pattern.captures_len() > 2 {
            return Err(Invalid::new(
                "has several capture groups",
                "keep one around the count, and write the others as (?:...)",
            ));
        }
        Ok(Self {
            pattern,
            title: preset.and_then(|preset| preset.title.as_deref()).map(compile).transpose()?,
            stopped_title: preset.and_then(|preset| preset.stopped_title.as_deref()).map(compile).transpose()?,
        })
    }

    /// The number of matches or, with a capture group, its sum. The error says why there is no count.
    pub fn count(&self, commands: &[&str]) -> Result<f64, &'static str> {
        if let Some(title) = &self.title
            && !commands.iter().any(|command| title.is_match(command))
        {
            return Err("no process has the worker's title");
        }
        if self.pattern.captures_len() == 1 {
            return Ok(commands.iter().filter(|command| self.pattern.is_match(command)).count() as f64);
        }
        let captured = commands.iter().filter_map(|command| self.pattern.captures(command));
        let counts: Option<Vec<u32>> = captured.map(|groups| groups.get(1)?.as_str().trim().parse().ok()).collect();
        match counts {
            None => Err("the capture group matched no number: to count matches, write it as (?:...)"),
            Some(counts) if counts.is_empty() => Err("no process matches the pattern"),
            Some(counts) => Ok(counts.into_iter().map(f64::from).sum()),
        }
    }

    /// Whether leaving this command line out could change the count.
    pub fn bears_on(&self, command: &str) -> bool {
        self.pattern.is_match(command) || self.title.as_ref().is_some_and(|title| title.is_match(command))
    }

    /// How long the count may go on showing a job that is over. A title that is late to show a stop is as late with that.
    pub fn lag(&self) -> Duration {
        if self.stopped_title.is_some() { TITLE_LAG } else { Duration::ZERO }
    }

    /// Whether a title has yet to show the stop, so that its count may date from before it.
    pub fn awaits_stop(&self, commands: &[&str]) -> bool {
        self.stopped_title.as_ref().is_some_and(|stopped| {
            commands.iter().any(|command| self.pattern.is_match(command) && !stopped.is_match(command))
        })
    }
}
