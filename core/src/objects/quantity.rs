//! Kubernetes quantities.

use serde::{Deserialize, Deserializer};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millicores(pub u32);

impl Millicores {
    /// Rounds up to a whole millicore, as the API server does. A millionth is taken off first, so that a floating-point
    /// error does not add a millicore.
    pub fn from_cores(cores: f64) -> Self {
        Self((cores * 1000.0 - 1e-6).ceil() as u32)
    }

    pub fn cores(self) -> f64 {
        f64::from(self.0) / 1000.0
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}m", self.0)
    }
}

/// An amount in its base unit: cores or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Quantity(pub f64);

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (number, suffix) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
        let power =
            |letter: &str| ["K", "M", "G", "T", "P", "E"].iter().position(|p| *p == letter).map(|n| n as i32 + 1);
        let scale = match suffix {
            "" => 1.0,
            "n" => 1e-9,
            "u" => 1e-6,
            "m" => 1e-3,
            "k" => 1e3,
            _ => match suffix.strip_suffix('i') {
                Some(letter) => 1024f64.powi(power(letter)?),
                None => 1000f64.powi(power(suffix)?),
            },
        };
        let amount = number.trim_end().parse::<f64>().ok()? * scale;
        (amount.is_finite() && amount >= 0.0).then_some(Self(amount))
    }

    pub fn millicores(self) -> Millicores {
        Millicores::from_cores(self.0)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    /// The API server sends text; manifests also hold bare numbers.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value
            .as_f64()
            .map(Self)
            .or_else(|| value.as_str().and_then(Self::parse))
            .ok_or_else(|| serde::de::Error::custom(format!("{value} is not a quantity such as 100m or 64Mi")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation() {
        for (text, amount) in
            [("2", 2.0), (" 0.5 ", 0.5), ("250m", 0.25), ("1e3", 1e3), ("2k", 2e3), ("1M", 1e6), ("64Mi", 67_108_864.0)]
        {
            assert_eq!(Quantity::parse(text), Some(Quantity(amount)), "{text}");
        }
        for text in ["", "m", "5O", "-1", "NaN", "inf", "1e999", "1mi"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }

    #[test]
    fn millicores_round_up_but_not_from_float_noise() {
        for (text, millicores) in [("0.1", 100), ("1.1", 1100), ("0.0001", 1), ("0", 0), ("700m", 700)] {
            assert_eq!(Quantity::parse(text).unwrap().millicores(), Millicores(millicores), "{text}");
        }
    }
}
