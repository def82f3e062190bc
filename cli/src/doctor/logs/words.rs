//! Splits a line of a log into words, and knows the words that workers use for a job's start and end.

/// What follows is a payload or a stack trace, and mining costs the square of a line's words.
const MOST_WORDS: usize = 64;

const BEGINS: &str = "start starts started starting begin begins began begun beginning processing executing running \
    performing handling working run exec execute process handle perform → ▶ ► -> --> => >> >>> >";
const TAKES: &str = "received receive recv got picked picking pick claimed claim dequeued fetched took taking take \
    accepted reserved leased acquired consumed consuming pulled popped new active +";
const QUEUES: &str = "queued enqueued enqueue enqueuing scheduled scheduling submitted published pushed requeued";
const ENDS: &str = "done finish finishes finished complete completed end ends ended success successful successfully \
    succeeded ok processed executed performed handled ack acked acknowledged skipped ← ✓ ✔ ✅ <- <-- <= << <<< <";
const FAILS: &str = "fail fails failed failure errored exception raised threw panic panicked crashed died aborted abort \
    cancelled canceled timeout timed killed rejected nack nacked retry retrying requeued requeue requeuing requeueing dead \
    exited discarded dropped abandoned giving gave permanently exhausted unable cannot could couldn ✗ ✘ ❌ ! !! !!!";
const ERRORS: &str = "error err fatal critical severe traceback";
const MEASURES: &str = "took elapsed duration lasted ms";
const LEVELS: &str = "info debug trace notice warn warning level lvl";
const ROUTINES: &str = "poll polls polling polled heartbeat health healthz healthcheck ping tick keepalive";
const NOUNS: &str = "job task message msg item work id jid request event";
const PARTICLES: &str = "a an is of for on to up not the with";
const BEFORE_AMOUNTS: &str = "in after took attempt attempts of try retry retries elapsed duration ms code status exit";
const AFTER_AMOUNTS: &str = "s ms sec secs seconds jobs tasks items messages rows records bytes attempts retries times";

#[derive(Clone, Copy, Debug)]
pub struct Word<'a> {
    pub text: &'a str,
    /// Its first byte in the line.
    pub from: usize,
}

impl Word<'_> {
    pub fn to(&self) -> usize {
        self.from + self.text.len()
    }

    /// Whether it may be part of the program's own text, and so of a pattern.
    pub fn is_fixed(&self) -> bool {
        !self.text.contains(|c: char| c.is_ascii_digit())
    }
}

/// A word keeps the dots of `tasks.resize` and the colons of a time. A sign such as `→` is a word if it stands alone.
pub fn split(line: &str) -> Vec<Word<'_>> {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let (mut words, mut offset) = (Vec::new(), 0);
    for chunk in line.split_inclusive(char::is_whitespace) {
        let mut rest = chunk.trim_end();
        let end = offset + rest.len();
        offset += chunk.len();
        if !rest.is_empty() && !rest.contains(char::is_alphanumeric) {
            words.push(Word { text: rest, from: end - rest.len() });
            rest = "";
        }
        while let Some(first) = rest.find(is_letter) {
            rest = &rest[first..];
            let mut length = 0;
            loop {
                length += rest[length..].find(|c| !is_letter(c)).unwrap_or(rest.len() - length);
                let (word, after) = rest.split_at(length);
                let is_time = word.bytes().all(|byte| b"0123456789T:.-".contains(&byte));
                let joins = |joint: &&str| {
                    let next = after.strip_prefix(*joint).and_then(|after| after.chars().next());
                    next.is_some_and(|c| if *joint == ":" { is_time && c.is_ascii_digit() } else { is_letter(c) })
                };
                let Some(joint) = ["::", ".", "\\", ":"].into_iter().find(joins) else { break };
                length += joint.len();
            }
            words.push(Word { text: &rest[..length], from: end - rest.len() });
            rest = &rest[length..];
        }
        if words.len() >= MOST_WORDS {
            break;
        }
    }
    words.truncate(MOST_WORDS);
    words
}

/// What a word says about a job. It may say several things: `took` a job, or `took` 3 s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sense {
    pub begins: bool,
    /// The worker has the job, or is doing something to it.
    pub takes: bool,
    pub queues: bool,
    pub ends: bool,
    pub fails: bool,
    /// It may be no more than the line's level.
    pub is_error: bool,
    pub measures: bool,
    pub is_level: bool,
    /// A worker does this at rest too.
    pub is_routine: bool,
    /// It is too common to be the name of a kind of job.
    pub is_noun: bool,
    /// Such as `for` or `the`.
    pub is_particle: bool,
    pub precedes_amount: bool,
    pub follows_amount: bool,
}

impl Sense {
    /// `job.started`, `job_started` and `JobStarted` all say `started`.
    pub fn of(word: &str) -> Self {
        let (mut spaced, mut was_lower) = (String::new(), false);
        for c in word.chars() {
            if was_lower && c.is_uppercase() {
                spaced.push('_');
            }
            was_lower = c.is_lowercase();
            spaced.extend(c.to_lowercase());
        }
        let parts: Vec<_> = spaced.split(['_', '.', '-']).chain([spaced.as_str()]).collect();
        let has = |list: &str| list.split(' ').any(|known| parts.contains(&known));
        let is = |list: &str| list.split(' ').any(|known| known == spaced);
        Self {
            begins: has(BEGINS),
            takes: has(TAKES) || (spaced.ends_with("ing") && !is(LEVELS)),
            queues: has(QUEUES),
            ends: has(ENDS),
            fails: has(FAILS),
            is_error: has(ERRORS),
            measures: has(MEASURES),
            is_level: is(LEVELS),
            is_routine: has(ROUTINES),
            is_noun: is(NOUNS) || spaced.ends_with("_id"),
            is_particle: is(PARTICLES),
            precedes_amount: has(BEFORE_AMOUNTS),
            follows_amount: is(AFTER_AMOUNTS),
        }
    }

    /// How plainly it says that a job begins, from 0 to 2.
    pub fn as_start(self) -> u8 {
        if self.begins { 2 } else { u8::from(self.takes) }
    }

    pub fn says_how_it_went(self) -> bool {
        self.ends || self.fails || self.is_error
    }

    /// How plainly it says that a job is over, from 0 to 2.
    pub fn as_end(self) -> u8 {
        if self.ends || self.fails { 2 } else { u8::from(self.is_error || self.measures) }
    }
}
