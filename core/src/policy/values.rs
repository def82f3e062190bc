//! Plain values, read as people type them. An error continues a sentence that starts with the value.

use crate::invalid::Invalid;
use crate::objects::quantity::{Millicores, Quantity};

pub fn is_off(text: &str) -> bool {
    ["off", "false", "no", "none"].iter().any(|off| text.trim().eq_ignore_ascii_case(off))
}

/// Reads `off` as none.
pub fn unless_off<T>(parse: impl Fn(&str) -> Result<T, Invalid>) -> impl Fn(&str) -> Result<Option<T>, Invalid> {
    move |text| if is_off(text) { Ok(None) } else { parse(text.trim()).map(Some) }
}

pub fn switch(text: &str) -> Result<bool, Invalid> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Invalid::because("is neither \"true\" nor \"false\"")),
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

pub fn port(text: &str) -> Result<u16, Invalid> {
    let number = text.trim().trim_start_matches(':').parse().ok().filter(|port| *port != 0);
    number.ok_or_else(|| Invalid::new("is not a port", "write a number from 1 to 65535"))
}

pub fn ports(text: &str) -> Result<Vec<u16>, Invalid> {
    let ports: Option<Vec<u16>> = list(text).into_iter().map(|item| port(item).ok()).collect();
    let ports = ports.filter(|ports| !ports.is_empty());
    ports.ok_or_else(|| Invalid::new("is not a list of ports", "write numbers from 1 to 65535, like 8080,8443"))
}

pub fn cores(text: &str) -> Result<Millicores, Invalid> {
    let is_in_a_unit_of_cpu = text.ends_with('m') || text.parse::<f64>().is_ok();
    match Quantity::parse(text) {
        Some(Quantity(amount)) if is_in_a_unit_of_cpu && amount > 0.0 => Ok(Millicores::from_cores(amount)),
        _ => Err(Invalid::new("is not an amount of CPU", "write it like 100m or 0.1, or off")),
    }
}

/// `basis` is what a percentage refers to.
pub fn cpu_threshold(text: &str, basis: Option<Millicores>) -> Result<Millicores, Invalid> {
    let Some(percent) = text.strip_suffix('%') else {
        let threshold = cores(text)?;
        // `cpu: 50` would leave a working pod idle for ever.
        return if threshold.cores() >= 10.0 && !text.ends_with('m') {
            Err(Invalid::new(
                format!("means {text} whole cores"),
                format!("write {text}m for millicores, or {threshold} if you mean it"),
            ))
        } else {
            Ok(threshold)
        };
    };
    match (percent.trim().parse::<f64>(), basis) {
        (Ok(percent), Some(basis)) if percent > 0.0 && percent <= 10_000.0 => {
            Ok(Millicores::from_cores(basis.cores() * percent / 100.0))
        }
        (Ok(_), None) => {
            Err(Invalid::new("is a share of no CPU limit or request", "set one, or write an amount like 100m"))
        }
        _ => Err(Invalid::new("is not a percentage", "write it like 20%")),
    }
}
