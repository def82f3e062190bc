//! `doctor -f`

use serde_json::Value;

use crate::{INJECT, WORKER, output, run};

const MISTAKES: &str = include_str!("../manifests/mistakes.yaml");
const DOCTOR: &[&str] = &["doctor", "-f", "-"];

#[test]
fn each_mistake_is_named_with_its_cause_and_its_fix() {
    let run = run(DOCTOR, MISTAKES);
    assert_eq!((run.code, run.stderr.as_str()), (Some(1), ""));
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn a_sound_manifest_has_no_findings_before_injection_or_after() {
    for input in [WORKER.to_owned(), output(INJECT, WORKER)] {
        assert_eq!(output(DOCTOR, input), "No findings: 1 managed workload in the files.\n");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_findings() {
    let clean = run(DOCTOR, MISTAKES).stdout;
    for variant in [
        MISTAKES.replace('\n', "\r\n"),
        format!("\u{feff}{MISTAKES}"),
        format!("---\n# Source: chart/empty.yaml\n---\n{MISTAKES}---\n"),
        MISTAKES.replace("\"true\"", "true # yes"),
        MISTAKES.replace("name: typos", "name: &name typos\n  labels: {app: *name}"),
    ] {
        assert_eq!(run(DOCTOR, &variant).stdout, clean, "{variant}");
    }
}

#[test]
fn the_exit_code_follows_the_findings_that_count() {
    let code = |flags: &[&str], input| run(&[DOCTOR, flags].concat(), input).code;
    assert_eq!(code(&["--ignore=misplaced,mistyped"], MISTAKES), Some(1));
    assert_eq!(code(&["--ignore=misplaced,mistyped", "--fail-on=error"], MISTAKES), Some(0));
    assert_eq!(code(&["--fail-on=error"], MISTAKES), Some(1));
}

#[test]
fn input_that_cannot_be_checked_is_not_called_healthy() {
    for (input, cause) in
        [("", "holds no objects"), ("a: [", "line"), ("apiVersion: apps/v1\nkind: Deployment", "spec: is missing")]
    {
        let run = run(DOCTOR, input);
        assert_eq!((run.code, run.stdout.as_str(), run.stderr.lines().count()), (Some(2), "", 1), "{}", run.stderr);
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn a_directory_stands_for_its_manifests() {
    let report = run(&["doctor", "-o", "json", "-f", "tests/manifests"], "").stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["managedWorkloads"], 2);
    assert_eq!(report["findings"][0]["file"], "tests/manifests/mistakes.yaml");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let input = MISTAKES.replace("name: typos", r#"name: "a\e[2J\x9b""#).replace("5O", r#""\e]0;x\a""#);
    for format in [&[][..], &["-o", "json"], &["-o", "yaml"]] {
        let printed = run(&[DOCTOR, format].concat(), &input).stdout;
        assert!(printed.contains("[2J") && !printed.chars().any(|c| c.is_control() && c != '\n'), "{printed}");
    }
}
