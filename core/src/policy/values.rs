//! Plain values, read as people type them. An error continues a sentence that starts with the value.

use super::{DrainUntil, PRESETS, Preset};
use crate::quantity::{Millicores, Quantity};
use crate::text::nearest;

pub fn is_off(text: &str) -> bool {
    ["off", "false", "no", "none"].iter().any(|off| text.trim().eq_ignore_ascii_case(off))
}

/// Reads `off` as none.
pub fn unless_off<T>(parse: impl Fn(&str) -> Result<T, String>) -> impl Fn(&str) -> Result<Option<T>, String> {
    move |text| if is_off(text) { Ok(None) } else { parse(text.trim()).map(Some) }
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("is neither \"true\" nor \"false\"".into()),
    }
}

pub fn list(text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    for item in text.split(|c: char| c == ',' || c.is_whitespace()) {
        if !item.is_empty() && !items.contains(&item) {
            items.push(item);
        }
    }
    items
}

pub fn port(text: &str) -> Result<u16, String> {
    let number = text.trim().trim_start_matches(':').parse().ok().filter(|port| *port != 0);
    number.ok_or_else(|| "is not a port: write a number from 1 to 65535".into())
}

pub fn ports(text: &str) -> Result<Vec<u16>, String> {
    let ports: Option<Vec<u16>> = list(text).into_iter().map(|item| port(item).ok()).collect();
    let ports = ports.filter(|ports| !ports.is_empty());
    ports.ok_or_else(|| "is not a list of ports: write numbers from 1 to 65535, like 8080,8443".into())
}

pub fn cores(text: &str) -> Result<Millicores, String> {
    let in_cores = !text.ends_with('m');
    match Quantity::parse(text).filter(|_| !in_cores || text.parse::<f64>().is_ok()) {
        Some(Quantity(amount)) if amount > 0.0 => Ok(Millicores::from_cores(amount)),
        _ => Err("is not an amount of CPU: write it like 100m or 0.1, or off".into()),
    }
}

/// `basis` is what a percentage refers to.
pub fn cpu_threshold(text: &str, basis: Option<Millicores>) -> Result<Millicores, String> {
    let Some(percent) = text.strip_suffix('%') else {
        let threshold = cores(text)?;
        // `cpu: 50` would leave a working pod idle for ever.
        return if threshold.cores() >= 10.0 && !text.ends_with('m') {
            Err(format!("means {text} whole cores: write {text}m for millicores, or {threshold} if you mean it"))
        } else {
            Ok(threshold)
        };
    };
    match (percent.trim().parse::<f64>(), basis) {
        (Ok(percent), Some(basis)) if percent > 0.0 && percent <= 10_000.0 => {
            Ok(Millicores::from_cores(basis.cores() * percent / 100.0))
        }
        (Ok(_), None) => Err("is a share of no CPU limit or request: set one, or write an amount like 100m".into()),
        _ => Err("is not a percentage: write it like 20%".into()),
    }
}

pub fn drain_until(text: &str) -> Result<DrainUntil, String> {
    match text.trim().to_lowercase().as_str() {
        "idle" => Ok(DrainUntil::Idle),
        "exit" => Ok(DrainUntil::Exit),
        _ => Err("is neither idle nor exit".into()),
    }
}

pub fn preset(text: &str) -> Result<&'static Preset, String> {
    let names = || PRESETS.iter().map(|preset| preset.name);
    Preset::named(text).ok_or_else(|| match nearest(text, names()) {
        Some(name) => format!("is not a preset: did you mean {name}?"),
        None => format!("is not a preset: use one of {}", names().collect::<Vec<_>>().join(", ")),
    })
}
