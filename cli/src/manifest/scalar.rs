//! What an unquoted YAML scalar means to kubectl, which reads YAML 1.1: `0644` is 420 and `on` is true.

use serde_json::{Number, Value};

/// The value of a plain scalar, or `None` for `.inf` and `.nan`, which JSON and so Kubernetes cannot hold.
pub fn resolve(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Value::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF") => return None,
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) || text.starts_with("._") {
        return None;
    }
    let digits = text.replace('_', "");
    integer(&digits).or_else(|| float(&digits))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn float(text: &str) -> Option<Number> {
    let value: f64 = text.parse().ok()?;
    // kubectl passes `2.0` and `1e3` on as integers, so they are valid where an integer is wanted.
    if value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        return Some((value as i64).into());
    }
    Number::from_f64(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        for (text, expected) in [
            ("0644", json!(420)),
            ("0o644", json!(420)),
            ("0x1F", json!(31)),
            ("-0b11", json!(-3)),
            ("089", json!(89)),
            ("1_000", json!(1000)),
            ("1e3", json!(1000)),
            ("2.0", json!(2)),
            (".5", json!(0.5)),
            ("18446744073709551615", json!(u64::MAX)),
            ("on", json!(true)),
            ("N", json!(false)),
            ("oN", json!("oN")),
            ("~", json!(null)),
            ("1e999", json!("1e999")),
            ("-inf", json!("-inf")),
            ("1.2.3", json!("1.2.3")),
            ("12:30", json!("12:30")),
            ("2026-01-02", json!("2026-01-02")),
            ("100m", json!("100m")),
            ("._5", json!("._5")),
            ("-", json!("-")),
        ] {
            assert_eq!(resolve(text), Some(expected), "{text}");
        }
        assert_eq!(resolve("-.inf"), None);
    }
}
