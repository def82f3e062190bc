//! The reference, the page of Events and the code agree.

use crate::{Names, captures, in_code, read};

/// The cells of the table rows under a heading that start with a name.
fn rows(heading: &str) -> Vec<Vec<String>> {
    let page = read("docs/reference.md") + &read("docs/events.md");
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
        "In docs/reference.md or docs/events.md, under \"{heading}\":\n  add a table row for each of {missing:?}\n  remove {stale:?}, which the code lacks"
    );
}

#[test]
fn annotations() {
    let settings = documented("Label and settings").into_iter().filter(|name| name.contains('/')).collect();
    assert_agree("Label and settings", &settings, &in_code::settings());
    assert_agree("Other annotations", &documented("Other annotations"), &in_code::other_annotations());
}

#[test]
fn metrics() {
    let names = documented("Metrics").iter().map(|name| name.trim_end_matches("_total").to_owned()).collect();
    assert_agree("Metrics", &names, &in_code::metrics());
}

#[test]
fn routes() {
    for heading in ["Agent", "Controller"] {
        assert_agree(heading, &documented(heading), &in_code::routes(&heading.to_lowercase()));
    }
    let sidecar = documented("Sidecar").iter().map(|path| path.trim_end_matches("/{name}").to_owned()).collect();
    assert_agree("Sidecar", &sidecar, &in_code::sidecar_routes());
}

#[test]
fn events() {
    let typed = |(heading, kind)| documented(heading).into_iter().map(move |name| format!("{kind} {name}"));
    let listed = [("Warnings", "Warning"), ("Normal", "Normal")].into_iter().flat_map(typed).collect();
    assert_agree("Events", &listed, &in_code::events());
}
