//! Compares the shape of two pieces of JSON.

use serde_json::Value;

/// The paths of the fields of `old` that `new` lacks, or has with another type. Lists go by their first item.
pub fn missing_fields(old: &Value, new: &Value) -> Vec<String> {
    let below = |name: &str, old: &Value, new: Option<&Value>| {
        let missing = new.map_or_else(|| vec![String::new()], |new| missing_fields(old, new));
        missing.iter().map(|path| format!("/{name}{path}")).collect::<Vec<_>>()
    };
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().flat_map(|(name, old)| below(name, old, new.get(name))).collect()
        }
        (Value::Array(old), Value::Array(new)) => {
            old.first().map(|old| below("0", old, new.first())).unwrap_or_default()
        }
        _ if old.is_null() || std::mem::discriminant(old) == std::mem::discriminant(new) => Vec::new(),
        _ => vec![String::new()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_field_may_be_added_or_change_its_value_but_not_go_or_change_its_type() {
        let old = json!({"a": 1, "b": [{"c": "x", "d": null}]});
        for (new, missing) in [
            (json!({"a": 2, "b": [{"c": "y", "d": 1, "e": 1}], "f": 1}), &[][..]),
            (json!({"a": "1", "b": [{"c": "x"}]}), &["/a", "/b/0/d"]),
            (json!({"b": []}), &["/a", "/b/0"]),
        ] {
            assert_eq!(missing_fields(&old, &new), missing, "{new}");
        }
    }
}
