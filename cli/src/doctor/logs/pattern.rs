//! Writes text from a log into a regex, so that it stays text there, in a terminal, and between single quotes.

use std::collections::BTreeMap;

/// One way in which a line begins or ends a job. Those that differ only in their word share a branch of the pattern.
pub struct Branch {
    pub before: String,
    pub word: String,
    pub after: String,
}

pub fn literal(text: &str) -> String {
    let mut pattern = String::new();
    for c in text.chars() {
        match c {
            // Padding changes with the length of what it pads.
            ' ' if pattern.ends_with(" +") => {}
            ' ' if pattern.ends_with(' ') => pattern.push('+'),
            '\\' | '.' | '+' | '*' | '?' | '(' | ')' | '|' | '[' | ']' | '{' | '}' | '^' | '$' => {
                pattern.extend(['\\', c]);
            }
            '\'' => pattern.push_str(r"\x27"),
            '\t' => pattern.push_str(r"\t"),
            '"' => pattern.push(c),
            // The node sees the bytes behind a replacement character, and a terminal must not see a control character.
            _ if c == char::REPLACEMENT_CHARACTER || c.escape_debug().len() > 1 => pattern.push_str(".+?"),
            _ => pattern.push(c),
        }
    }
    pattern
}

/// Keeps `started` from matching `restarted`. The node knows the edges of ASCII words only.
pub fn edge(c: Option<char>) -> &'static str {
    if c.is_some_and(|c| c.is_ascii_alphanumeric() || c == '_') { r"\b" } else { "" }
}

pub fn any_of(branches: impl IntoIterator<Item = Branch>) -> String {
    let mut words: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for Branch { before, word, after } in branches {
        let same = words.entry((before, after)).or_default();
        if !same.contains(&word) {
            same.push(word);
        }
    }
    let written = words.iter().map(|((before, after), words)| match &words[..] {
        [word] => format!("{before}{word}{after}"),
        _ => format!("{before}(?:{}){after}", words.join("|")),
    });
    written.collect::<Vec<_>>().join("|")
}
