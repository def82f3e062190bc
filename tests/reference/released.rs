//! No released name has gone. The plugin's are checked in its own tests, and what is really served by the upgrade
//! scenario.

use idlefirst_core::objects::burst_record::BurstRecord;
use idlefirst_core::objects::keys;
use idlefirst_core::policy::Mode;
use idlefirst_core::protocol::wire::{LoadList, PodList, TallyList};
use idlefirst_core::status::detail::Detail;
use idlefirst_tests::{Value, json, missing_fields};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Names, in_code};

fn released(pointer: &str) -> Value {
    let all: Value = serde_saphyr::from_str(include_str!("released.yaml")).unwrap();
    all.pointer(pointer).unwrap().clone()
}

#[track_caller]
fn assert_kept(pointer: &str, exists: impl Fn(&str) -> bool) {
    let names: Names = serde_json::from_value(released(pointer)).unwrap();
    let gone: Vec<_> = names.iter().filter(|name| !exists(name)).collect();
    assert!(gone.is_empty(), "{gone:?} of {pointer} were released, and users may rely on them");
}

#[test]
fn the_label_and_the_annotations() {
    assert_eq!(released("/label"), keys::MODE);
    assert_kept("/modes", |mode| Mode::parse(mode).is_ok());
    assert_kept("/settings", |name| in_code::settings().contains(name));
    assert_kept("/annotations", |name| in_code::other_annotations().contains(name));
}

#[test]
fn routes() {
    for program in ["agent", "controller"] {
        let routes = in_code::routes(program);
        assert_kept(&format!("/routes/{program}"), |path| routes.contains(path));
    }
    assert_kept("/routes/sidecar", |path| in_code::sidecar_routes().contains(path));
}

#[test]
fn metrics_and_events() {
    let (metrics, events) = (in_code::metrics(), in_code::events());
    assert_kept("/metrics", |name| metrics.contains(name.trim_end_matches("_total")));
    assert_kept("/events", |name| events.contains(name));
}

#[test]
fn chart_values() {
    assert_kept("/chartValues", |name| in_code::chart_value(name).is_some());
}

#[test]
fn json_is_read_whole_and_written_with_every_field() {
    fn again<T: DeserializeOwned + Serialize>(name: &str) {
        let old = released(&format!("/json/{name}"));
        let new = json!(serde_json::from_value::<T>(old.clone()).unwrap());
        assert_eq!(missing_fields(&old, &new), [""; 0], "{name}");
    }
    again::<Detail>("detail");
    again::<BurstRecord>("burst");
    again::<PodList>("podList");
    again::<LoadList>("loadList");
    again::<TallyList>("tallyList");
}
