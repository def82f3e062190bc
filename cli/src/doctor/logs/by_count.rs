//! Mines patterns from lines that do not name their job: phrases that say start and end, and come equally often.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use idlefirst_core::policy::LogRule;

use super::pattern::{Branch, any_of, edge, literal};
use super::text::Row;
use super::words::Sense;

const STARTS_TRIED: usize = 8;
const FIRST_ENDS_TRIED: usize = 4;
const ENDS_TRIED: usize = 64;

/// A word, alone or with the word before or after it.
struct Phrase<'a> {
    text: &'a str,
    plainness: u8,
    /// `job started` is safer than `started`, and that than `resize started`, which other kinds of job would not say.
    safety: u8,
    rows: BTreeSet<usize>,
}

pub fn rules(rows: &[Row]) -> Vec<LogRule> {
    let starts = phrases(rows, as_start);
    let mut ends = phrases(rows, |senses, word| senses[word].as_end());
    ends.truncate(ENDS_TRIED);
    let mut rules = Vec::new();
    for start in starts.iter().take(STARTS_TRIED) {
        let fits = |end: &&Phrase| end.rows.is_disjoint(&start.rows) && never_outnumber(rows, &start.rows, &end.rows);
        let fitting: Vec<_> = ends.iter().filter(fits).collect();
        // A line in the middle of every job is commoner than any one way to end, so the first choice is not the only one.
        for first in 0..fitting.len().min(FIRST_ENDS_TRIED) {
            rules
                .push(LogRule { start: any_of([branch(start)]), end: any_of(ends_of(rows, start, &fitting[first..])) });
        }
    }
    rules
}

/// Takes each phrase that ends more jobs, as long as no job is ended twice.
fn ends_of(rows: &[Row], start: &Phrase, candidates: &[&Phrase]) -> Vec<Branch> {
    let (mut chosen, mut ending) = (Vec::new(), BTreeSet::new());
    for end in candidates {
        let with_it = &ending | &end.rows;
        if with_it.len() > ending.len() && never_outnumber(rows, &start.rows, &with_it) {
            ending = with_it;
            chosen.push(branch(end));
        }
    }
    chosen
}

/// `error processing job` and `processing done` begin no job.
fn as_start(senses: &[Sense], word: usize) -> u8 {
    let mut around = senses.iter().take(word + 2).skip(word.saturating_sub(3));
    if around.any(|sense| sense.says_how_it_went() || sense.queues) { 0 } else { senses[word].as_start() }
}

fn branch(Phrase { text, .. }: &Phrase) -> Branch {
    Branch {
        before: edge(text.chars().next()).into(),
        word: literal(text),
        after: edge(text.chars().next_back()).into(),
    }
}

/// The plainest and commonest first. Of two that are as common, the later comes first: the other may end only a step.
fn phrases<'a>(rows: &[Row<'a>], plainness: fn(&[Sense], usize) -> u8) -> Vec<Phrase<'a>> {
    let mut found = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        for at in 0..row.words.len() {
            let plainness = plainness(&row.senses, at);
            if plainness == 0 {
                continue;
            }
            let fixed = |other: &usize| row.words.get(*other).is_some_and(|word| word.is_fixed());
            for other in [at, at.saturating_sub(1), at + 1].into_iter().filter(fixed) {
                let text = &row.text[row.words[at.min(other)].from..row.words[at.max(other)].to()];
                // What follows a colon or a bracket is the text of one error, and the next error has another.
                let is_same_clause = row.gap_before(at.max(other)) == " " && row.senses[other].is_noun;
                let safety =
                    if other == at { 1 } else { 2 * u8::from(is_same_clause || (other < at && row.is_key(other))) };
                let new = || (Phrase { text, plainness, safety, rows: BTreeSet::new() }, false);
                let (phrase, is_routine) = found.entry(text).or_insert_with(new);
                phrase.rows.insert(index);
                *is_routine |= row.senses.iter().any(|sense| sense.is_routine);
            }
        }
    }
    let mut phrases: Vec<_> = found.into_values().filter(|(_, is_routine)| !is_routine).map(|(one, _)| one).collect();
    phrases
        .sort_by_cached_key(|one| Reverse((one.plainness, one.rows.len(), one.rows.iter().sum::<usize>(), one.safety)));
    let mut same = BTreeSet::new();
    phrases.retain(|phrase| same.insert(phrase.rows.clone()));
    phrases
}

/// Whether each end has a job to end. Ends before a log's first start are of jobs that began before the log did.
fn never_outnumber(rows: &[Row], starts: &BTreeSet<usize>, ends: &BTreeSet<usize>) -> bool {
    let mut open: BTreeMap<usize, usize> = BTreeMap::new();
    for row in starts.union(ends) {
        if starts.contains(row) {
            *open.entry(rows[*row].log).or_default() += 1;
        } else if let Some(open) = open.get_mut(&rows[*row].log) {
            let Some(fewer) = open.checked_sub(1) else { return false };
            *open = fewer;
        }
    }
    true
}
