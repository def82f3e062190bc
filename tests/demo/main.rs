//! Plays each situation twice on a real cluster, stock and with idlefirst. Arguments choose situations by name.

mod nodes;
mod screen;
mod workers;

use std::process::ExitCode;

/// A line of the closing table: what was counted, on stock Kubernetes and with idlefirst.
pub struct Score {
    pub what: &'static str,
    pub stock: String,
    pub idlefirst: String,
}

/// All are prepared at the start, so that their clusters come up together, and then played in turn.
type Situation = (&'static str, fn() -> Box<dyn FnOnce() -> Vec<Score>>);

#[rustfmt::skip]
const SITUATIONS: &[Situation] = &[
    ("workers", || Box::new(workers::play)),
    ("nodes", || Box::new(nodes::prepare())),
];

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let chosen = SITUATIONS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name));
    let prepared: Vec<_> = chosen.map(|(_, prepare)| prepare()).collect();
    let scores: Vec<_> = prepared.into_iter().flat_map(|play| play()).collect();
    if scores.is_empty() {
        eprintln!("no such situation; there are: {}", SITUATIONS.iter().map(|s| s.0).collect::<Vec<_>>().join(", "));
        return ExitCode::FAILURE;
    }
    let mut rows = vec![["", "STOCK", "IDLEFIRST"].map(String::from)];
    rows.extend(scores.into_iter().map(|score| [score.what.into(), score.stock, score.idlefirst]));
    print!("\n{}", idlefirst_tests::report::columns(&rows));
    ExitCode::SUCCESS
}
