//! Finds the pods and pod templates in a document.

use std::fmt;

use serde_json::Value;

use super::{Document, Error};

/// The kinds that hold a pod: their API group, their name and the way to the pod.
const WORKLOADS: &[(&str, &str, &[&str])] = &[
    ("", "Pod", &[]),
    ("", "ReplicationController", &["spec", "template"]),
    ("apps", "Deployment", &["spec", "template"]),
    ("apps", "ReplicaSet", &["spec", "template"]),
    ("apps", "StatefulSet", &["spec", "template"]),
    ("apps", "DaemonSet", &["spec", "template"]),
    ("batch", "Job", &["spec", "template"]),
    ("batch", "CronJob", &["spec", "jobTemplate", "spec", "template"]),
];

/// The keys that lead to a kind's pod, if it has one.
pub fn pod_path(group: &str, kind: &str) -> Option<&'static [&'static str]> {
    WORKLOADS.iter().find(|(own_group, own_kind, _)| (*own_group, *own_kind) == (group, kind)).map(|(.., path)| *path)
}

/// The keys and indexes that lead to each pod template of a custom kind, such as a RayCluster's.
pub fn templates(value: &Value) -> Vec<Vec<String>> {
    if value["spec"]["containers"][0].is_object() {
        return vec![Vec::new()];
    }
    let entries = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "status")
        .map(|(key, inner)| (key.clone(), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (index.to_string(), inner));
    let below = |(key, inner): (String, &Value)| {
        templates(inner).into_iter().map(move |path| [vec![key.clone()], path].concat())
    };
    entries.chain(items).flat_map(below).collect()
}

/// One Kubernetes object: a whole document, or an item of a List.
pub struct Object<'a> {
    pub origin: Origin,
    pub value: &'a mut Value,
}

/// Names an object for a message: `document 2 (Deployment/web)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub document: usize,
    /// Where in its document the object is: empty, or such as `items[3].`.
    pub path: String,
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "document {}", self.document)?;
        match (self.kind.as_str(), self.name.as_str()) {
            ("", _) => Ok(()),
            (kind, "") => write!(f, " ({kind})"),
            (kind, name) => write!(f, " ({kind}/{name})"),
        }
    }
}

impl Origin {
    /// An error in the object's `field`.
    pub fn error(&self, field: &str, message: impl fmt::Display) -> Error {
        Error::Field { origin: self.to_string(), field: format!("{}{field}", self.path), message: message.to_string() }
    }

    /// The keys that lead to the pod, if this kind has one. A custom kind of the same name has none.
    pub fn pod_path(&self) -> Option<&'static [&'static str]> {
        pod_path(&self.group, &self.kind)
    }

    /// The full name of a field of the object's pod.
    pub fn pod_field(&self, field: &str) -> String {
        [self.pod_path().unwrap_or_default(), &[field]].concat().join(".")
    }
}

impl Object<'_> {
    /// The object's pod or pod template, or `None` for a kind that has none.
    pub fn pod(&mut self) -> Result<Option<&mut Value>, Error> {
        let Some(path) = self.origin.pod_path() else { return Ok(None) };
        let mut value = &mut *self.value;
        for (depth, key) in path.iter().enumerate() {
            let field = || path[..=depth].join(".");
            value = match value.get_mut(key) {
                Some(inner) if inner.is_object() => inner,
                None | Some(Value::Null) => return Err(self.origin.error(&field(), "is missing")),
                Some(_) => return Err(self.origin.error(&field(), "must be a map")),
            };
        }
        Ok(Some(value))
    }
}

impl Document {
    /// The objects in this document, with Lists opened.
    pub fn objects(&mut self) -> Result<Vec<Object<'_>>, Error> {
        let mut found = Vec::new();
        collect(&mut self.object, self.number, String::new(), &mut found)?;
        Ok(found)
    }
}

fn collect<'a>(value: &'a mut Value, document: usize, path: String, found: &mut Vec<Object<'a>>) -> Result<(), Error> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let api_version = text(&value["apiVersion"]);
    let group = api_version.split_once('/').map_or("", |(group, _)| group).to_owned();
    let origin = Origin { document, path, group, kind: text(&value["kind"]), name: text(&value["metadata"]["name"]) };
    for (field, text) in [("kind", &origin.kind), ("apiVersion", &api_version)] {
        if text.is_empty() {
            return Err(origin.error(field, "is missing, so this is not a Kubernetes object"));
        }
    }
    let is_meant = |kind: &&str| kind.eq_ignore_ascii_case(&origin.kind) && *kind != origin.kind;
    if let Some(kind) = WORKLOADS.iter().map(|(_, kind, _)| *kind).chain(["Namespace", "List"]).find(is_meant) {
        return Err(origin.error("kind", format!("Kubernetes knows no such kind: write {kind}")));
    }
    let is_list = origin.kind == "List" || (origin.kind.ends_with("List") && value["items"].is_array());
    if !is_list {
        found.push(Object { origin, value });
        return Ok(());
    }
    let items = match value.get_mut("items") {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => return Ok(()),
        Some(_) => return Err(origin.error("items", "must be a list")),
    };
    for (index, item) in items.iter_mut().enumerate() {
        // The API server's own lists, such as a PodList, leave the kind out of their items.
        if let Some(kind) = origin.kind.strip_suffix("List").filter(|kind| !kind.is_empty())
            && let Some(item) = item.as_object_mut()
        {
            item.entry("apiVersion").or_insert_with(|| api_version.as_str().into());
            item.entry("kind").or_insert_with(|| kind.into());
        }
        collect(item, document, format!("{}items[{index}].", origin.path), found)?;
    }
    Ok(())
}
