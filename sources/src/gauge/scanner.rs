//! Turns a reply, pushed in chunks, into the gauge's value.

use idlefirst_core::policy::gauge::{Gauge, Operand};

use super::json::JsonScanner;
use super::tally::{Tally, number};
use super::text::TextScanner;
use super::{GaugeError, MAX_REPLY_BYTES};

const MAX_BARE_NUMBER_BYTES: usize = 256;

/// Scans one reply in constant memory. Where the chunks are cut never changes the answer.
pub struct Scanner<'a> {
    gauge: &'a Gauge,
    format: Format<'a>,
    tallies: Vec<Tally>,
    bytes: u64,
}

enum Format<'a> {
    Bare(Vec<u8>),
    Json(JsonScanner<'a>),
    Text(TextScanner<'a>),
}

impl<'a> Scanner<'a> {
    pub fn new(gauge: &'a Gauge) -> Self {
        let format = if gauge.terms.is_empty() {
            Format::Bare(Vec::new())
        } else if gauge.reads_json() {
            Format::Json(JsonScanner::new(&gauge.terms))
        } else {
            Format::Text(TextScanner::new(&gauge.terms))
        };
        Self { gauge, format, tallies: vec![Tally::default(); gauge.terms.len()], bytes: 0 }
    }

    /// Takes the next chunk. After an error the reading has failed, and the caller need not read the rest of the reply.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), GaugeError> {
        self.bytes += chunk.len() as u64;
        if self.bytes > MAX_REPLY_BYTES {
            return Err(GaugeError::TooLarge);
        }
        match &mut self.format {
            Format::Bare(body) if body.len() + chunk.len() > MAX_BARE_NUMBER_BYTES => {
                return Err(GaugeError::NotBareNumber);
            }
            Format::Bare(body) => body.extend_from_slice(chunk),
            Format::Json(json) => json.push(chunk, &mut self.tallies)?,
            Format::Text(text) => text.push(chunk, &mut self.tallies),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<f64, GaugeError> {
        let mut total = 0.0;
        match self.format {
            Format::Bare(body) => total = number(body.trim_ascii()).ok_or(GaugeError::NotBareNumber)?,
            Format::Json(json) => json.finish(&mut self.tallies)?,
            Format::Text(text) => {
                // A reply that has no match, and does not look like metrics or a status page, is an error. Otherwise
                // `or 0` would read an error page, or another server's reply, as an idle pod.
                let plausible = text.finish(&mut self.tallies);
                if !plausible && self.tallies.iter().all(|tally| tally.0.is_none()) {
                    return Err(GaugeError::NotText);
                }
            }
        }
        for (term, tally) in self.gauge.terms.iter().zip(self.tallies) {
            let value = match (&term.operand, tally.0) {
                (Operand::Constant(value), _) => *value,
                (_, Some(sum)) => sum?,
                (_, None) if term.or_zero => 0.0,
                (_, None) => return Err(GaugeError::Absent),
            };
            total += if term.subtract { -value } else { value };
        }
        match total {
            _ if !total.is_finite() => Err(GaugeError::NotFinite),
            _ if total < 0.0 => Err(GaugeError::Negative),
            _ => Ok(total),
        }
    }
}
