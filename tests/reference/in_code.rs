//! The public names that the code has today.

use std::fs;
use std::path::Path;

use idlefirst_core::objects::keys;
use idlefirst_core::policy::Setting;
use idlefirst_tests::{Value, repository};
use regex_lite::Regex;

use crate::{Names, captures, read};

/// A file, or all the files under a folder, less the tests.
fn source(path: impl AsRef<Path>) -> String {
    match fs::read_dir(repository("").join(&path)) {
        _ if path.as_ref().file_stem().is_some_and(|name| name == "tests") => String::new(),
        Ok(entries) => entries.map(|entry| source(entry.unwrap().path())).collect(),
        Err(_) => read(path).split("#[cfg(test)]\nmod tests {").next().unwrap().into(),
    }
}

pub fn settings() -> Names {
    Setting::ALL.iter().map(|setting| setting.key()).chain(keys::CAPS.map(String::from)).collect()
}

pub fn other_annotations() -> Names {
    let mut names = captures(r#""(\w+\.idlefirst\.io/[\w-]+)""#, &source("core/src/objects/keys.rs"));
    names.extend(keys::PUBLISHED.map(String::from));
    names
}

/// Without `_total`. A scenario checks the names and types that are really served.
pub fn metrics() -> Names {
    let registered = |folder, prefix: &'static str| {
        let names = captures(r#"(?:add\(\s*all,|\.register\()\s*"(\w+)""#, &source(folder));
        names.into_iter().map(move |name| format!("{prefix}{name}"))
    };
    registered("agent/src", "idlefirst_").chain(registered("controller/src", "idlefirst_controller_")).collect()
}

/// Of `agent` or `controller`.
pub fn routes(program: &str) -> Names {
    let code = source(format!("{program}/src"));
    let constant = |name: &regex_lite::Captures| {
        captures(&format!(r#"const {}: &str = "(.*)""#, &name[1]), &code).pop_first().unwrap()
    };
    let spelled_out = |path: &String| {
        let path = Regex::new(r"\{([A-Z_]+)\}").unwrap().replace_all(path, &constant);
        path.replace("{{", "{").replace("}}", "}").trim_end_matches('/').to_owned()
    };
    captures(r#"\.route\(\s*(?:&format!\()?"([^"]+)""#, &code).iter().map(spelled_out).collect()
}

/// Without a hold's name.
pub fn sidecar_routes() -> Names {
    captures(r#"_PATH: &str = "(/[^"]+)""#, &source("drain-hook/src/sidecar"))
}

/// Each as `Type Reason`.
pub fn events() -> Names {
    let code = source("agent/src") + &source("controller/src") + &source("cli/src");
    let of_type = |name: &'static str| {
        let reasons = captures(&format!(r#"Event::{}\(\s*"(\w+)""#, name.to_lowercase()), &code);
        reasons.into_iter().map(move |reason| format!("{name} {reason}"))
    };
    of_type("Normal").chain(of_type("Warning")).collect()
}

pub fn chart_value(name: &str) -> Option<Value> {
    chart_values().pointer(&format!("/{}", name.replace('.', "/"))).cloned()
}

pub fn chart_values() -> Value {
    serde_saphyr::from_str(&read("deploy/chart/values.yaml")).unwrap()
}
