//! Follows JSON pointers through a reply as it arrives.
//!
//! serde_json cannot be fed a chunk at a time. It would need a thread, or the whole reply in memory, for every pod that
//! is being read.

use idlefirst_core::policy::gauge::{MAX_LENGTH, MAX_TERMS, Operand, Term};
use memchr::memchr2;

use super::error::{GaugeError, MAX_DEPTH};
use super::tally::{Tally, number};

/// No more of a token than this is kept. It is enough for the longest pointer with every byte escaped as `\u00XX`, so a
/// longer token can match nothing.
const MAX_TOKEN_BYTES: usize = 6 * MAX_LENGTH;

/// A set of terms, with one bit for the index of each.
type Terms = u32;
const _: () = assert!(MAX_TERMS <= Terms::BITS as usize);

pub(super) struct JsonScanner<'a> {
    pointers: Vec<(usize, &'a [String])>,
    terms: &'a [Term],
    open: Vec<Container>,
    state: State,
    /// The terms whose pointers lead to, or through, the value being read.
    alive: Terms,
    token: Vec<u8>,
}

struct Container {
    /// In an array, the index of the element being read. It is `None` in an object.
    index: Option<usize>,
    alive: Terms,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Value { may_close: bool },
    Key { may_close: bool },
    Colon,
    AfterValue,
    Text { is_key: bool, escaped: bool },
    Literal,
}

impl<'a> JsonScanner<'a> {
    pub(super) fn new(terms: &'a [Term]) -> Self {
        let pointers = terms.iter().take(MAX_TERMS).enumerate().filter_map(|(index, term)| match &term.operand {
            Operand::Pointer(segments) => Some((index, segments.as_slice())),
            Operand::Constant(_) | Operand::Name { .. } => None,
        });
        let state = State::Value { may_close: false };
        Self { pointers: pointers.collect(), terms, open: Vec::new(), state, alive: Terms::MAX, token: Vec::new() }
    }

    pub(super) fn push(&mut self, mut chunk: &[u8], tallies: &mut [Tally]) -> Result<(), GaugeError> {
        while let Some(&byte) = chunk.first() {
            let used = match self.state {
                State::Text { is_key, escaped } => self.text(chunk, is_key, escaped, tallies),
                State::Literal => self.literal(chunk, tallies)?,
                _ if byte.is_ascii_whitespace() => 1,
                _ => self.punctuation(byte, tallies).map(|()| 1)?,
            };
            chunk = &chunk[used..];
        }
        Ok(())
    }

    pub(super) fn finish(mut self, tallies: &mut [Tally]) -> Result<(), GaugeError> {
        self.push(b" ", tallies)?;
        if self.state == State::AfterValue && self.open.is_empty() { Ok(()) } else { Err(GaugeError::NotJson) }
    }

    fn punctuation(&mut self, byte: u8, tallies: &mut [Tally]) -> Result<(), GaugeError> {
        let inside = self.open.last().map(|container| container.index);
        self.state = match (self.state, byte, inside) {
            (State::Value { may_close: true } | State::AfterValue, b']', Some(Some(_)))
            | (State::Key { may_close: true } | State::AfterValue, b'}', Some(None)) => {
                if self.state != State::AfterValue {
                    self.record_empty(tallies);
                }
                self.open.pop();
                State::AfterValue
            }
            (State::Value { .. }, b'{' | b'[', _) if self.open.len() < MAX_DEPTH => {
                self.token.clear();
                self.token.push(byte);
                self.record(|_| Some(Err(GaugeError::NotANumber)), tallies);
                self.open.push(Container { index: None, alive: self.alive });
                if byte == b'{' { State::Key { may_close: true } } else { self.enter_element(0) }
            }
            (State::Value { .. } | State::Key { .. }, b'"', _) => {
                self.token.clear();
                State::Text { is_key: matches!(self.state, State::Key { .. }), escaped: false }
            }
            (State::Value { .. }, _, _) if is_literal_byte(byte) => {
                self.token.clear();
                self.token.push(byte);
                State::Literal
            }
            (State::Colon, b':', _) => State::Value { may_close: false },
            (State::AfterValue, b',', Some(None)) => State::Key { may_close: false },
            (State::AfterValue, b',', Some(Some(index))) => self.enter_element(index + 1),
            _ => return Err(GaugeError::NotJson),
        };
        Ok(())
    }

    /// Reads the next part of a string, and returns how many bytes of the chunk it used.
    fn text(&mut self, chunk: &[u8], is_key: bool, escaped: bool, tallies: &mut [Tally]) -> usize {
        let stop = if escaped { None } else { memchr2(b'"', b'\\', chunk) };
        let Some(end) = stop.filter(|at| chunk[*at] == b'"') else {
            let used = if escaped { 1 } else { stop.map_or(chunk.len(), |backslash| backslash + 1) };
            self.keep(&chunk[..used]);
            self.state = State::Text { is_key, escaped: stop.is_some() };
            return used;
        };
        self.keep(&chunk[..end]);
        if is_key {
            self.enter_member();
            self.state = State::Colon;
        } else {
            self.record(|token| Some(number(token).ok_or(GaugeError::NotANumber)), tallies);
            self.state = State::AfterValue;
        }
        end + 1
    }

    /// Reads the next part of a number, `true`, `false` or `null`, and returns how many bytes of the chunk it used.
    fn literal(&mut self, chunk: &[u8], tallies: &mut [Tally]) -> Result<usize, GaugeError> {
        let used = chunk.iter().take_while(|byte| is_literal_byte(**byte)).count();
        self.keep(&chunk[..used]);
        if used < chunk.len() {
            let value = match self.token.as_slice() {
                b"null" => None,
                b"true" => Some(1.0),
                b"false" => Some(0.0),
                // `NaN` is not JSON, but Python writes it. It is accepted here, so that it fails only a term that
                // points at it, and not the whole reply.
                token => Some(number(token).ok_or(GaugeError::NotJson)?),
            };
            self.record(|_| value.map(Ok), tallies);
            self.state = State::AfterValue;
        }
        Ok(used)
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_TOKEN_BYTES + 1 - self.token.len();
        self.token.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn enter_element(&mut self, index: usize) -> State {
        if let Some(array) = self.open.last_mut() {
            array.index = Some(index);
        }
        self.alive = self.narrowed(|segment| segment.parse() == Ok(index));
        State::Value { may_close: index == 0 }
    }

    fn enter_member(&mut self) {
        self.alive = self.narrowed(|segment| self.token_is(segment));
    }

    fn token_is(&self, text: &str) -> bool {
        let token = self.token.as_slice();
        if token.contains(&b'\\') {
            serde_json::from_slice::<String>(&[b"\"", token, b"\""].concat()).is_ok_and(|token| token == text)
        } else {
            token == text.as_bytes()
        }
    }

    /// Records a zero for each term that counts the matches in this list or object, which is empty. A value that is
    /// missing in any other way stays absent: its pointer may be wrong, and that must not read as an idle pod.
    fn record_empty(&self, tallies: &mut [Tally]) {
        let listed = self.narrowed(|_| false);
        for (term, _) in
            self.pointers.iter().filter(|(term, _)| listed >> term & 1 == 1 && self.terms[*term].comparison.is_some())
        {
            tallies[*term].add(Ok(0.0));
        }
    }

    /// Of the terms that reach the innermost open list or object, gives those whose next segment is `*` or passes
    /// `accept`.
    fn narrowed(&self, accept: impl Fn(&str) -> bool) -> Terms {
        let Some(container) = self.open.last() else { return 0 };
        let continues = |segments: &[String]| segments.get(self.open.len() - 1).is_some_and(|s| s == "*" || accept(s));
        let pointers = self.pointers.iter();
        let alive = pointers.filter(|(term, segments)| container.alive >> term & 1 == 1 && continues(segments));
        alive.fold(0, |terms, (term, _)| terms | 1 << term)
    }

    /// Adds the current token's value to each term that points exactly here.
    fn record(&self, value: impl Fn(&[u8]) -> Option<Result<f64, GaugeError>>, tallies: &mut [Tally]) {
        for (term, segments) in &self.pointers {
            if self.alive >> term & 1 == 1 && segments.len() == self.open.len() {
                let value = match &self.terms[*term].comparison {
                    Some(wanted) => Some(Ok(u8::from(self.token_is(&wanted.value) == wanted.equal).into())),
                    None if self.token.len() > MAX_TOKEN_BYTES => Some(Err(GaugeError::NotANumber)),
                    None => value(&self.token),
                };
                value.into_iter().for_each(|value| tallies[*term].add(value));
            }
        }
    }
}

fn is_literal_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)
}
