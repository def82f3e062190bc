//! The numbers that a reply gives for one term.

use super::GaugeError;

/// The sum of one term's matches so far, or the first error among them. It is None until something has matched.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally(pub Option<Result<f64, GaugeError>>);

impl Tally {
    pub(super) fn add(&mut self, value: Result<f64, GaugeError>) {
        self.0 = Some(self.0.unwrap_or(Ok(0.0)).and_then(|sum| Ok(sum + value?)));
    }
}

/// Parses a number. `NaN` and `+Inf` are accepted here: they carry through to the total, which the scanner checks once
/// at the end.
pub(super) fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}
