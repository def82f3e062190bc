//! The manual and the plugin agree.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{INJECT, output};

const REFERENCE: &str = include_str!("../../../docs/reference.md");

/// The names in the first column of the table under a heading.
fn documented(heading: &str) -> Vec<&'static str> {
    let section = REFERENCE.split_once(heading).unwrap().1.lines().take_while(|line| !line.starts_with('#'));
    let cells = section.filter(|line| line.starts_with("| `")).filter_map(|line| line.split('|').nth(1));
    cells.flat_map(|cell| cell.split(',')).map(|name| name.trim_matches([' ', '`'])).collect()
}

#[test]
fn the_reference_lists_each_command_and_each_check() {
    let help = output(&["--help"], "");
    let listed = help.split_once("Commands:\n").unwrap().1.lines().filter_map(|line| line.split_whitespace().next());
    assert_eq!(documented("## Commands\n"), listed.take_while(|name| *name != "help").collect::<Vec<_>>());

    let help = output(&["doctor", "-h"], "");
    let checks = help.split_once("[possible values: ").unwrap().1.split_once(']').unwrap().0;
    assert_eq!(documented("### doctor's checks\n"), checks.split(',').map(str::trim).collect::<Vec<_>>());
}

#[test]
fn the_guide_for_workers_shows_what_doctor_says_of_its_example() {
    let guide = include_str!("../../../docs/workers.md");
    let manifest = guide.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let mut template: Value = serde_saphyr::from_str(manifest).unwrap();
    template["spec"] = json!({"containers": [{"name": "worker", "image": "worker"}]});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "w"}, "spec": {"template": template}});
    assert!(guide.contains(&output(&["doctor", "-f", "-"], deployment.to_string())));
}

/// The code blocks in that language, of the README and of every page.
fn snippets(language: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages =
        fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path()).chain([root.join("README.md")]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

#[test]
fn every_setting_in_the_manual_is_accepted() {
    let (mut checked, spec) = (0, json!({"containers": [{"name": "web", "image": "web"}]}));
    for snippet in snippets("yaml") {
        // The alternatives for one setting stand in one block.
        let parts =
            if snippet.starts_with("idlefirst.io/process") { snippet.lines().collect() } else { vec![&*snippet] };
        for part in parts {
            let mut object: Value = serde_saphyr::from_str(part).unwrap_or_else(|error| panic!("{error}:\n{part}"));
            if part.starts_with("idlefirst.io/") {
                object = json!({"metadata": {"labels": {"idlefirst.io/mode": "job"}, "annotations": object}});
                let annotations = &mut object["metadata"]["annotations"];
                if annotations["idlefirst.io/gauge-headers"].is_string() {
                    annotations["idlefirst.io/gauge"] = ":8080/count".into();
                }
            } else if !part.starts_with("metadata:") && object["kind"] != "Deployment" {
                continue;
            }
            if object["kind"].is_null() {
                object["metadata"]["name"] = "p".into();
                let spec = object.get("spec").unwrap_or(&spec);
                object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": object["metadata"], "spec": spec});
            }
            assert!(output(INJECT, object.to_string()).contains("drain-hook"), "{part}");
            checked += 1;
        }
    }
    assert!(checked > 10);
}

#[test]
fn every_call_of_the_plugin_in_the_manual_is_understood() {
    let scripts = [snippets("sh"), snippets("console")].concat().concat();
    let calls: Vec<_> = scripts.lines().filter_map(|line| line.split_once("kubectl idlefirst ")).collect();
    assert!(calls.len() > 10);
    for (_, call) in calls {
        let call = call.split(" | ").next().unwrap().replace("POD", "pod");
        let script = format!("'{}' {call}", env!("CARGO_BIN_EXE_kubectl-idlefirst"));
        let mut shell = Command::new("sh");
        let said = shell.args(["-c", &script]).env_clear().env("KUBECONFIG", "/dev/null").output().unwrap().stderr;
        let said = String::from_utf8(said).unwrap();
        // It gets as far as the cluster or the file, which are not there.
        let is_absent = ["no cluster", "No such file", "holds no objects"].iter().any(|words| said.contains(words));
        assert!(said.is_empty() || is_absent, "{call}: {said}");
    }
}
