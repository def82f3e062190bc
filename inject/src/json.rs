//! Helpers that edit a pod as JSON. A typed pod would lose the fields that this release does not know, and the order of
//! the rest.

use serde_json::{Map, Value};

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut(value: Option<&mut Value>) -> &mut [Value] {
    value.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

fn is_long_lived(list: &str, container: &Value) -> bool {
    list == "containers" || container["restartPolicy"] == "Always"
}

/// Gives the containers that can have a preStop hook: the regular ones and the native sidecars. Each comes with the
/// name of its list and its index in that list.
pub fn long_lived(spec: &Value) -> impl Iterator<Item = (&'static str, usize, &Value)> {
    let of = |list| items(&spec[list]).iter().enumerate().map(move |(index, container)| (list, index, container));
    of("containers").chain(of("initContainers")).filter(|(list, _, container)| is_long_lived(list, container))
}

pub fn long_lived_mut(spec: &mut Value) -> impl Iterator<Item = (&str, usize, &mut Value)> {
    let lists = spec
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(key, _)| matches!(key.as_str(), "containers" | "initContainers"));
    let all = lists.flat_map(|(list, all)| {
        items_mut(Some(all)).iter_mut().enumerate().map(|(index, container)| (list.as_str(), index, container))
    });
    all.filter(|(list, _, container)| is_long_lived(list, container))
}

pub fn name(value: &Value) -> &str {
    value["name"].as_str().unwrap_or_default()
}

/// Edits the list at `key`, which starts empty if it is absent or null.
pub fn edit_list(parent: &mut Value, key: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut list = parent[key].as_array_mut().map(std::mem::take).unwrap_or_default();
    edit(&mut list);
    parent[key] = list.into();
}

/// Takes the entries with these names out of the list at `key`.
pub fn take_named(parent: &mut Value, key: &str, names: &[impl AsRef<str>]) -> Vec<Value> {
    let Some(list) = parent.get_mut(key).and_then(Value::as_array_mut) else { return Vec::new() };
    list.extract_if(.., |item| names.iter().any(|wanted| wanted.as_ref() == name(item))).collect()
}

/// Sets `key` without moving it in its map, or removes it if `value` is `None`.
pub fn restore(parent: &mut Value, key: &str, value: Option<Value>) {
    let Some(map) = parent.as_object_mut() else { return };
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.shift_remove(key),
    };
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// Copies a value without its null fields. The API server takes a null field for an absent one, and so must we.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(map) => {
            let set = map.iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key.clone(), without_nulls(value))).collect()
        }
        other => other.clone(),
    }
}
