//! A container's log, as the node's reader sees it.

use std::sync::LazyLock;

use idlefirst_core::objects::time::{Moment, parse_moment};
use regex::Regex;
use serde::Deserialize;

/// The node's patterns see no more of a line.
const MOST_LINE_BYTES: usize = 16 * 1024;

static COLOUR_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]").expect("this pattern is fixed"));

/// One container's, oldest line first.
pub type Log = Vec<Line>;

pub struct Line {
    pub at: Moment,
    pub text: String,
    /// Only a JSON line has one.
    pub message: Option<String>,
}

#[derive(Deserialize)]
struct JsonLine {
    msg: Option<String>,
    message: Option<String>,
    event: Option<String>,
}

/// From what `kubectl logs --timestamps` prints.
pub fn parse(log: &str) -> Log {
    let line = |line: &str| {
        let (time, text) = line.split_once(' ')?;
        let text = COLOUR_CODE.replace_all(&text[..text.floor_char_boundary(MOST_LINE_BYTES)], "").into_owned();
        let json = text.starts_with('{').then(|| serde_json::from_str::<JsonLine>(&text).ok()).flatten();
        let message = json.and_then(|json| json.msg.or(json.message).or(json.event));
        Some(Line { at: parse_moment(time).ok()?, text, message })
    };
    log.lines().filter_map(line).collect()
}
