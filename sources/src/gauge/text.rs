//! Finds the lines of a text reply that hold a term's name, and parses only those. A library's parser would parse every
//! line, which is why none is used. `make bench ONLY=scrape` compares the two ways.

use idlefirst_core::policy::gauge::{Operand, Term};
use memchr::memmem::Finder;
use memchr::{memchr, memrchr};

use super::error::{GaugeError, MAX_LINE_BYTES};
use super::line::{self, Selector};
use super::tally::Tally;

/// How many of the first lines are looked at to tell what kind of reply this is. One is too few, because a status page
/// may open with lines that hold no number.
const OPENING_LINES: usize = 5;

pub(super) struct TextScanner<'a> {
    searches: Vec<Search<'a>>,
    /// The start of a line whose end has not arrived yet. It keeps one byte more than the limit, so that a line which
    /// is too long can be told.
    partial: Vec<u8>,
    /// How many opening lines were looked at, blank ones aside, and whether any was a comment, series or field.
    opening_lines: usize,
    plausible: bool,
}

struct Search<'a> {
    term: usize,
    name: Finder<'a>,
    selector: Selector<'a>,
}

impl<'a> TextScanner<'a> {
    pub(super) fn new(terms: &'a [Term]) -> Self {
        let searches = terms.iter().enumerate().filter_map(|(index, term)| match &term.operand {
            Operand::Name { name, matchers } => {
                Some(Search { term: index, name: Finder::new(name), selector: Selector::new(name, matchers) })
            }
            Operand::Constant(_) | Operand::Pointer(_) => None,
        });
        Self { searches: searches.collect(), partial: Vec::new(), opening_lines: 0, plausible: false }
    }

    pub(super) fn push(&mut self, chunk: &[u8], tallies: &mut [Tally]) {
        let (Some(first), Some(last)) = (memchr(b'\n', chunk), memrchr(b'\n', chunk)) else {
            return self.keep(chunk);
        };
        self.keep(&chunk[..first]);
        self.scan_partial(tallies);
        self.scan(&chunk[first..last], tallies);
        self.keep(&chunk[last + 1..]);
    }

    /// Scans the last line, and returns whether the reply could be metrics or a status page. An empty reply could: some
    /// exporters send nothing before the first job.
    pub(super) fn finish(mut self, tallies: &mut [Tally]) -> bool {
        self.scan_partial(tallies);
        self.plausible || self.opening_lines == 0
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_LINE_BYTES + 1 - self.partial.len();
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn scan_partial(&mut self, tallies: &mut [Tally]) {
        let mut line = std::mem::take(&mut self.partial);
        self.scan(&line, tallies);
        line.clear();
        self.partial = line;
    }

    fn scan(&mut self, lines: &[u8], tallies: &mut [Tally]) {
        let opening = lines.split(|byte| *byte == b'\n').map(|line| head(line).trim_ascii());
        for line in opening.filter(|line| !line.is_empty()).take(OPENING_LINES - self.opening_lines) {
            self.opening_lines += 1;
            self.plausible |= line::is_plausible(line);
        }
        for search in &self.searches {
            let mut rest = lines;
            while let Some(hit) = search.name.find(rest) {
                let start = memrchr(b'\n', &rest[..hit]).map_or(0, |newline| newline + 1);
                let end = memchr(b'\n', &rest[hit..]).map_or(rest.len(), |length| hit + length);
                let (line, tally) = (&rest[start..end], &mut tallies[search.term]);
                if line.len() <= MAX_LINE_BYTES {
                    search.selector.read(line, tally);
                } else if search.selector.after_name(head(line)).is_some() {
                    tally.add(Err(GaugeError::GarbledLine));
                }
                rest = rest.get(end + 1..).unwrap_or_default();
            }
        }
    }
}

fn head(line: &[u8]) -> &[u8] {
    &line[..line.len().min(MAX_LINE_BYTES)]
}
