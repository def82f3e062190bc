//! Text that Kubernetes hands to a container: the downward API's maps, and `$(NAME)` references.

use crate::objects::pod::Strings;

/// Parses a downward API file of labels or annotations. Each line is `key="value"`, with the value quoted as Go quotes
/// it. Gives None if any line has another form.
pub fn parse_map(text: &str) -> Option<Strings> {
    let entry = |line: &str| {
        let (key, quoted) = line.split_once('=')?;
        Some((key.to_owned(), unquote(quoted.strip_prefix('"')?.strip_suffix('"')?)?))
    };
    text.lines().filter(|line| !line.is_empty()).map(entry).collect()
}

fn unquote(quoted: &str) -> Option<String> {
    let mut text = String::with_capacity(quoted.len());
    let mut chars = quoted.chars();
    while let Some(next) = chars.next() {
        if next != '\\' {
            text.push(next);
            continue;
        }
        let escape = chars.next()?;
        let mut code = |digits| (0..digits).try_fold(0, |code: u32, _| Some(code << 4 | chars.next()?.to_digit(16)?));
        text.push(match escape {
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => char::from_u32(code(2)?)?,
            'u' => char::from_u32(code(4)?)?,
            'U' => char::from_u32(code(8)?)?,
            other => other,
        });
    }
    Some(text)
}

/// Replaces each `$(NAME)` with that variable's value. `$$(` stands for a literal `$(`. If a variable is not set, the
/// error is its name.
pub fn expand(mut text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b));
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("$(") {
        let escaped = before.strip_suffix('$');
        expanded += escaped.unwrap_or(before);
        match after.split_once(')').filter(|(name, _)| escaped.is_none() && is_name(name)) {
            Some((name, rest)) => {
                // A Secret that was made from a file often ends in a line break, which is no part of the value that its
                // owner meant.
                expanded += variable(name).ok_or(name)?.trim_end_matches(['\r', '\n']);
                text = rest;
            }
            None => {
                expanded += "$(";
                text = after;
            }
        }
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn values_are_unquoted_as_the_kubelet_quoted_them() {
        let map = parse_map(concat!(r#"a/b="^x=\\d+ \"y\"\n\x1b\u00a0\U0001f600é""#, "\n", r#"empty="""#)).unwrap();
        assert_eq!(map["a/b"], "^x=\\d+ \"y\"\n\x1b\u{a0}\u{1f600}é");
        assert_eq!(map["empty"], "");
        assert_eq!(parse_map(""), Some(Strings::new()));
    }

    #[test]
    fn a_garbled_file_is_not_an_empty_one() {
        for text in ["a", "a=b", "a=\"b", r#"a="\""#, r#"a="\u12""#, r#"a="\Uffffffff""#] {
            assert_eq!(parse_map(text), None, "{text}");
        }
    }

    #[test]
    fn references_are_read_from_the_environment_once() {
        let variable = |name: &str| (name == "TOKEN").then(|| "s$(TOKEN)\n".to_owned());
        for (text, expected) in [
            ("Bearer $(TOKEN)!", Ok("Bearer s$(TOKEN)!")),
            ("$$(TOKEN) $(TOKEN)", Ok("$(TOKEN) s$(TOKEN)")),
            ("$5 $( $(a b) $()", Ok("$5 $( $(a b) $()")),
            ("$(MISSING)", Err("MISSING")),
        ] {
            assert_eq!(expand(text, variable), expected.map(String::from).map_err(String::from), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_value_reads_back(value in "(?s).*") {
            let quoted: String = value.chars().map(|c| format!("\\U{:08x}", c as u32)).collect();
            prop_assert_eq!(&parse_map(&format!("k=\"{quoted}\"")).unwrap()["k"], &value);
        }

        #[test]
        fn a_value_is_never_longer_than_its_line(line in r#"k="[\\"xuU0-9a-fé$()]{0,12}""#) {
            prop_assert!(parse_map(&line).is_none_or(|map| map["k"].len() < line.len()));
        }
    }
}
