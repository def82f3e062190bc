//! The room that injection makes for the hook.

use idlefirst_inject::uninject;

use super::*;

fn with_memory(request: Option<&str>, limit: Option<&str>) -> Value {
    let mut pod = pod(&[]);
    for (side, amount) in [("requests", request), ("limits", limit)] {
        amount.inspect(|amount| app(&mut pod)["resources"][side]["memory"] = json!(amount));
    }
    pod
}

fn memory(pod: &Value) -> [Option<&str>; 2] {
    ["requests", "limits"].map(|side| pod["spec"]["containers"][0]["resources"][side]["memory"].as_str())
}

#[test]
fn a_limit_is_raised_with_a_request_that_equals_it_and_both_are_put_back() {
    for ((request, limit), raised) in [
        ((Some("64Mi"), Some("1Gi")), [Some("64Mi"), Some("1036Mi")]),
        ((Some("1024Mi"), Some("1Gi")), [Some("1036Mi"), Some("1036Mi")]),
        ((None, Some("100M")), [None, Some("112582912")]),
        ((Some("64Mi"), None), [Some("64Mi"), None]),
    ] {
        let own = with_memory(request, limit);
        assert_eq!(memory(&injected(&own)), raised);
        assert_eq!(uninject(&injected(&own)).unwrap(), own);
    }
}

#[test]
fn a_limit_ranges_maximum_is_kept_to_with_a_note() {
    let ranges = [json!({"type": "Container", "max": {"memory": "68Mi"}})];
    let injection =
        inject(&with_memory(None, Some("64Mi")), &Options { limit_ranges: &ranges, ..Options::new(IMAGE) }).unwrap();
    assert_eq!(memory(&injection.pod)[1], Some("68Mi"));
    assert!(injection.notes.concat().contains("no room"), "{:?}", injection.notes);
}
