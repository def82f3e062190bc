//! The part of a gauge before `#`: a port and a path on the pod itself.

use crate::invalid::Invalid;

const EXAMPLE: &str = ":9090/metrics#jobs_running";

/// The hosts that people write when they mean the pod itself. Any other host is refused.
const OWN_HOSTS: [&str; 7] = ["", "localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]", "$(pod_ip)"];

pub(super) fn parse(text: &str) -> Result<(u16, String), Invalid> {
    let scheme = text.split_once("://").filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic()));
    let rest = match scheme {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
        Some(_) => {
            return Err(Invalid::new("gauges are read over plain HTTP only", format!("write it like {EXAMPLE}")));
        }
        None => text,
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Ok((port(authority.trim(), scheme.is_some())?, checked_path(path)?))
}

fn port(authority: &str, is_url: bool) -> Result<u16, Invalid> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host.trim(), port.trim()),
        _ if authority.bytes().all(|byte| byte.is_ascii_digit()) => ("", authority),
        _ => (authority, ""),
    };
    if !OWN_HOSTS.contains(&host.to_ascii_lowercase().as_str()) {
        return Err(Invalid::new(
            format!("it starts with {host:?}, but a gauge is only read from the pod itself"),
            format!("start with the port, like {EXAMPLE}"),
        ));
    }
    match port.parse() {
        Ok(port @ 1..) => Ok(port),
        _ if port.is_empty() && is_url => Ok(80),
        _ if port.is_empty() => Err(Invalid::new("it has no port", format!("write it like {EXAMPLE}"))),
        _ => Err(Invalid::new(format!("{port:?} is not a port"), "use a number from 1 to 65535")),
    }
}

fn checked_path(path: &str) -> Result<String, Invalid> {
    match path.chars().find(|c| !c.is_ascii_graphic() || "\"<>`{}".contains(*c)) {
        Some(bad) => Err(Invalid::new(
            format!("its path holds {bad:?}"),
            format!("put # between the path and the series, like {EXAMPLE}, or percent-encode it"),
        )),
        None if path.starts_with('/') => Ok(path.to_owned()),
        None => Ok(format!("/{path}")),
    }
}
