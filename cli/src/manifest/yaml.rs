//! YAML documents to the JSON that kubectl would send for them.
//!
//! It works from the parser's events because a scalar's meaning depends on where it stands: `off` is false as a
//! field's value, and the word `off` as a label's.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::document::{Document, Error, holds_only_text};
use super::scalar;

/// Deeper than any real object, and shallow enough for the stack.
const MAX_DEPTH: usize = 128;
/// Aliases can expand a small file without end. The API server takes no object of even a tenth of this.
const MAX_VALUES: usize = 2_000_000;

const NO_BREAK_SPACE: char = '\u{a0}';
const NOT_A_SPACE: &str = "it has a no-break space, as text from a web page does: type a plain one";

struct Node {
    line: usize,
    content: Content,
}

enum Content {
    Plain(String),
    Quoted(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

struct Fault {
    line: usize,
    message: String,
}

impl Node {
    fn fault(&self, message: impl Into<String>) -> Fault {
        Fault { line: self.line, message: message.into() }
    }
}

/// Reads every document that is not empty.
pub fn read(text: &str) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    let mut tree = Tree::default();
    let mut number = 1;
    for event in Parser::new_from_str(text) {
        if matches!(event, Ok((Event::DocumentStart(..), _))) {
            number = documents.len() + 1;
        }
        let error = |Fault { line, message }| Error::Syntax { document: number, line, message };
        let (event, span) = event.map_err(|e| {
            // The parser notices on the line itself, or on the next.
            let near = text.lines().zip(1..).take(e.marker().line()).skip(e.marker().line().saturating_sub(2));
            error(match near.filter(|(own, _)| own.contains(NO_BREAK_SPACE)).last() {
                Some((_, line)) => Fault { line, message: NOT_A_SPACE.into() },
                None => Fault { line: e.marker().line(), message: e.info() },
            })
        })?;
        let Some(root) = tree.push(event, span.start.line()).map_err(error)? else { continue };
        let object = Converter { values_left: MAX_VALUES }.value(&root, Place::default()).map_err(error)?;
        if !object.is_null() {
            documents.push(Document { number, object });
        }
    }
    Ok(documents)
}

#[derive(Default)]
struct Tree {
    open: Vec<(usize, Node)>,
    anchors: HashMap<usize, Rc<Node>>,
}

impl Tree {
    /// Takes one event, and returns the document's root if that completes it.
    fn push(&mut self, event: Event, line: usize) -> Result<Option<Rc<Node>>, Fault> {
        let fault = |message: &str| Fault { line, message: message.into() };
        let anchor = event.anchor_id().unwrap_or(0);
        let node = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                if self.open.len() == MAX_DEPTH {
                    return Err(fault("it is nested too deeply"));
                }
                let is_list = matches!(event, Event::SequenceStart(..));
                let content = if is_list { Content::List(Vec::new()) } else { Content::Map(Vec::new()) };
                self.open.push((anchor, Node { line, content }));
                return Ok(None);
            }
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some((anchor, node)) => self.close(anchor, node),
                None => return Ok(None),
            },
            Event::Scalar(text, ScalarStyle::Plain, ..)
                if text.trim_matches(NO_BREAK_SPACE) != text
                    || text.contains(":\u{a0}")
                    || text.starts_with("-\u{a0}") =>
            {
                return Err(fault(NOT_A_SPACE));
            }
            Event::Scalar(text, style, _, tag) => {
                let content = match tag.as_deref().map(Tag::suffix) {
                    Some("binary") => return Err(fault("!!binary is not supported: write the value as text")),
                    Some("int" | "float" | "bool" | "null" | "merge") => Content::Plain(text.into()),
                    None if style == ScalarStyle::Plain => Content::Plain(text.into()),
                    _ => Content::Quoted(text.into()),
                };
                self.close(anchor, Node { line, content })
            }
            Event::Alias(id) => self.anchors.get(&id).cloned().ok_or_else(|| fault("an anchor contains itself"))?,
            _ => return Ok(None),
        };
        match self.open.last_mut() {
            Some((_, Node { content: Content::List(items) | Content::Map(items), .. })) => items.push(node),
            _ => return Ok(Some(node)),
        }
        Ok(None)
    }

    fn close(&mut self, anchor: usize, node: Node) -> Rc<Node> {
        let node = Rc::new(node);
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        node
    }
}

/// Where a node stands: under which key, and under which key its parent does.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    parent: &'a str,
    key: &'a str,
    depth: usize,
}

struct Converter {
    values_left: usize,
}

impl Converter {
    fn value(&mut self, node: &Node, place: Place) -> Result<Value, Fault> {
        if self.values_left == 0 || place.depth > MAX_DEPTH {
            return Err(node.fault("its aliases expand to more than Kubernetes would take"));
        }
        self.values_left -= 1;
        match &node.content {
            Content::Quoted(text) => Ok(text.as_str().into()),
            Content::Plain(text) => {
                scalar::resolve(text).ok_or_else(|| node.fault(format!("{text} is not a usable number: quote it")))
            }
            Content::List(items) => {
                let place = Place { depth: place.depth + 1, ..Place::default() };
                items.iter().map(|item| self.value(item, place)).collect()
            }
            Content::Map(entries) => self.map(entries, place).map(Value::Object),
        }
    }

    /// As in kubectl, whatever comes later wins, be it a repeated key or a merge.
    fn map(&mut self, entries: &[Rc<Node>], place: Place) -> Result<Map<String, Value>, Fault> {
        let only_text = holds_only_text(place.parent, place.key);
        let mut map = Map::new();
        for [key, value] in entries.as_chunks().0 {
            let name = match &key.content {
                Content::Plain(text) if text == "<<" => {
                    self.merge(value, Place { depth: place.depth + 1, ..place }, &mut map)?;
                    continue;
                }
                Content::Plain(text) if !only_text => match scalar::resolve(text) {
                    Some(other @ (Value::Bool(_) | Value::Number(_))) => other.to_string(),
                    _ => text.clone(),
                },
                Content::Plain(text) | Content::Quoted(text) => text.clone(),
                _ => return Err(key.fault("a key must be text; if this is a {{ template }}, render it first")),
            };
            let value = match &value.content {
                Content::Plain(text) if only_text && scalar::resolve(text) != Some(Value::Null) => text.as_str().into(),
                _ => self.value(value, Place { parent: place.key, key: &name, depth: place.depth + 1 })?,
            };
            map.insert(name, value);
        }
        Ok(map)
    }

    fn merge(&mut self, from: &Rc<Node>, place: Place, into: &mut Map<String, Value>) -> Result<(), Fault> {
        let sources = match &from.content {
            Content::List(items) => items.as_slice(),
            _ => std::slice::from_ref(from),
        };
        // Within one list of merges, the first wins.
        for source in sources.iter().rev() {
            match self.value(source, place)? {
                Value::Object(map) => into.extend(map),
                _ => return Err(from.fault("`<<` merges a map or a list of maps, and this is neither")),
            }
        }
        Ok(())
    }
}
