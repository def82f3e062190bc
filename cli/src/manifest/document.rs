//! One document of a file, and what can be wrong with it.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("document {document}, line {line}: {message}")]
    Syntax { document: usize, line: usize, message: String },
    #[error("{origin}: {field}: {message}")]
    Field { origin: String, field: String, message: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Its place in the file, from 1. Empty documents do not count.
    pub number: usize,
    pub object: Value,
}

/// Whether the map at `parent.key` is one of labels or annotations, where `true` and `8080` can only mean text.
pub(super) fn holds_only_text(parent: &str, key: &str) -> bool {
    matches!((parent, key), ("metadata", "labels" | "annotations") | (_, "matchLabels"))
}
