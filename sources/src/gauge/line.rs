//! Parses one line of a text reply: a Prometheus or OpenMetrics sample, or a status page's `name: number` fields.

use idlefirst_core::policy::gauge::Matcher;
use memchr::{memchr, memchr2};

use super::GaugeError;
use super::tally::{Tally, number};

pub(super) struct Selector<'a> {
    name: &'a [u8],
    /// Each matcher with its value escaped as the reply would write it. That saves unescaping every label of the reply.
    matchers: Vec<(&'a Matcher, String)>,
}

impl<'a> Selector<'a> {
    pub(super) fn new(name: &'a str, matchers: &'a [Matcher]) -> Self {
        Self { name: name.as_bytes(), matchers: matchers.iter().map(|m| (m, m.escaped_value())).collect() }
    }

    /// Adds to the tally each value on this line that the selector matches.
    pub(super) fn read(&self, line: &[u8], tally: &mut Tally) {
        match self.after_name(line) {
            Some([b'{', labels @ ..]) => match self.match_labels(labels) {
                Some((true, rest)) => tally.add(value(first_word(rest).0)),
                Some((false, _)) => {}
                None => tally.add(Err(GaugeError::GarbledLine)),
            },
            _ if !self.matches_unlabelled() => {}
            // The line is a sample with no labels if it has no colon after the name, or if a number follows the name. A
            // colon after that number belongs to an exemplar. Any other line is read as fields, such as
            // `active processes: 4`.
            Some(rest) if !rest.contains(&b':') || number(first_word(rest).0).is_some() => {
                tally.add(value(first_word(rest).0));
            }
            _ => fields(line).filter(|(name, _)| *name == self.name).for_each(|(_, text)| tally.add(value(text))),
        }
    }

    /// Gives the rest of the line if it starts with exactly this name. For `jobs`, a line that starts with `jobs_total`
    /// gives None.
    pub(super) fn after_name<'l>(&self, line: &'l [u8]) -> Option<&'l [u8]> {
        let rest = line.trim_ascii_start().strip_prefix(self.name)?;
        rest.first().is_none_or(|next| *next == b'{' || next.is_ascii_whitespace()).then(|| rest.trim_ascii_start())
    }

    fn matches_unlabelled(&self) -> bool {
        self.matchers.iter().all(|(matcher, wanted)| wanted.is_empty() == matcher.equal)
    }

    /// Gives whether the labels match, and the text after their `}`. Gives `None` if they are garbled.
    fn match_labels<'l>(&self, text: &'l [u8]) -> Option<(bool, &'l [u8])> {
        let (_, rest) = find_label(text, None)?;
        for (matcher, wanted) in &self.matchers {
            let (found, _) = find_label(text, Some(matcher.label.as_bytes()))?;
            if (found == wanted.as_bytes()) != matcher.equal {
                return Some((false, rest));
            }
        }
        Some((true, rest))
    }
}

/// Walks the labels until it finds the wanted one, or has passed the closing `}`. Gives that label's value, which is
/// empty if the label is absent, and the text that follows.
fn find_label<'l>(mut text: &'l [u8], wanted: Option<&[u8]>) -> Option<(&'l [u8], &'l [u8])> {
    loop {
        text = text.trim_ascii_start();
        if let [b'}', rest @ ..] = text {
            return Some((b"", rest));
        }
        let (label, rest) = text.split_at(text.iter().position(|byte| *byte == b'=')?);
        let quoted = rest[1..].trim_ascii_start().strip_prefix(b"\"")?;
        let mut end = memchr2(b'"', b'\\', quoted)?;
        while quoted[end] == b'\\' {
            end += 2 + memchr2(b'"', b'\\', quoted.get(end + 2..)?)?;
        }
        let rest = quoted[end + 1..].trim_ascii_start();
        if wanted == Some(label.trim_ascii_end()) {
            return Some((&quoted[..end], rest));
        }
        text = rest.strip_prefix(b",").unwrap_or(rest);
    }
}

/// The `name: value` pairs of a line such as `Reading: 0 Writing: 4` or `active processes:  4`.
fn fields(mut line: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (name, rest) = line.split_at(memchr(b':', line)?);
        let (text, after) = first_word(&rest[1..]);
        // A series' name may hold a colon too: `job:rate5m 3` is a series, but `clients:3` is a field.
        let is_series = rest.get(1).is_some_and(|next| !next.is_ascii_whitespace()) && !after.trim_ascii().is_empty();
        if is_series || name.iter().any(|byte| b"#{\"<".contains(byte)) {
            return None;
        }
        line = after;
        Some((name.trim_ascii(), text.strip_suffix(b",").unwrap_or(text)))
    })
}

/// Whether this line, which is not blank, could be one of the first of a page of metrics or a status page.
pub(super) fn is_plausible(line: &[u8]) -> bool {
    let name_length = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_:.".contains(byte)).count();
    let rest = line[name_length..].trim_ascii_start();
    line.starts_with(b"# ")
        || name_length > 0
            && (rest.starts_with(b"{")
                || number(first_word(rest).0).is_some()
                || fields(line).any(|(_, text)| number(text).is_some()))
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()))
}

fn value(text: &[u8]) -> Result<f64, GaugeError> {
    number(text).ok_or(GaugeError::NotANumber)
}
