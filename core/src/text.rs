//! Users' text, made safe for a log line, an Event or a terminal.

/// Escapes control and invisible characters, and cuts the result to `most` bytes.
pub fn plain(text: &str, most: usize) -> String {
    const CUT: &str = "...";
    let mut safe = String::new();
    for c in text.chars() {
        match c {
            '"' | '\'' | '\\' => safe.push(c),
            _ => safe.extend(c.escape_debug()),
        }
        if safe.len() > most {
            safe.truncate(safe.floor_char_boundary(most.saturating_sub(CUT.len())));
            return safe + CUT;
        }
    }
    safe
}

/// A short value in quotes, for a message about it.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", plain(text, 60))
}

/// The candidate that `typed` is probably a typo of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = plain(typed, 64).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn escapes_and_direction_marks_become_visible() {
        assert_eq!(plain("a\x1b[2J\nb\u{202e} grüße \"x\"", 99), r#"a\u{1b}[2J\nb\u{202e} grüße "x""#);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn plain_text_is_bounded_and_has_no_control_character(text in "(?s).*", most in 3..40usize) {
            let safe = plain(&text, most);
            prop_assert!(safe.len() <= most && !safe.chars().any(char::is_control));
        }
    }
}
