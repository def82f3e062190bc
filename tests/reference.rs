//! docs/reference.md and the code agree.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use idlefirst_core::keys;
use idlefirst_core::policy::Setting;
use idlefirst_tests::{Value, repository};
use regex_lite::Regex;

type Names = BTreeSet<String>;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(repository("").join(path)).unwrap()
}

/// A file, or all the files under a folder.
fn source(path: impl AsRef<Path>) -> String {
    match fs::read_dir(repository("").join(&path)) {
        Ok(entries) => entries.map(|entry| source(entry.unwrap().path())).collect(),
        Err(_) => read(path),
    }
}

fn captures(pattern: &str, text: &str) -> Names {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The cells of the table rows under a heading that start with a name.
fn rows(heading: &str) -> Vec<Vec<String>> {
    let page = read("docs/reference.md");
    let (_, below) = page.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no heading {heading}"));
    let lines = below.lines().take_while(|line| !line.starts_with('#')).filter_map(|line| line.strip_prefix("| `"));
    lines.map(|line| format!("`{line}").split(" | ").map(str::to_owned).collect()).collect()
}

fn documented(heading: &str) -> Names {
    rows(heading).iter().flat_map(|row| captures("`([^`]+)`", &row[0])).collect()
}

#[track_caller]
fn assert_agree(heading: &str, documented: &Names, in_code: &Names) {
    let (missing, stale): (Vec<_>, Vec<_>) =
        (in_code.difference(documented).collect(), documented.difference(in_code).collect());
    assert!(
        missing.is_empty() && stale.is_empty() && !in_code.is_empty(),
        "In docs/reference.md, under \"{heading}\":\n  add a table row for each of {missing:?}\n  remove {stale:?}, which the code lacks"
    );
}

#[test]
fn annotations() {
    let settings = documented("Label and settings").into_iter().filter(|name| name.contains('/')).collect();
    assert_agree("Label and settings", &settings, &Setting::ALL.iter().map(|setting| setting.key()).collect());
    let mut others = captures(r#""(\w+\.idlefirst\.io/[\w-]+)""#, &read("core/src/keys.rs"));
    others.extend(keys::PUBLISHED.map(String::from));
    assert_agree("Other annotations", &documented("Other annotations"), &others);
}

/// A scenario checks the names and types that are really served.
#[test]
fn metrics() {
    let registered = |file, prefix: &str| {
        let names = captures(r#"(?:add\(\s*all,|\.register\()\s*"(\w+)""#, &read(file));
        names.iter().map(|name| format!("{prefix}{name}")).collect::<Names>()
    };
    let in_code = &registered("agent/src/metrics.rs", "idlefirst_")
        | &registered("controller/src/metrics.rs", "idlefirst_controller_");
    let names = documented("Metrics").iter().map(|name| name.trim_end_matches("_total").to_owned()).collect();
    assert_agree("Metrics", &names, &in_code);
}

#[test]
fn routes() {
    for (heading, folder) in [("Agent", "agent/src"), ("Controller", "controller/src")] {
        let code = source(folder);
        let constant = |name: &regex_lite::Captures| {
            captures(&format!(r#"const {}: &str = "(.*)""#, &name[1]), &code).pop_first().unwrap()
        };
        let spelled_out = |path: &String| {
            let path = Regex::new(r"\{([A-Z_]+)\}").unwrap().replace_all(path, &constant);
            path.replace("{{", "{").replace("}}", "}").trim_end_matches('/').to_owned()
        };
        let paths = captures(r#"\.route\(\s*(?:&format!\()?"([^"]+)""#, &code).iter().map(spelled_out).collect();
        assert_agree(heading, &documented(heading), &paths);
    }
    let sidecar = documented("Sidecar").iter().map(|path| path.trim_end_matches("/{name}").to_owned()).collect();
    assert_agree("Sidecar", &sidecar, &captures(r#"_PATH: &str = "(/[^"]+)""#, &read("drain-hook/src/sidecar/api.rs")));
}

#[test]
fn events() {
    let (code, names) = (source("agent/src") + &source("controller/src"), documented("Events"));
    let mut in_code = captures(r#"(?:warning\(|normal\(|gave_way\(|reason:)\s*"([A-Z]\w+)""#, &code);
    in_code.extend(names.iter().filter(|name| code.contains(&format!("\"{name}\""))).cloned());
    assert_agree("Events", &names, &in_code);
}

/// The names of the values, going no deeper than the reference does.
fn value_names(name: &str, value: &Value, documented: &Names) -> Names {
    match value.as_object().filter(|map| !map.is_empty() && !documented.contains(name)) {
        Some(map) => map
            .iter()
            .flat_map(|(key, value)| value_names(format!("{name}.{key}").trim_start_matches('.'), value, documented))
            .collect(),
        None => [name.to_owned()].into(),
    }
}

#[test]
fn chart_values() {
    let (values, names): (Value, _) =
        (serde_saphyr::from_str(&read("deploy/chart/values.yaml")).unwrap(), documented("Chart values"));
    assert_agree("Chart values", &names, &value_names("", &values, &names));
    for row in rows("Chart values").iter().filter(|row| row[1].starts_with('`')) {
        let (name, default) =
            (row[0].trim_matches('`'), serde_saphyr::from_str::<Value>(row[1].trim_matches('`')).unwrap());
        assert_eq!(
            values.pointer(&format!("/{}", name.replace('.', "/"))),
            Some(&default),
            "the default of {name} in docs/reference.md"
        );
    }
}
