//! The `stop` setting: how to make a worker take no more work.

use crate::invalid::Invalid;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Signal(Signal),
    Http(HttpStop),
    /// A program and its arguments. No shell is involved.
    Exec(Vec<String>),
    /// An absolute path to create.
    File(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainUntil {
    #[default]
    Idle,
    Exit,
}

impl DrainUntil {
    pub(super) fn parse(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().as_str() {
            "idle" => Ok(Self::Idle),
            "exit" => Ok(Self::Exit),
            _ => Err(Invalid::because("is neither idle nor exit")),
        }
    }
}

/// `$(NAME)` in the headers and the body is still to be read from the container's environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpStop {
    pub method: String,
    pub port: u16,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    /// Without `SIG`.
    pub name: &'static str,
    pub number: i32,
}

/// Linux's numbers, which amd64 and arm64 share.
const SIGNALS: [(&str, i32); 12] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("TSTP", 20),
    ("TTIN", 21),
    ("TTOU", 22),
    ("WINCH", 28),
    ("PWR", 30),
];

impl Signal {
    pub const TERM: Self = Self { name: "TERM", number: 15 };

    /// Takes `TERM`, `SIGTERM` or `15`.
    pub fn named(name: &str) -> Option<Self> {
        signal(name).ok()
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SIG{}", self.name)
    }
}

impl Stop {
    pub(super) fn parse(text: &str) -> Result<Self, Invalid> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let rest = rest.trim();
        match kind.trim().to_lowercase().as_str() {
            "signal" => signal(rest).map(Self::Signal),
            "http" => http(rest).map(Self::Http),
            "exec" => words(rest).map(Self::Exec),
            "file" if rest.starts_with('/') && !rest.contains(char::is_control) => Ok(Self::File(rest.into())),
            "file" => Err(Invalid::because("needs an absolute path, such as file:/tmp/stop")),
            _ => Err(match signal(text) {
                Ok(signal) => Invalid::new("needs its kind", format!("write signal:{}", signal.name)),
                Err(_) => Invalid::new(
                    "is not a stop action",
                    "write signal:TSTP, http:POST :8080/drain, exec:COMMAND or file:/path",
                ),
            }),
        }
    }

    /// Whether it usually makes the worker finish and leave.
    pub fn ends_the_worker(&self) -> bool {
        matches!(self, Self::Signal(Signal { name: "TERM" | "INT" | "QUIT", .. }))
    }

    /// Says what it is, with no command line or secret.
    pub fn summary(&self) -> String {
        match self {
            Self::Signal(signal) => signal.to_string(),
            Self::Http(http) => format!("an HTTP {} to port {}", http.method, http.port),
            Self::Exec(_) => "a command".into(),
            Self::File(_) => "a stop file".into(),
        }
    }
}

fn signal(text: &str) -> Result<Signal, Invalid> {
    let upper = text.to_uppercase();
    let typed = upper.trim_start_matches('-');
    let typed = typed.strip_prefix("SIG").unwrap_or(typed);
    match SIGNALS.into_iter().find(|(name, number)| *name == typed || typed.parse() == Ok(*number)) {
        Some((name, number)) => Ok(Signal { name, number }),
        None => {
            let names = SIGNALS.map(|(name, _)| name).join(", ");
            Err(Invalid::new("names no signal that a worker can handle", format!("use {names}")))
        }
    }
}

fn http(text: &str) -> Result<HttpStop, Invalid> {
    const FIX: &str = "write it like http:POST :8080/drain, with no host: the call goes to the pod itself";
    let (method, target) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [target] => ("POST".to_owned(), target),
        [method, target] => (method.to_uppercase(), target),
        _ => return Err(Invalid::new("is not a method and an address", FIX)),
    };
    if !["GET", "POST", "PUT", "PATCH", "DELETE"].contains(&method.as_str()) {
        return Err(Invalid::new("has an unknown method", "use GET, POST, PUT, PATCH or DELETE"));
    }
    let target = ["http:", "//", "localhost", "127.0.0.1", ":"]
        .into_iter()
        .fold(target, |rest, prefix| rest.strip_prefix(prefix).unwrap_or(rest));
    let (port, path) = target.split_at(target.find('/').unwrap_or(target.len()));
    let port = super::values::port(port).map_err(|_| Invalid::new("has no port", FIX))?;
    if !path.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Invalid::new("has a path that is not plain ASCII", "percent-encode it"));
    }
    let path = if path.is_empty() { "/" } else { path }.to_owned();
    Ok(HttpStop { method, port, path, headers: Vec::new(), body: String::new() })
}

/// One `Name: value` a line.
pub(super) fn headers(text: &str) -> Result<Vec<(String, String)>, Invalid> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines
        .enumerate()
        .map(|(index, line)| match line.split_once(':').map(|(name, value)| (name.trim(), value.trim())) {
            Some((name, value)) if is_name(name) && !value.contains(char::is_control) => {
                Ok((name.into(), value.into()))
            }
            _ => Err(Invalid::new(
                format!("header {} is malformed", index + 1),
                "write one \"Name: value\" on each line",
            )),
        })
        .collect()
}

/// A JSON array, or words with shell quoting.
pub(super) fn words(text: &str) -> Result<Vec<String>, Invalid> {
    let words = match serde_json::from_str(text) {
        Ok(words) => words,
        Err(_) => shlex::split(text).ok_or_else(|| Invalid::because("has a quote that is not closed"))?,
    };
    let is_operator = |word: &String| ["|", "||", "&&", "&", ";", ">", ">>", "<", "2>&1"].contains(&word.as_str());
    if words.is_empty() {
        Err(Invalid::because("needs a command, such as /app/command --flag"))
    } else if words.iter().any(is_operator) && !text.starts_with('[') {
        Err(Invalid::new("uses shell syntax, but runs with no shell", "write it as sh -c '...'"))
    } else {
        Ok(words)
    }
}
