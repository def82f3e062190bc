//! A figure over several seeds, and whether there were enough of them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub mean: f64,
    pub most: f64,
    pub seeds: usize,
    /// Of the mean.
    standard_error: f64,
}

impl Spread {
    pub fn of(samples: &[f64]) -> Self {
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Self {
            least: samples.iter().copied().fold(f64::INFINITY, f64::min),
            mean,
            most: samples.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            seeds: samples.len(),
            standard_error: (variance / count).sqrt(),
        }
    }

    /// Whether the mean is at least two standard errors from a limit, on either side. One seed never is.
    pub fn is_clear_of(&self, limit: f64) -> bool {
        (self.mean - limit).abs() >= 2.0 * self.standard_error
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { least, mean, most, seeds, .. }, digits) = (self, f.precision().unwrap_or(2));
        write!(f, "{mean:.digits$} ({least:.digits$} to {most:.digits$}, {seeds} seeds)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_that_scatter_around_a_limit_do_not_settle_it() {
        let spread = Spread::of(&[1.0, 1.2, 1.1]);
        assert_eq!(spread.to_string(), "1.10 (1.00 to 1.20, 3 seeds)");
        assert_eq!([0.9, 1.02, 1.3].map(|limit| spread.is_clear_of(limit)), [true, false, true]);
        assert!(!Spread::of(&[5.0]).is_clear_of(1.0));
    }
}
