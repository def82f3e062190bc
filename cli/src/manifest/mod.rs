//! Reads and writes files of Kubernetes objects, for every command that takes `-f`.

mod document;
mod render;
mod scalar;
mod workload;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde_json::Value;

use document::holds_only_text;
pub use document::{Document, Error, Format};
pub use render::render;
pub use workload::{Object, Origin, pod_path, templates};

/// Far above the largest charts' output.
const MAX_BYTES: u64 = 64 << 20;

/// The documents of one file.
#[derive(Debug)]
pub struct Manifest {
    /// The file, as messages should name it.
    pub source: String,
    pub format: Format,
    pub documents: Vec<Document>,
}

impl Manifest {
    /// Reads a file, or standard input for `-`.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Self::read("standard input", io::stdin().lock());
        }
        let source = path.display().to_string();
        Self::read(&source, File::open(path).with_context(|| source.clone())?)
    }

    pub fn read(source: &str, bytes: impl Read) -> anyhow::Result<Self> {
        let text = io::read_to_string(DecodeReaderBytes::new(bytes).take(MAX_BYTES + 1));
        let text = text.with_context(|| source.to_owned())?;
        ensure!(text.len() as u64 <= MAX_BYTES, "{source}: is larger than {} MiB", MAX_BYTES >> 20);
        let (format, documents) = parse(&text).with_context(|| source.to_owned())?;
        Ok(Self { source: source.into(), format, documents })
    }
}

fn parse(text: &str) -> Result<(Format, Vec<Document>), Error> {
    // YAML's flow style also starts with a brace, so kubectl too reads as YAML what is not JSON.
    let is_json = text.trim_start().starts_with(['{', '/']);
    let character = |error: &serde_json::Error| {
        text.lines().nth(error.line().checked_sub(1)?)?.as_bytes().get(error.column().checked_sub(1)?)
    };
    match is_json.then(|| serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>()) {
        Some(Ok(objects)) => {
            let documents = objects.into_iter().zip(1..).map(|(mut object, number)| {
                normalise(&mut object, "", "");
                Document { number, object }
            });
            Ok((Format::Json, documents.collect()))
        }
        Some(Err(error)) if character(&error) == Some(&b'/') => {
            Err(Error::Syntax { document: 1, line: error.line(), message: "JSON has no comments: remove it".into() })
        }
        _ => Ok((Format::Yaml, yaml::read(text)?)),
    }
}

/// Gives JSON what reading YAML gives: text in labels and annotations, and `25` for `25.0`.
fn normalise(value: &mut Value, parent: &str, key: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| normalise(item, "", "")),
        Value::Object(map) => {
            for (name, value) in map {
                if holds_only_text(parent, key) && (value.is_boolean() || value.is_number()) {
                    *value = value.to_string().into();
                }
                normalise(value, key, name);
            }
        }
        Value::Number(number) if number.is_f64() => *value = scalar::resolve(&number.to_string()).unwrap_or_default(),
        _ => {}
    }
}
