//! The standard streams.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::Context;
use idlefirst_core::text::plain;

/// Writes data. A reader that has had enough, such as `head`, is no error.
pub fn print(data: &str) -> anyhow::Result<()> {
    offer(data).map(drop)
}

/// The same, and says whether anyone still reads.
pub fn offer(data: &str) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(data.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write the output"),
    }
}

/// No answer is a no.
pub fn confirm(question: &str) -> bool {
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

/// For a question that only a person should answer. A pipe that stays open and silent would hold the command for ever.
pub fn confirm_in_person(question: &str) -> bool {
    if io::stdin().is_terminal() {
        return confirm(question);
    }
    let _ = writeln!(io::stderr(), "{question} No, since there is no terminal.");
    false
}

/// Writes one line such as `warning: …`. It may hold a user's text, so control characters are escaped.
pub fn say(level: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{level}: {}", plain(message, 2000));
}
