//! Tables for people, and JSON and YAML for programs.

use std::time::Duration;

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use idlefirst_core::text::plain;
use serde::Serialize;

/// Longer than any of our own messages.
const LONGEST_TEXT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Data {
    Json,
    Yaml,
}

impl Data {
    pub fn render(self, report: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(report)? + "\n",
            Self::Yaml => serde_saphyr::to_string(report)?,
        })
    }
}

/// Text from a pod or a file, fit for a terminal. JSON too needs it, since JSON leaves C1 controls as they are.
pub fn safe(text: &str) -> String {
    plain(text, LONGEST_TEXT)
}

/// Borderless, as kubectl's. An empty cell shows as `-`.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    let cell = |text: String| if text.is_empty() { "-".into() } else { safe(&text) };
    table.load_style(NOTHING).add_rows(rows.into_iter().map(|row| row.into_iter().map(cell).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// A length of time in its two largest units.
pub fn span(length: Duration) -> String {
    let seconds = length.as_secs();
    let ((large, large_unit), (small, small_unit)) = match seconds {
        ..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, "m"), (seconds % 60, "s")),
        3600..172_800 => ((seconds / 3600, "h"), (seconds / 60 % 60, "m")),
        _ => ((seconds / 86_400, "d"), (seconds / 3600 % 24, "h")),
    };
    if small == 0 { format!("{large}{large_unit}") } else { format!("{large}{large_unit}{small}{small_unit}") }
}

/// `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    match names.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_keep_their_two_largest_units() {
        let spans = [0, 59, 60, 61, 3599, 3661, 86_400, 180_000].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "59s", "1m", "1m1s", "59m59s", "1h1m", "24h", "2d2h"]);
    }

    #[test]
    fn a_cell_keeps_to_its_line_and_drives_no_terminal() {
        let rows = [["A", "B"], ["x\n\x1b[2J\u{9b}", ""]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(rows), "A                    B\nx\\n\\u{1b}[2J\\u{9b}   -\n");
    }
}
