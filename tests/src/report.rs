//! The rows of `make bench`, and the arithmetic behind them.

use std::time::{Duration, SystemTime};

/// A figure beside its target and its baseline from the same run.
pub struct Row {
    pub what: String,
    pub figure: String,
    pub target: String,
    pub baseline: String,
    pub holds: bool,
}

impl Row {
    /// A figure that may not exceed a limit.
    pub fn at_most(what: &str, figure: f64, limit: f64, unit: &str) -> Self {
        let (holds, target) = (figure <= limit, format!("<= {}", amount(limit, unit)));
        Self { what: what.into(), figure: amount(figure, unit), target, baseline: String::new(), holds }
    }

    pub fn at_least(what: &str, figure: f64, limit: f64, unit: &str) -> Self {
        let (holds, target) = (figure >= limit, format!(">= {}", amount(limit, unit)));
        Self { holds, target, ..Self::at_most(what, figure, limit, unit) }
    }

    /// A benchmark that could not run has not passed.
    pub fn not_run(why: &str) -> Self {
        Self {
            what: why.into(),
            figure: "NOT RUN".into(),
            target: String::new(),
            baseline: String::new(),
            holds: false,
        }
    }

    pub fn beside(self, what: &str, figure: f64, unit: &str) -> Self {
        Self { baseline: format!("{what}: {}", amount(figure, unit)), ..self }
    }
}

fn amount(figure: f64, unit: &str) -> String {
    let decimals = if figure.fract() == 0.0 || figure.abs() >= 100.0 { 0 } else { 2 };
    format!("{figure:.decimals$} {unit}").trim_end().into()
}

pub fn table(rows: &[Row]) -> String {
    let header = ["", "FIGURE", "TARGET", "RESULT", "BASELINE"];
    let cells = rows.iter().map(|row| {
        [row.what.as_str(), &row.figure, &row.target, if row.holds { "ok" } else { "MISSED" }, &row.baseline]
    });
    columns(&std::iter::once(header).chain(cells).collect::<Vec<_>>())
}

/// Lines of cells, aligned as kubectl does.
pub fn columns<const N: usize>(lines: &[[impl AsRef<str>; N]]) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].as_ref().chars().count()).max().unwrap_or(0) + 3;
    let padded =
        lines.iter().map(|line| (0..N).map(|at| format!("{:1$}", line[at].as_ref(), width(at))).collect::<String>());
    padded.map(|line| format!("{}\n", line.trim_end())).collect()
}

/// By nearest rank, so with fewer than 100 samples the 99th is the largest.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn millis_between(earlier: SystemTime, later: SystemTime) -> f64 {
    later.duration_since(earlier).unwrap_or(Duration::ZERO).as_secs_f64() * 1000.0
}

/// The size of a measurement: `full`, unless IDLEFIRST_TEST_SMALL only asks whether the benchmark runs.
pub fn size<T>(small: T, full: T) -> T {
    if crate::settings::setting("SMALL").is_some() { small } else { full }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let samples: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([0, 50, 99, 100].map(|percent| percentile(&samples, percent)), [1.0, 100.0, 198.0, 200.0]);
        assert_eq!(percentile(&[1.0, 3.0, 2.0], 99), 3.0);
    }

    #[test]
    fn a_figure_past_its_limit_or_not_a_number_misses() {
        let holds = |figure| Row::at_most("", figure, 3.0, "MB").holds;
        assert_eq!([3.0, 3.01, f64::NAN].map(holds), [true, false, false]);
    }
}
