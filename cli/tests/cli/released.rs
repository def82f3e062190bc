//! No released command, flag, preset or check has gone, and what a release injected can be undone.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{INJECT, WORKER, output};

/// `worker.yaml`, as `f93d993` printed it.
const INJECTED: &str = include_str!("../released/worker-injected-v1.json");

#[derive(Deserialize)]
struct Released {
    commands: BTreeMap<String, Vec<String>>,
    presets: Vec<String>,
    checks: Vec<String>,
}

#[test]
fn commands_flags_presets_and_checks() {
    let released: Released = serde_saphyr::from_str(include_str!("../../../tests/reference/released.yaml")).unwrap();
    let values = [("presets".to_owned(), released.presets), ("doctor".to_owned(), released.checks)];
    for (command, wanted) in released.commands.into_iter().chain(values) {
        let help = output(&[&command, "-h"], "");
        let offered: Vec<_> = help.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).collect();
        let gone: Vec<_> = wanted.iter().filter(|word| !offered.contains(&word.as_str())).collect();
        assert!(gone.is_empty(), "{gone:?} of `{command}` were released, and users may rely on them");
    }
}

#[test]
fn a_manifest_that_a_release_injected_is_undone_or_brought_up_to_date() {
    let objects = |command: &[&str], input: &str| -> Vec<Value> {
        let json = output(&[command, &["-o", "json"]].concat(), input);
        serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect()
    };
    assert!(INJECTED.contains("drain-hook"));
    for command in [&["uninject", "-f", "-"], INJECT] {
        assert_eq!(objects(command, INJECTED), objects(command, WORKER), "{command:?}");
    }
}
