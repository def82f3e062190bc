//! Tries `log-start` and `log-end` on a line as a person reads it: with no colour codes, and by its message if it is JSON.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use idlefirst_core::objects::time::parse_moment;
use idlefirst_core::policy::LogRule;
use idlefirst_core::work::open_jobs::{JobId, OpenJobs};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::lines::Line;

/// These bound the memory and the time that one pod's pattern can take.
const COMPILED_BYTES: usize = 128 * 1024;
const CACHE_BYTES: usize = 128 * 1024;

static COLOUR_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\x1b\[[0-?]*[ -/]*[@-~]").expect("this pattern is fixed"));

/// A workload's replicas have the same patterns, which take more memory than all else that is kept for a pod.
static IN_USE: Mutex<Vec<(LogRule, Weak<Patterns>)>> = Mutex::new(Vec::new());

#[derive(Deserialize)]
struct JsonLine {
    msg: Option<String>,
    message: Option<String>,
    event: Option<String>,
}

#[derive(Debug)]
pub struct Patterns {
    start: Regex,
    end: Regex,
    /// Ids are kept as hashes, so that no text of the log stays in memory.
    hasher: RandomState,
}

impl Patterns {
    pub fn shared(rule: &LogRule) -> Result<Arc<Self>, String> {
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|(_, patterns)| patterns.strong_count() > 0);
        if let Some(patterns) = in_use.iter().find(|(own, _)| own == rule).and_then(|(_, own)| own.upgrade()) {
            return Ok(patterns);
        }
        let patterns = Arc::new(Self::new(rule)?);
        in_use.push((rule.clone(), Arc::downgrade(&patterns)));
        Ok(patterns)
    }

    fn new(rule: &LogRule) -> Result<Self, String> {
        let compile = |name: &str, pattern: &str| {
            let built = RegexBuilder::new(pattern)
                .unicode(false)
                .size_limit(COMPILED_BYTES)
                .dfa_size_limit(CACHE_BYTES)
                .build();
            built.map_err(|_| format!("{name} is too large, or has a letter outside ASCII in square brackets"))
        };
        Ok(Self {
            start: compile("log-start", &rule.start)?,
            end: compile("log-end", &rule.end)?,
            hasher: RandomState::new(),
        })
    }

    pub fn apply(&self, line: &Line, jobs: &mut OpenJobs) {
        let text =
            if line.text.contains(&0x1b) { COLOUR_CODE.replace_all(line.text, b"") } else { Cow::Borrowed(line.text) };
        let json = text.starts_with(b"{").then(|| serde_json::from_slice::<JsonLine>(&text).ok()).flatten();
        let message = json.and_then(|json| json.msg.or(json.message).or(json.event));
        let time = || parse_moment(&String::from_utf8_lossy(line.time)).unwrap_or_default();
        // The whole line comes second, for a pattern that names other fields.
        for text in message.iter().map(String::as_bytes).chain([&*text]) {
            // A loose `log-start` often fits the line of the end too.
            if let Some(id) = self.job_in(&self.end, text) {
                return jobs.end(id, time());
            }
            if let Some(id) = self.job_in(&self.start, text) {
                return jobs.start(id, time());
            }
        }
    }

    /// The id is the first group that took part in the match.
    fn job_in(&self, pattern: &Regex, text: &[u8]) -> Option<JobId> {
        if !pattern.is_match(text) {
            return None;
        }
        let id = pattern.captures(text)?.iter().skip(1).flatten().next();
        Some(id.map(|id| self.hasher.hash_one(id.as_bytes())))
    }
}
