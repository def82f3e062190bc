//! What a pair of patterns makes of some logs, by the rules of the node's reader, and what is in doubt about that.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use idlefirst_core::policy::LogRule;
use idlefirst_core::work::open_jobs::{JobId, OpenJobs};
use regex::bytes::{Regex, RegexBuilder};

use super::line::{Line, Log};
use super::words::{Sense, split};

/// The reader's own limit.
const COMPILED_BYTES: usize = 128 * 1024;
const ENOUGH_JOBS: usize = 5;
/// A start and an end that are closer than this may have left the app's buffer together.
const AT_ONCE: Duration = Duration::from_millis(20);
/// A failure is often told in a line just before the one that ends the job.
const LINES_BEFORE_END: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    NoJobs,
    NeverBegun,
    Overdue,
    WrittenAtOnce,
    Unworded,
    FewJobs,
    BegunAgain,
    NoFailure,
}

impl Doubt {
    /// Whether the patterns plainly do not fit the log.
    pub fn is_misfit(self) -> bool {
        matches!(self, Self::NoJobs | Self::NeverBegun | Self::Overdue)
    }

    /// Whether the worst that can come of it is a pod that stays busy for too long.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::BegunAgain | Self::NoFailure)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::NoJobs => "no job both begins and ends in these lines",
            Self::NeverBegun => "some jobs end that never began, so log-start may miss jobs",
            Self::Overdue => "later jobs have come and gone while one stays open, so log-end may miss how it ended",
            Self::WrittenAtOnce => "jobs end as they begin, so the app may hold its lines back in a buffer",
            Self::Unworded => "only the order of these lines says that they begin and end a job",
            Self::FewJobs => "these lines show too few jobs",
            Self::BegunAgain => "a job began again before it had ended, so log-end may miss the line of a retry",
            Self::NoFailure => "no job seems to fail in these lines, so log-end may miss the line of a failure",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pairing {
    pub paired: usize,
    /// Those of the paired jobs whose last lines speak of a failure.
    pub failed: usize,
    pub open: usize,
    /// Ends of jobs that were not seen to begin.
    pub unbegun: usize,
    /// The summed length of the paired jobs.
    pub worked: Duration,
    /// Lines of the log, each with what it is an example of.
    pub samples: Vec<(&'static str, String)>,
    pub doubts: Vec<Doubt>,
}

pub struct Patterns {
    start: Regex,
    end: Regex,
}

pub enum Boundary<'a> {
    Start(Option<&'a [u8]>),
    End(Option<&'a [u8]>),
}

impl Patterns {
    pub fn new(rule: &LogRule) -> Result<Self, regex::Error> {
        let compile = |pattern| RegexBuilder::new(pattern).unicode(false).size_limit(COMPILED_BYTES).build();
        Ok(Self { start: compile(&rule.start)?, end: compile(&rule.end)? })
    }

    /// As on the node, a JSON line's message comes before the whole line, and an end before a start.
    pub fn boundary<'a>(&self, line: &'a Line) -> Option<Boundary<'a>> {
        let id = |pattern: &Regex, text: &'a [u8]| {
            Some(pattern.captures(text)?.iter().skip(1).flatten().next().map(|id| id.as_bytes()))
        };
        line.message.iter().chain([&line.text]).map(String::as_bytes).find_map(|text| {
            id(&self.end, text).map(Boundary::End).or_else(|| id(&self.start, text).map(Boundary::Start))
        })
    }
}

/// A job, by the indexes of its lines in a log.
#[derive(Clone, Copy)]
struct Job {
    id: JobId,
    start: usize,
    end: usize,
}

/// The jobs of one log.
#[derive(Default)]
struct Walk {
    paired: Vec<Job>,
    open: Vec<Job>,
    unbegun: Vec<Job>,
    has_begun_again: bool,
}

fn walk(patterns: &Patterns, log: &Log) -> Walk {
    let (mut walk, mut jobs, mut numbers, mut begun) =
        (Walk::default(), OpenJobs::default(), HashMap::new(), BTreeSet::new());
    for (index, line) in log.iter().enumerate() {
        let Some(boundary @ (Boundary::Start(name) | Boundary::End(name))) = patterns.boundary(line) else { continue };
        let id = name.map(|name| *numbers.entry(name).or_insert(index as u64));
        let (job, ended) = (Job { id, start: index, end: index }, jobs.ended);
        let same = walk.open.iter().rposition(|open| open.id == id);
        if let Boundary::Start(_) = boundary {
            jobs.start(id, line.at);
            begun.extend(id);
            if jobs.ended > ended {
                walk.unbegun.retain(|early| early.id != id);
                walk.paired.push(job);
            } else if let Some(same) = same
                && id.is_some()
            {
                walk.has_begun_again = true;
                walk.open[same] = job;
            } else {
                walk.open.push(job);
            }
        } else {
            jobs.end(id, line.at);
            if let Some(same) = same {
                walk.paired.push(Job { end: index, ..walk.open.remove(same) });
            } else if id.is_none_or(|id| !begun.contains(&id)) {
                walk.unbegun.push(job);
            }
        }
    }
    walk
}

/// The words of failure in a job's last lines that its first line lacks.
fn failure_words<'a>(log: &'a Log, job: &Job, known: &mut HashMap<&'a str, bool>) -> BTreeSet<&'a str> {
    let last = &log[job.end.saturating_sub(LINES_BEFORE_END).max(job.start)..=job.end];
    let first: Vec<_> = split(&log[job.start].text).iter().map(|word| word.text).collect();
    let words = last.iter().flat_map(|line| split(&line.text)).filter(|word| word.is_fixed()).map(|word| word.text);
    let says_failure = |word: &str| {
        let sense = Sense::of(word);
        sense.fails || sense.is_error
    };
    words.filter(|word| *known.entry(word).or_insert_with(|| says_failure(word)) && !first.contains(word)).collect()
}

pub fn pair(patterns: &Patterns, logs: &[Log]) -> Pairing {
    let walks: Vec<_> = logs.iter().map(|log| (log, walk(patterns, log))).collect();
    let each = |jobs: fn(&Walk) -> &Vec<Job>| -> Vec<(&Log, Job)> {
        walks.iter().flat_map(|(log, walk)| jobs(walk).iter().map(move |job| (*log, *job))).collect()
    };
    let (paired, open, mut unbegun) = (each(|walk| &walk.paired), each(|walk| &walk.open), each(|walk| &walk.unbegun));
    let lengths: Vec<_> = paired.iter().map(|(log, job)| log[job.end].at.since(log[job.start].at)).collect();
    let longest = lengths.iter().copied().max().unwrap_or_default();
    // The first ends of a log may be those of jobs that began before it.
    unbegun.retain(|(log, job)| log[job.end].at.since(log[0].at) > longest);

    let is_serial = walks.iter().all(|(_, walk)| walk.paired.windows(2).all(|two| two[0].end < two[1].start));
    let overdue = walks.iter().find_map(|(log, walk)| {
        let latest = walk.paired.iter().max_by_key(|job| job.start)?;
        let is_old = |job: &Job| log[latest.end].at.since(log[job.start].at) > longest * 2;
        walk.open.iter().find(|job| job.start < latest.start && (is_serial || is_old(job))).map(|job| (*log, *job))
    });

    // A word that every job has, such as the field `error` with no value, tells of no failure.
    let mut known = HashMap::new();
    let words: Vec<_> = paired.iter().map(|(log, job)| failure_words(log, job, &mut known)).collect();
    let common = words.iter().cloned().reduce(|common, own| &common & &own).unwrap_or_default();
    let has_failure = |index: &usize| words[*index].len() > common.len();
    let says_so = |index: &usize| {
        let (log, job) = paired[*index];
        words[*index].difference(&common).any(|word| log[job.end].text.contains(word))
    };
    let mut failed: Vec<_> = (0..paired.len()).filter(says_so).collect();
    if failed.is_empty() {
        failed = (0..paired.len()).filter(has_failure).collect();
    }

    let success = (0..paired.len()).rev().find(|index| !failed.contains(index)).map(|index| paired[index]);
    let failure = failed.last().map(|index| paired[*index]);
    let samples = [
        ("Start", success.or(failure).map(|(log, job)| &log[job.start])),
        ("End", success.map(|(log, job)| &log[job.end])),
        ("Failure", failure.map(|(log, job)| &log[job.end])),
        ("Open", overdue.or(open.first().copied()).map(|(log, job)| &log[job.start])),
        ("No start", unbegun.first().map(|(log, job)| &log[job.end])),
    ];
    let at_once = lengths.iter().filter(|length| **length < AT_ONCE).count();
    let doubts = [
        (Doubt::NeverBegun, unbegun.len() * 100 > paired.len()),
        (Doubt::Overdue, overdue.is_some()),
        (Doubt::WrittenAtOnce, at_once * 4 > paired.len() * 3),
        (Doubt::FewJobs, paired.len() < ENOUGH_JOBS),
        (Doubt::BegunAgain, walks.iter().any(|(_, walk)| walk.has_begun_again)),
        (Doubt::NoFailure, failed.is_empty()),
    ];
    let doubts = doubts.into_iter().filter(|(_, holds)| *holds).map(|(doubt, _)| doubt).collect();
    Pairing {
        paired: paired.len(),
        failed: failed.len(),
        open: open.len(),
        unbegun: unbegun.len(),
        worked: lengths.iter().sum(),
        samples: samples.into_iter().filter_map(|(what, line)| Some((what, line?.text.clone()))).collect(),
        doubts: if paired.is_empty() { vec![Doubt::NoJobs] } else { doubts },
    }
}
