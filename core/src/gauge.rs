//! The `gauge` setting: where on a pod its work count is, and how to add it up.
//!
//! `:9090/metrics#jobs_running{queue="a"}` is an address, then after `#` a sum of terms.

mod address;
mod terms;

use std::fmt::{self, Write};
use std::str::FromStr;

/// Longest setting that is read. It also bounds every name that a scanner has to remember.
pub const MAX_LENGTH: usize = 1024;
/// Each term costs one pass over the reply.
pub const MAX_TERMS: usize = 16;
pub const MAX_MATCHERS: usize = 16;

/// A number that a pod serves over HTTP. It names no host: it is always read from the pod itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    pub port: u16,
    /// Path and query: starts with `/`, and holds printable ASCII only.
    pub path: String,
    /// Empty when the reply is a bare number. Pointers and names are never mixed.
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub subtract: bool,
    pub operand: Operand,
    /// `or 0`: a reply without this term counts as zero, rather than as an error.
    pub or_zero: bool,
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

impl Gauge {
    pub fn reads_json(&self) -> bool {
        self.terms.iter().any(|term| matches!(term.operand, Operand::Pointer(_)))
    }
}

impl Matcher {
    /// The value as the Prometheus text format writes it between quotes.
    pub fn escaped_value(&self) -> String {
        escape(&self.value)
    }
}

impl FromStr for Gauge {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let too_long = || format!("it is over {MAX_LENGTH} bytes long; shorten it");
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            return Err(too_long());
        }
        let (address, sum) = text.split_once('#').unwrap_or((text, ""));
        let (port, path) = address::parse(address.trim())?;
        let gauge = Gauge { port, path, terms: terms::parse(sum)? };
        // Injection writes the setting out, and that form must be readable in turn.
        if gauge.to_string().len() > MAX_LENGTH {
            return Err(too_long());
        }
        Ok(gauge)
    }
}

impl fmt::Display for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ":{}{}", self.port, self.path)?;
        for (index, term) in self.terms.iter().enumerate() {
            let lead = match (index, term.subtract) {
                (0, false) => "#",
                (0, true) => "#-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            write!(f, "{lead}{}{}", term.operand, if term.or_zero { " or 0" } else { "" })?;
        }
        Ok(())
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
    if terms::needs_quotes(word) { write!(f, "\"{}\"", escape(word)) } else { f.write_str(word) }
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
