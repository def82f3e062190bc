//! What the person on call sees: the plugin, a dry run, and monitoring.

mod adopt;
mod adopt_random;
mod adopt_rollout;
mod controls;
mod demo;
mod doctor;
mod dry_run;
mod monitoring;
mod readme;
mod report;
mod status;

use idlefirst_tests::*;

/// Runs the plugin in the test's namespace: its exit code, its output, and what else it said.
fn plugin(t: &Test, words: &str) -> (i32, String, String) {
    let words: Vec<_> = words.split(' ').chain(["-n", &t.namespace]).collect();
    let output = t.plugin(&words, "");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
fn printed(t: &Test, words: &str) -> String {
    let (code, stdout, stderr) = plugin(t, words);
    assert_eq!(code, 0, "{words}: {stdout}{stderr}");
    stdout
}

#[track_caller]
fn status_rows(t: &Test, flags: &str) -> Vec<Value> {
    let report: Value = serde_json::from_str(&printed(t, format!("status -o json {flags}").trim())).unwrap();
    report.as_object().unwrap().values().next().unwrap().as_array().unwrap().clone()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
fn assert_refused(t: &Test, words: &str, cause: &str) {
    let (code, stdout, stderr) = plugin(t, words);
    assert_eq!((code != 0, stdout.as_str(), stderr.lines().count()), (true, "", 1), "{words}: {stderr}");
    assert_has(&stderr, &[cause]);
}

/// Runs the `kubectl` command that a message gives after these words, up to the end of its sentence.
#[track_caller]
pub fn follow(t: &Test, message: &str, after: &str) -> String {
    let rest = message.split_once(after).unwrap_or_else(|| panic!("{after:?} is not in: {message}")).1;
    let command = rest.split(". ").next().unwrap().trim();
    assert!(command.starts_with("kubectl "), "{message}");
    crate::release::shell(
        t.command("bash"),
        &repository(""),
        &format!("PATH=$PWD/target/debug:$PATH NO_PROXY='*' {command}"),
    )
}

/// Waits until `doctor` has this finding on an object whose name ends so, and returns its cause and fix.
#[track_caller]
fn finding(t: &Test, flags: &str, check: &str, object: &str) -> String {
    eventually(&format!("doctor finds {check} on {object}"), || {
        let (code, stdout, stderr) = plugin(t, format!("doctor -o json {flags}").trim());
        let report: Value = serde_json::from_str(&stdout).map_err(|_| stderr)?;
        let is_it = |one: &&Value| one["check"] == check && one["object"].as_str().unwrap().ends_with(object);
        let found = report["findings"].as_array().unwrap().iter().filter(is_it);
        let text: String =
            found.map(|one| format!("{} {} ", one["cause"].as_str().unwrap(), one["mend"].as_str().unwrap())).collect();
        if code == 1 && !text.is_empty() { Ok(text) } else { Err(stdout) }
    })
}
