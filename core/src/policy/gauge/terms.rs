//! Parses the part of a gauge after `#`, which is a list of terms to add and subtract.

use crate::invalid::Invalid;
use std::fmt::{self, Write};

/// The number of terms is limited, because each costs one pass over the reply.
pub const MAX_TERMS: usize = 16;
pub const MAX_MATCHERS: usize = 16;

/// What may stand for a minus: the hyphen, and the minus sign and en dash that come with pasted text.
const MINUS: [char; 3] = ['-', '\u{2212}', '\u{2013}'];
const QUOTES: [char; 2] = ['"', '\''];

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub subtract: bool,
    pub operand: Operand,
    /// Only a JSON pointer can have a comparison. The term then counts the values that pass it, and does not add them
    /// up.
    pub comparison: Option<Comparison>,
    /// Whether the term ends in `or 0`. A reply that lacks it then counts as zero, and not as an error.
    pub or_zero: bool,
}

/// The value is compared with a string's text, or with a number, `true`, `false` or `null` as the reply writes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub equal: bool,
    pub value: String,
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\"{}\"", if self.equal { "=" } else { "!=" }, escape(&self.value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Constant(f64),
    /// Prometheus series, or the `name: number` fields of a status page. All that match are summed.
    Name {
        name: String,
        matchers: Vec<Matcher>,
    },
    /// The unescaped segments of a JSON pointer. `*` stands for every element or member.
    Pointer(Vec<String>),
}

/// `label="value"` or `label!="value"`. As in Prometheus, a missing label equals `""`.
#[derive(Clone, Debug, PartialEq)]
pub struct Matcher {
    pub label: String,
    pub equal: bool,
    pub value: String,
}

impl Matcher {
    /// The value as the Prometheus text format writes it between quotes.
    pub fn escaped_value(&self) -> String {
        escape(&self.value)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Operand::Constant(value) => write!(f, "{value}"),
            Operand::Pointer(segments) => {
                let pointer: String =
                    segments.iter().flat_map(|s| ["/".into(), s.replace('~', "~0").replace('/', "~1")]).collect();
                write_word(f, &pointer)
            }
            Operand::Name { name, matchers } => {
                write_word(f, name)?;
                for (index, matcher) in matchers.iter().enumerate() {
                    f.write_char(if index == 0 { '{' } else { ',' })?;
                    let operator = if matcher.equal { "=" } else { "!=" };
                    write!(f, "{}{operator}\"{}\"", matcher.label, matcher.escaped_value())?;
                }
                if matchers.is_empty() { Ok(()) } else { f.write_char('}') }
            }
        }
    }
}

fn write_word(f: &mut fmt::Formatter<'_>, word: &str) -> fmt::Result {
    if needs_quotes(word) { write!(f, "\"{}\"", escape(word)) } else { f.write_str(word) }
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

pub(super) fn parse(text: &str) -> Result<Vec<Term>, Invalid> {
    let mut cursor = Cursor(text);
    let mut terms = Vec::new();
    while !cursor.rest().is_empty() {
        let subtract = MINUS.into_iter().any(|minus| cursor.eat(minus));
        if !subtract && !cursor.eat('+') && !terms.is_empty() {
            return Err(Invalid::new(format!("{:?} follows a term", cursor.rest()), "join terms with + or -"));
        }
        let operand = cursor.operand()?;
        let comparison = if matches!(operand, Operand::Pointer(_)) { cursor.comparison()? } else { None };
        terms.push(Term { subtract, operand, comparison, or_zero: cursor.or_zero()? });
    }
    let has = |kind: fn(&Operand) -> bool| terms.iter().any(|term| kind(&term.operand));
    match (has(|o| matches!(o, Operand::Name { .. })), has(|o| matches!(o, Operand::Pointer(_)))) {
        _ if terms.len() > MAX_TERMS => Err(Invalid::new(format!("it has over {MAX_TERMS} terms"), "use fewer")),
        (true, true) => Err(Invalid::new("it mixes names and JSON pointers", "for JSON, start every term with /")),
        (false, false) if !terms.is_empty() => Err(Invalid::new(
            "only constants follow the #",
            "name a series, or leave # out if the reply is a bare number",
        )),
        _ => Ok(terms),
    }
}

/// Whether a name or pointer would be read as something else if it were written bare, whatever follows it.
fn needs_quotes(word: &str) -> bool {
    let is_read_back = |next: &str| Cursor(&format!("{word}{next}")).word().is_ok_and(|read| read == word);
    !["", " + 1", "=1"].into_iter().all(is_read_back) || constant(word).is_some()
}

fn constant(word: &str) -> Option<f64> {
    word.parse().ok().filter(|value: &f64| value.is_finite())
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || "_:.".contains(c)
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn rest(&mut self) -> &'a str {
        self.0 = self.0.trim_start();
        self.0
    }

    fn eat(&mut self, expected: char) -> bool {
        self.rest().strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        self.take(rest.find(|c| !keep(c)).unwrap_or(rest.len()))
    }

    fn operand(&mut self) -> Result<Operand, Invalid> {
        let word = match self.quoted()? {
            Some(word) => word,
            None => {
                let word = self.word()?;
                if let Some(value) = constant(&word) {
                    return Ok(Operand::Constant(value));
                }
                word
            }
        };
        if word.is_empty() || word.contains(char::is_control) {
            return Err(Invalid::new(format!("{word:?} is not a name"), "write it as the reply does"));
        }
        Ok(match word.strip_prefix('/') {
            Some(path) => Operand::Pointer(path.split('/').map(|s| s.replace("~1", "/").replace("~0", "~")).collect()),
            None => Operand::Name { name: word, matchers: self.matchers()? },
        })
    }

    /// Reads a pointer, name or constant that has no quotes. Pointers and names may hold spaces.
    fn word(&mut self) -> Result<String, Invalid> {
        let rest = self.rest();
        let is_pointer = rest.starts_with('/');
        let ends_at = |&(at, c): &(usize, char)| match c {
            _ if c.is_whitespace() => after_or(&rest[at..]).is_some(),
            // JSON keys often hold hyphens. So in a pointer, a hyphen is a minus only if a space is beside it or
            // another pointer follows.
            '-' if is_pointer => {
                rest[..at].ends_with(char::is_whitespace)
                    || rest[at + 1..].starts_with(|next: char| next.is_whitespace() || next == '/')
            }
            _ if is_pointer => "+{=".contains(c) || rest[at..].starts_with("!=") || MINUS.contains(&c),
            _ => !is_name_char(c),
        };
        let word = self.take(rest.char_indices().find(ends_at).map_or(rest.len(), |(at, _)| at));
        if self.rest().starts_with('(') {
            return Err(Invalid::new(
                "functions and brackets are not supported",
                "name the series alone, as matches are summed",
            ));
        }
        // A status page shows `Reading: 0`, and people copy the colon along with the name. So a colon at the end is
        // dropped.
        let word = if is_pointer { word } else { word.trim_end().trim_end_matches(':') };
        match word.split_whitespace().collect::<Vec<_>>().join(" ") {
            word if !word.is_empty() => Ok(word),
            _ if rest.is_empty() => Err(Invalid::new("it ends in + or -", "add the term or drop the sign")),
            _ => Err(Invalid::new(
                format!("no term starts at {rest:?}"),
                "write a series name, a /json/pointer or a number",
            )),
        }
    }

    fn quoted(&mut self) -> Result<Option<String>, Invalid> {
        let Some(quote) = QUOTES.into_iter().find(|quote| self.eat(*quote)) else { return Ok(None) };
        let mut value = String::new();
        let mut chars = self.0.chars();
        loop {
            match chars.next() {
                Some(c) if c == quote => break,
                Some('\\') => match chars.next() {
                    Some('n') => value.push('\n'),
                    Some(c @ ('\\' | '"' | '\'')) => value.push(c),
                    _ => return Err(Invalid::new("a quoted value has a lone backslash", r"write it as \\")),
                },
                Some(c) => value.push(c),
                None => return Err(Invalid::new("a quote is never closed", format!("add the closing {quote}"))),
            }
        }
        self.0 = chars.as_str();
        Ok(Some(value))
    }

    fn matchers(&mut self) -> Result<Vec<Matcher>, Invalid> {
        let mut matchers = Vec::new();
        if !self.eat('{') {
            return Ok(matchers);
        }
        while !self.eat('}') {
            if self.rest().is_empty() {
                return Err(Invalid::new("a { is never closed", "add the closing }"));
            }
            if matchers.len() == MAX_MATCHERS {
                return Err(Invalid::new(format!("a series has over {MAX_MATCHERS} label matchers"), "use fewer"));
            }
            matchers.push(self.matcher()?);
            self.eat(',');
        }
        Ok(matchers)
    }

    fn matcher(&mut self) -> Result<Matcher, Invalid> {
        let start = self.rest();
        let malformed = || Invalid::new(format!("cannot read a label at {start:?}"), "write it like {queue=\"a\"}");
        let label = self.take_while(is_name_char).to_owned();
        let equal = match self.take_while(|c| "=!~".contains(c)) {
            _ if label.is_empty() => return Err(malformed()),
            "=" | "==" => true,
            "!=" => false,
            "=~" | "!~" => {
                return Err(Invalid::new("labels cannot be matched by regex", "use = or !=, and add terms with +"));
            }
            _ => return Err(malformed()),
        };
        Ok(Matcher { label, equal, value: self.value()?.ok_or_else(malformed)? })
    }

    fn value(&mut self) -> Result<Option<String>, Invalid> {
        let quoted = self.quoted()?;
        Ok(quoted.or_else(|| {
            Some(self.take_while(|c| is_name_char(c) || "-/".contains(c)).to_owned()).filter(|bare| !bare.is_empty())
        }))
    }

    fn comparison(&mut self) -> Result<Option<Comparison>, Invalid> {
        let equal = match self.take_while(|c| "=!".contains(c)) {
            "" => return Ok(None),
            "=" | "==" => true,
            "!=" => false,
            other => return Err(Invalid::new(format!("{other:?} follows a pointer"), "use = or !=")),
        };
        let value =
            self.value()?.ok_or_else(|| Invalid::new("no value follows the =", "write it like /*/state=busy"))?;
        Ok(Some(Comparison { equal, value }))
    }

    fn or_zero(&mut self) -> Result<bool, Invalid> {
        let Some(rest) = after_or(self.0) else { return Ok(false) };
        // PromQL spells this `or vector(0)`, so that is accepted too.
        self.0 = rest.trim_start().strip_prefix("vector").unwrap_or(rest);
        match constant(self.take_while(|c| is_name_char(c) || "()".contains(c)).trim_matches(['(', ')'])) {
            Some(0.0) => Ok(true),
            _ => Err(Invalid::new("only 0 may follow `or`", "write `or 0` to allow an absent series")),
        }
    }
}

/// Gives the text after the word `or`, or None if the text does not start with that word.
fn after_or(text: &str) -> Option<&str> {
    let (word, rest) = text.trim_start().split_at_checked(2)?;
    (word.eq_ignore_ascii_case("or") && rest.chars().next().is_none_or(char::is_whitespace)).then_some(rest)
}
