//! The name and the options of a hold taken over HTTP, and their limits.

use crate::objects::time::parse_duration;
use std::time::Duration;

/// How many HTTP holds a pod may have at once.
pub const MAX_HOLDS: usize = 1000;
pub const MAX_NAME_BYTES: usize = 128;
const DEFAULT_TTL: Duration = Duration::from_secs(10 * 60);
const MAX_TTL: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);
const MAX_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadHold {
    #[error("a hold's name is 1 to {MAX_NAME_BYTES} characters long")]
    NameLength,
    #[error("a hold's name is visible ASCII with no slash; percent-encode anything else")]
    NameCharacters,
    #[error("ttl is a duration above zero with a unit, such as 90s or 10m")]
    Ttl,
    #[error("ttl is 24h at most; send the PUT again to renew the hold")]
    TtlTooLong,
    #[error("timeout is a duration of 60s at most, and goes with wait=protected")]
    Timeout,
    #[error("the options are ttl=10m, wait=protected and timeout=5s")]
    Option,
}

/// A name that is safe as part of a file name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HoldName(String);

impl HoldName {
    pub fn new(name: &str) -> Result<Self, BadHold> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(BadHold::NameLength);
        }
        if !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/') {
            return Err(BadHold::NameCharacters);
        }
        Ok(Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HoldOptions {
    pub ttl: Duration,
    /// How long the caller will wait for protection to be published.
    pub patience: Duration,
}

impl HoldOptions {
    /// An unknown option is refused: a misspelt `ttl` would end the hold in mid-job.
    pub fn from_query(query: &str) -> Result<Self, BadHold> {
        let (mut ttl, mut waits, mut timeout) = (DEFAULT_TTL, false, None);
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').ok_or(BadHold::Option)? {
                ("ttl", text) => ttl = parse_duration(text).ok().filter(|ttl| !ttl.is_zero()).ok_or(BadHold::Ttl)?,
                ("wait", "protected") => waits = true,
                ("timeout", text) => timeout = Some(parse_duration(text).map_err(|_| BadHold::Timeout)?),
                _ => return Err(BadHold::Option),
            }
        }
        let patience = match timeout {
            None if waits => DEFAULT_PATIENCE,
            None => Duration::ZERO,
            Some(timeout) if waits && timeout <= MAX_PATIENCE => timeout,
            Some(_) => return Err(BadHold::Timeout),
        };
        if ttl > MAX_TTL { Err(BadHold::TtlTooLong) } else { Ok(Self { ttl, patience }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_the_folder_or_forge_a_log_line_are_refused() {
        for (name, expected) in [
            ("job-42", Ok(())),
            ("queue:mail@7%2F1", Ok(())),
            (&"x".repeat(MAX_NAME_BYTES), Ok(())),
            (&"x".repeat(MAX_NAME_BYTES + 1), Err(BadHold::NameLength)),
            ("", Err(BadHold::NameLength)),
            ("../gate", Err(BadHold::NameCharacters)),
            ("a\nb", Err(BadHold::NameCharacters)),
            ("é", Err(BadHold::NameCharacters)),
        ] {
            assert_eq!(HoldName::new(name).map(drop), expected, "{name:?}");
        }
    }

    #[test]
    fn options_are_read_as_people_type_them() {
        for (query, expected) in [
            ("", Ok((600, 0))),
            ("ttl=5M", Ok((300, 0))),
            ("ttl=1h30m&wait=protected", Ok((5400, 5))),
            ("timeout=1m&wait=protected&ttl=24h&", Ok((86_400, 60))),
            ("ttl=24h1s", Err(BadHold::TtlTooLong)),
            ("ttl=600", Err(BadHold::Ttl)),
            ("ttl=0s", Err(BadHold::Ttl)),
            ("ttl=-1s", Err(BadHold::Ttl)),
            ("ttl=", Err(BadHold::Ttl)),
            ("tll=1h", Err(BadHold::Option)),
            ("timeout=1s", Err(BadHold::Timeout)),
            ("wait=protected&timeout=61s", Err(BadHold::Timeout)),
        ] {
            let options = HoldOptions::from_query(query);
            assert_eq!(options.map(|o| (o.ttl.as_secs(), o.patience.as_secs())), expected, "{query:?}");
        }
    }
}
