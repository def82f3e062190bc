//! Why a value that a user wrote is refused.

use std::fmt;

/// The cause continues a sentence that starts with the value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub cause: String,
    /// None where the cause says it all.
    pub fix: Option<String>,
}

impl Invalid {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: Some(fix.into()) }
    }

    pub fn because(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: None }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.as_ref().map_or(Ok(()), |fix| write!(f, ": {fix}"))
    }
}

impl std::error::Error for Invalid {}
