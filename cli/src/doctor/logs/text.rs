//! The lines of some logs, split into words once for all the ways of mining them.

use std::collections::HashMap;

use idlefirst_core::objects::time::Moment;

use super::line::Log;
use super::words::{Sense, Word, split};

pub struct Row<'a> {
    /// Which of the logs it is from. An id means something only within one.
    pub log: usize,
    pub at: Moment,
    pub text: &'a str,
    pub words: Vec<Word<'a>>,
    pub senses: Vec<Sense>,
}

impl<'a> Row<'a> {
    /// The text between a word and the one before it.
    pub fn gap_before(&self, word: usize) -> &'a str {
        let from = word.checked_sub(1).map_or(0, |before| self.words[before].to());
        &self.text[from..self.words[word].from]
    }

    /// Whether the word is the name of a field, as in `queue=mail` or `"queue":"mail"`.
    pub fn is_key(&self, word: usize) -> bool {
        let after = &self.text[self.words[word].to()..];
        after.starts_with('=') || after.starts_with("\":")
    }

    /// Whether a poll or the like is named within two words of this one.
    pub fn is_routine(&self, word: usize) -> bool {
        self.senses.iter().take(word + 3).skip(word.saturating_sub(2)).any(|sense| sense.is_routine)
    }
}

pub fn rows(logs: &[Log]) -> Vec<Row<'_>> {
    let (mut known, mut rows) = (HashMap::new(), Vec::new());
    for (log, lines) in logs.iter().enumerate() {
        for line in lines {
            let words = split(&line.text);
            let mut senses = vec![Sense::default(); words.len()];
            for (word, sense) in words.iter().zip(&mut senses).filter(|(word, _)| word.is_fixed()) {
                *sense = *known.entry(word.text).or_insert_with(|| Sense::of(word.text));
            }
            rows.push(Row { log, at: line.at, text: &line.text, words, senses });
        }
    }
    rows
}
