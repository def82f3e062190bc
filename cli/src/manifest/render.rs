//! Writes objects so that kubectl reads them back to the same values.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::Format;

pub fn render<'a>(objects: impl IntoIterator<Item = &'a Value>, format: Format) -> anyhow::Result<String> {
    let texts = objects.into_iter().map(|object| match format {
        Format::Json => Ok(serde_json::to_string_pretty(object)? + "\n"),
        Format::Yaml => {
            // Folding a long line would keep its value, but hide it from grep and diff.
            let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, compact_list_indent: true };
            Ok(serde_saphyr::to_string_with_options(&Yaml(object), options)?)
        }
    });
    let texts = texts.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(texts.join(if format == Format::Yaml { "---\n" } else { "" }))
}

/// kubectl refuses a block of text that starts with a tab, valid YAML though it is, so this quotes such text.
struct Yaml<'a>(&'a Value);

impl Serialize for Yaml<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Yaml)),
            Value::Object(map) => serializer.collect_map(map.iter().map(|(key, value)| (key, Yaml(value)))),
            Value::String(text) if text.trim_start_matches('\n').starts_with('\t') => {
                DoubleQuoted(text).serialize(serializer)
            }
            other => other.serialize(serializer),
        }
    }
}
