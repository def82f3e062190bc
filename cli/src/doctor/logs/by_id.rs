//! Mines patterns from lines that name their job. An id's first line begins the job, and its last ends it. So the lines
//! of failures are found by where they stand, whatever they say.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use idlefirst_core::policy::LogRule;

use super::pattern::{Branch, any_of, edge, literal};
use super::text::Row;
use super::words::Sense;

/// A word further than this from the id is tied to it only by the id's own key.
const NEAR: usize = 6;
const STARTS_TRIED: usize = 8;
const MOST_ENDS: usize = 8;
/// Lines that follow a job's end this soon, such as an acknowledgement, are no sign that the job went on.
const WRAPPING_UP: Duration = Duration::from_secs(1);
/// A shorter id, such as `12`, turns up by chance in other lines.
const UNMISTAKABLE_ID: usize = 6;

/// What a kind of line is known by: a word, and where the id stands from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Mark<'a> {
    word: &'a str,
    is_before_id: bool,
    link: Link<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Link<'a> {
    /// So many words away.
    Near(usize),
    /// Any distance away, and the id follows this text.
    Key(&'a str),
}

impl Mark<'_> {
    /// Fields of any length may stand between distant words, so a key finds the id more surely than a count of words.
    /// But a word that is no field's name may be the name of one kind of job.
    fn fragility(&self) -> (usize, bool) {
        let distance = match self.link {
            Link::Near(words @ ..=2) => words,
            Link::Key(key) if key.contains(['=', '"']) || Sense::of(key.trim_end_matches([' ', '#', ':'])).is_noun => 3,
            Link::Key(_) => NEAR + 2,
            Link::Near(words) => words + 1,
        };
        (distance, !self.is_before_id)
    }
}

/// A row, and the indexes of the id and of the mark's word in it.
#[derive(Clone, Copy, Debug)]
struct Place {
    row: usize,
    id: usize,
    word: usize,
}

#[derive(Clone)]
struct Kind<'a> {
    mark: Mark<'a>,
    places: Vec<Place>,
}

/// One attempt at a job: the row and the id's index of its start, and of each later line.
struct Attempt {
    start: (usize, usize),
    later: Vec<(usize, usize)>,
}

/// The lines of one kind of job, or of several.
#[derive(Clone, Default)]
pub struct Jobs<'a> {
    starts: Vec<Kind<'a>>,
    ends: Vec<Kind<'a>>,
    rows: HashSet<usize>,
    /// Only the order of the lines says that some begin or end a job, and none of their words.
    pub is_unworded: bool,
}

pub struct Miner<'a> {
    rows: &'a [Row<'a>],
    /// For each row, the indexes of the words that could be an id.
    ids: Vec<Vec<usize>>,
    /// The likeliest first.
    starts: Vec<Kind<'a>>,
}

impl<'a> Miner<'a> {
    pub fn new(rows: &'a [Row<'a>]) -> Self {
        let mut seen: HashMap<&str, usize> = HashMap::new();
        rows.iter().flat_map(|row| &row.words).for_each(|word| *seen.entry(word.text).or_default() += 1);
        let could_be_id = |row: &Row, index: usize| {
            let word = row.words[index];
            let is_rare = word.text.len() >= 4 && seen[word.text] <= (rows.len() / 20).max(6);
            let is_plain = word.text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
            is_plain && !is_amount(word.text) && (!word.is_fixed() || is_rare)
        };
        let ids = rows.iter().map(|row| (0..row.words.len()).filter(|index| could_be_id(row, *index)).collect());
        let mut miner = Self { rows, ids: ids.collect(), starts: Vec::new() };
        miner.starts = miner.likely_starts();
        miner
    }

    fn id_at(&self, row: usize, id: usize) -> (usize, &'a str) {
        (self.rows[row].log, self.rows[row].words[id].text)
    }

    fn sense(&self, place: Place) -> Sense {
        self.rows[place.row].senses[place.word]
    }

    /// The fixed text just before an id, such as `job ` or `job_id":"`.
    fn key(&self, row: usize, id: usize) -> &'a str {
        let row = &self.rows[row];
        match id.checked_sub(1).map(|before| row.words[before]) {
            Some(before) if before.is_fixed() => &row.text[before.from..row.words[id].from],
            _ => row.gap_before(id).trim_start(),
        }
    }

    fn marks_at(&self, row: usize, id: usize) -> Vec<(Mark<'a>, Place)> {
        let (key, own) = (self.key(row, id), &self.rows[row]);
        let mut marks = Vec::new();
        for (index, word) in own.words.iter().enumerate() {
            if index == id || !word.is_fixed() || own.senses[index].is_level {
                continue;
            }
            let mark =
                |link| (Mark { word: word.text, is_before_id: index < id, link }, Place { row, id, word: index });
            if index.abs_diff(id) <= NEAR {
                marks.push(mark(Link::Near(index.abs_diff(id))));
            }
            if !key.is_empty() && index + 1 != id {
                marks.push(mark(Link::Key(key)));
            }
        }
        marks
    }

    /// The kinds of line that mostly bring a new id, which a line of another kind names later.
    fn likely_starts(&self) -> Vec<Kind<'a>> {
        let (mut kinds, mut last_row) = (HashMap::<_, Vec<Place>>::new(), HashMap::new());
        for (row, ids) in self.ids.iter().enumerate() {
            for id in ids {
                last_row.insert(self.id_at(row, *id), row);
                for (mark, place) in self.marks_at(row, *id) {
                    let places = kinds.entry(mark).or_default();
                    if places.last().is_none_or(|last| last.row != row) {
                        places.push(place);
                    }
                }
            }
        }
        let mut ranked = Vec::new();
        for (mark, places) in kinds.into_iter().filter(|(_, places)| places.len() >= 2) {
            let sense = self.sense(places[0]);
            let places = if sense.as_start() > 0 { self.without_ends(places) } else { places };
            let is_routine =
                |place: &Place| [place.id, place.word].iter().any(|index| self.rows[place.row].is_routine(*index));
            let is_queued = |place: &Place| self.rows[place.row].senses.iter().any(|sense| sense.queues);
            let only_queues = !sense.begins && places.iter().all(is_queued);
            if sense.says_how_it_went() || only_queues || places.iter().all(is_routine) {
                continue;
            }
            let ids: HashSet<_> = places.iter().map(|place| self.id_at(place.row, place.id)).collect();
            let names: HashSet<_> = ids.iter().map(|(_, name)| name).collect();
            let is_own = |row: &usize| places.binary_search_by_key(row, |place| place.row).is_ok();
            let followed = ids.iter().filter(|id| !is_own(&last_row[*id])).count();
            if followed >= 2 && names.len() >= 2 && ids.len() * 2 >= places.len() {
                let weight = followed * usize::from(1 + sense.as_start());
                ranked.push(((Reverse(weight), mark.fragility(), mark), places));
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut same = HashSet::new();
        ranked.retain(|(_, places)| same.insert(places.iter().map(|place| (place.row, place.id)).collect::<Vec<_>>()));
        ranked.into_iter().map(|((.., mark), places)| Kind { mark, places }).collect()
    }

    /// `error processing job 12` has the words of `processing job 12`, and is an end. The node too tries the end first.
    fn without_ends(&self, mut places: Vec<Place>) -> Vec<Place> {
        let mut first_rows = HashMap::new();
        places.retain(|place| {
            let first = &self.rows[*first_rows.entry(self.id_at(place.row, place.id)).or_insert(place.row)];
            let row = &self.rows[place.row];
            let is_news = |word: &str| !first.text.contains(word) && !word.to_lowercase().starts_with("retr");
            !row.words.iter().zip(&row.senses).any(|(word, sense)| sense.says_how_it_went() && is_news(word.text))
        });
        places
    }

    /// Each way to add one more kind of job to those that are known.
    pub fn additions(&self, known: &Jobs<'a>) -> Vec<Jobs<'a>> {
        let is_new = |start: &&Kind| start.places.iter().all(|place| !known.rows.contains(&place.row));
        let mut found = Vec::new();
        for start in self.starts.iter().filter(is_new).take(STARTS_TRIED) {
            let attempts = self.attempts(start);
            let ends = self.ends(&attempts);
            let Some(commonest) = ends.iter().max_by_key(|kind| kind.places.len()) else { continue };
            let mut jobs = known.clone();
            let says_end =
                self.sense(commonest.places[0]).as_end() > 0 || is_past_of(commonest.mark.word, start.mark.word);
            jobs.is_unworded |= self.sense(start.places[0]).as_start() == 0 || !says_end;
            let lines = attempts.iter().flat_map(|attempt| attempt.later.iter().chain([&attempt.start]));
            jobs.rows.extend(lines.map(|(row, _)| *row));
            jobs.starts.push(start.clone());
            jobs.ends.extend(ends);
            found.push(jobs);
        }
        found
    }

    fn attempts(&self, start: &Kind) -> Vec<Attempt> {
        let (mut attempts, mut latest) = (Vec::<Attempt>::new(), HashMap::new());
        let mut starts = start.places.iter().peekable();
        for (row, ids) in self.ids.iter().enumerate() {
            if let Some(place) = starts.next_if(|place| place.row == row) {
                if let Some(earlier) = latest.insert(self.id_at(row, place.id), attempts.len()) {
                    // The line that takes a job for its next attempt is no part of the attempt before.
                    attempts[earlier].later.pop_if(|(row, _)| {
                        let senses = &self.rows[*row].senses;
                        senses.iter().any(|sense| sense.as_start() > 0) && senses.iter().all(|sense| sense.as_end() < 2)
                    });
                }
                attempts.push(Attempt { start: (row, place.id), later: Vec::new() });
                continue;
            }
            let named = ids.iter().filter_map(|id| {
                let attempt = *latest.get(&self.id_at(row, *id))?;
                Some((self.doubt_that_it_names(attempts[attempt].start, row, *id)?, *id, attempt))
            });
            if let Some((_, id, attempt)) = named.min() {
                attempts[attempt].later.push((row, id));
            }
        }
        attempts
    }

    /// How likely it is that a word equals the id of this start by chance, from 0. None if that is too likely.
    fn doubt_that_it_names(&self, start: (usize, usize), row: usize, id: usize) -> Option<u8> {
        let (own, key) = (&self.rows[row], self.key(start.0, start.1));
        let has_key = |id: &usize| self.key(row, *id).eq_ignore_ascii_case(key);
        if own.words[id].text.len() >= UNMISTAKABLE_ID || (!key.is_empty() && has_key(&id)) {
            return Some(u8::from(!has_key(&id)));
        }
        let names_another = !key.is_empty() && self.ids[row].iter().any(has_key);
        let has_unit = own.senses.get(id + 1).is_some_and(|sense| sense.follows_amount);
        let is_amount = has_unit || (id > 0 && own.senses[id - 1].precedes_amount);
        let may_end = own.senses.iter().any(|sense| sense.as_end() > 0);
        (may_end && !names_another && !is_amount && !own.is_routine(id)).then_some(2)
    }

    /// The fewest kinds of line that end the most attempts. A kind after which some job went on ends none.
    fn ends(&self, attempts: &[Attempt]) -> Vec<Kind<'a>> {
        #[derive(Default)]
        struct Seen {
            places: Vec<Place>,
            attempts: HashSet<usize>,
            not_last: usize,
            went_on: usize,
        }
        let mut kinds: BTreeMap<Mark, Seen> = BTreeMap::new();
        for (index, Attempt { later, .. }) in attempts.iter().enumerate() {
            let Some(&(last, _)) = later.last() else { continue };
            for (mark, place) in later.iter().flat_map(|(row, id)| self.marks_at(*row, *id)) {
                let seen = kinds.entry(mark).or_default();
                seen.places.push(place);
                seen.attempts.insert(index);
                seen.not_last += usize::from(place.row != last);
                seen.went_on += usize::from(self.rows[last].at.since(self.rows[place.row].at) > WRAPPING_UP);
            }
        }
        for (mark, _) in attempts.iter().flat_map(|attempt| self.marks_at(attempt.start.0, attempt.start.1)) {
            kinds.remove(&mark);
        }
        kinds.retain(|_, seen| match self.sense(seen.places[0]).as_end() {
            0 => seen.not_last == 0,
            // A short id may turn up by chance long after its job.
            _ => seen.went_on * 50 <= seen.places.len(),
        });
        let (mut ends, mut ended) = (Vec::new(), HashSet::new());
        while ends.len() < MOST_ENDS {
            let useful = kinds.iter().filter_map(|(mark, seen)| {
                let (plainness, gain) = (self.sense(seen.places[0]).as_end(), seen.attempts.difference(&ended).count());
                // The last line so far of a job that still runs is no end.
                let is_enough = gain >= if plainness > 0 { 1 } else { 2 };
                is_enough.then_some(((plainness, gain, Reverse(seen.not_last), Reverse(mark.fragility())), mark, seen))
            });
            let Some((_, mark, seen)) = useful.max_by_key(|(rank, ..)| *rank) else { break };
            ended.extend(&seen.attempts);
            ends.push(Kind { mark: *mark, places: seen.places.clone() });
        }
        ends
    }

    /// A word that is the same in all these lines may still be the name of the only kind of job that has run so far.
    /// So it goes into the pattern only with `keeps_names`.
    pub fn rule(&self, jobs: &Jobs, keeps_names: bool) -> LogRule {
        let places = jobs.starts.iter().flat_map(|kind| &kind.places);
        let id = id_pattern(&places.map(|place| self.id_at(place.row, place.id).1).collect::<Vec<_>>());
        let pattern = |kinds: &[Kind]| any_of(kinds.iter().map(|kind| self.branch(kind, id, keeps_names)));
        LogRule { start: pattern(&jobs.starts), end: pattern(&jobs.ends) }
    }

    fn branch(&self, Kind { mark, places }: &Kind, id: &str, keeps_names: bool) -> Branch {
        let (first, row) = (places[0], &self.rows[places[0].row]);
        // These take an index in the first line, and look at the same distance from the mark's word in the others.
        let is_same = |index: usize, text: for<'r> fn(&Row<'r>, usize) -> &'r str| {
            places.iter().all(|place| {
                let (other, own) = (&self.rows[place.row], (place.word + index).checked_sub(first.word));
                own.is_some_and(|own| own < other.words.len() && text(other, own) == text(row, index))
            })
        };
        let gap = |index: usize| {
            if is_same(index, |row, at| row.gap_before(at)) { literal(row.gap_before(index)) } else { r"\W+".into() }
        };
        let fixed = |index: usize| {
            let is_wanted =
                keeps_names || row.senses[index].is_noun || row.senses[index].is_particle || row.is_key(index);
            let is_fixed = row.words[index].is_fixed() && is_same(index, |row, at| row.words[at].text);
            (is_wanted && is_fixed).then(|| literal(row.words[index].text))
        };
        let lead = |index: usize| {
            let before = index.checked_sub(1)?;
            Some(format!("{}{}{}", edge(row.words[before].text.chars().next()), fixed(before)?, gap(index)))
        };
        let between = |from: usize, to: usize| {
            let word = |index| gap(index) + &fixed(index).unwrap_or_else(|| r"\S+?".into());
            ((from + 1..to).map(word).collect::<String>() + &gap(to)).replace(r"\S+? ", r"\S+ ")
        };
        let opening = lead(first.word).unwrap_or_else(|| edge(mark.word.chars().next()).into());
        let closing = edge(mark.word.chars().next_back());
        let keyed = |key: &str| format!("{}{}{id}", edge(key.chars().next()), literal(key));
        let (before, after) = match (mark.link, mark.is_before_id) {
            (Link::Near(_), true) => (opening, between(first.word, first.id) + id),
            (Link::Near(_), false) => {
                (lead(first.id).unwrap_or_default() + id + &between(first.id, first.word), closing.into())
            }
            (Link::Key(key), true) => (opening, format!("{closing}.*?{}", keyed(key))),
            (Link::Key(key), false) => (format!("{}.*{opening}", keyed(key)), closing.into()),
        };
        Branch { before, word: literal(mark.word), after }
    }
}

/// Where ids are numbers, the pattern does not take `connection accepted` for `12 accepted`. With only a few ids in sight,
/// hexadecimal ones could all be numbers by chance.
fn id_pattern(ids: &[&str]) -> &'static str {
    if ids.len() >= 5 && ids.iter().all(|id| id.bytes().all(|byte| byte.is_ascii_digit())) {
        r"(\d+)"
    } else if ids.iter().any(|id| id.contains('.')) {
        r"([\w.-]*\w)"
    } else {
        r"([\w-]+)"
    }
}

/// As `encoded` is of `encoding`.
fn is_past_of(end: &str, start: &str) -> bool {
    end.strip_suffix("ed").zip(start.strip_suffix("ing")).is_some_and(|(end, start)| end.eq_ignore_ascii_case(start))
}

/// Such as `3.2`, `150ms` or `1m30s`.
fn is_amount(word: &str) -> bool {
    let number = word.trim_end_matches(['m', 'n', 'u', 's']);
    let is_number = !number.is_empty() && number.bytes().all(|byte| b"0123456789.m".contains(&byte));
    is_number && (word.ends_with('s') || number.matches('.').count() == 1)
}
