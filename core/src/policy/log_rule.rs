//! The `log-start` and `log-end` settings: the lines of a log that begin and end a job.

use super::process_rule::compile;
use crate::invalid::Invalid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogRule {
    pub start: String,
    pub end: String,
}

/// A pattern, and whether it captures a job's id.
pub(super) fn pattern(text: &str) -> Result<(String, bool), Invalid> {
    // Spaces are part of a pattern. A line break is what a YAML block leaves behind.
    let text = text.trim_matches(['\r', '\n']);
    let compiled = compile(text)?;
    if compiled.is_match("") {
        return Err(Invalid::new("matches every line", "put in it a word that only this line has"));
    }
    Ok((text.into(), compiled.captures_len() > 1))
}
