//! The whole setting: an address and a sum of terms.

use super::address;
use super::terms::{self, Operand, Term};
use crate::invalid::Invalid;
use std::fmt;
use std::str::FromStr;

/// The longest setting that is accepted, in bytes. It also bounds the length of any name that a scanner has to
/// remember.
pub const MAX_LENGTH: usize = 1024;
/// A number that a pod serves over HTTP. It names no host: it is always read from the pod itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    pub port: u16,
    /// The path, with any query. It starts with `/`, and holds only printable ASCII.
    pub path: String,
    /// The terms of the sum. There are none if the reply is a bare number. JSON pointers and names are never mixed.
    pub terms: Vec<Term>,
}

impl Gauge {
    pub fn reads_json(&self) -> bool {
        self.terms.iter().any(|term| matches!(term.operand, Operand::Pointer(_)))
    }
}

impl FromStr for Gauge {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let too_long = || Invalid::new(format!("it is over {MAX_LENGTH} bytes long"), "shorten it");
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            return Err(too_long());
        }
        let (address, sum) = text.split_once('#').unwrap_or((text, ""));
        let (port, path) = address::parse(address.trim())?;
        let gauge = Gauge { port, path, terms: terms::parse(sum)? };
        // Injection writes the setting back into the pod in its printed form, which can be longer than what was typed.
        // That form must pass this parser too.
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
            let comparison = term.comparison.as_ref().map(ToString::to_string).unwrap_or_default();
            write!(f, "{lead}{}{comparison}{}", term.operand, if term.or_zero { " or 0" } else { "" })?;
        }
        Ok(())
    }
}
