//! The real binary, on commands that need no cluster.

mod completion;
mod doctor;
mod inject;
mod manifests;
mod manual;
mod no_cluster;
mod presets;
mod released;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

const WORKER: &str = include_str!("../manifests/worker.yaml");
const INJECT: &[&str] = &["inject", "-f", "-", "--image", "idlefirst:dev"];

struct Run {
    succeeded: bool,
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-idlefirst"));
    command.env("NO_PROXY", "*");
    let mut child =
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        succeeded: output.status.success(),
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn output(args: &[&str], input: impl AsRef<[u8]>) -> String {
    let run = run(args, input);
    assert!(run.succeeded, "{}", run.stderr);
    run.stdout
}

fn injected_objects(input: &str) -> Vec<Value> {
    let json = output(&[INJECT, &["-o", "json"]].concat(), input);
    serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect()
}

/// The one line that a refused input gives.
fn refusal(input: impl AsRef<[u8]>) -> String {
    let run = run(INJECT, input);
    assert_eq!((run.succeeded, run.stdout.as_str(), run.stderr.lines().count()), (false, "", 1), "{}", run.stderr);
    run.stderr.trim_end().trim_start_matches("error: standard input: ").into()
}
