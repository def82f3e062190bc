//! The snippets in `deploy/examples/holds`.

use std::fs;
use std::process::Command;

use idlefirst_core::protocol::wire::Outcome;

use crate::pod::{HOLDS, IDLE, Pod, Running, app, until};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/holds");

#[test]
fn the_shell_example_finishes_its_job_and_starts_no_other() {
    let pod = Pod::new(&[HOLDS]);
    let job = "echo start >>jobs; touch ready; until [ -e go ]; do sleep 0.05; done; echo end >>jobs";
    let container = pod.container(&format!("exec sh '{EXAMPLES}/loop.sh' sh -c '{job}'"));
    let mut hook = container.hook(&app());
    pod.assert_waits(&mut hook, "app", "waiting: holds: 1");
    pod.touch("go");
    assert_eq!(pod.outcome(hook, "app"), Outcome::Idle);
    until("a job is refused", || pod.read("log").contains("the command was not started"));
    assert_eq!(pod.read("jobs"), "start\nend\n");
}

/// The command's job prints a line and lasts until its input ends. It exits with 75 if it is not held.
fn holds_while_it_works(command: &[&str]) {
    let pod = Pod::new(&[HOLDS]);
    let example = || Running::job(pod.command(command[0]).args(&command[1..]));
    example().expect("it runs with no sidecar").finish();
    let (_sidecar, container) = (pod.sidecar(), pod.container(IDLE));
    let job = example().unwrap();
    assert_eq!(pod.holds(), 1);
    let hook = container.hook(&app());
    until("the gate is closed", || pod.state("app").gate_closed_at.is_some());
    assert_eq!(example().err(), Some(Some(75)));
    job.finish();
    assert_eq!((pod.outcome(hook, "app"), pod.holds()), (Outcome::Idle, 0));
}

#[test]
fn the_python_example_holds_while_it_works() {
    holds_while_it_works(&["python3", &format!("{EXAMPLES}/hold.py")]);
}

#[test]
#[ignore = "needs Node: make test-dist"]
fn the_javascript_example_holds_while_it_works() {
    let job = "if (!held) process.exit(75); console.log(); for await (const _ of process.stdin);";
    let script = format!("import {{withHold}} from '{EXAMPLES}/hold.mjs'; await withHold(async (held) => {{ {job} }})");
    holds_while_it_works(&["node", "--input-type=module", "-e", &script]);
}

#[test]
#[ignore = "needs Go: make test-dist"]
fn the_go_example_holds_while_it_works() {
    const MAIN: &str = r#"package main
        import ("app/hold"; "io"; "os"; "time")
        func main() {
            hold.While(time.Hour, func(held bool) error {
                if !held { os.Exit(75) }
                os.Stdout.WriteString("\n")
                _, err := io.ReadAll(os.Stdin)
                return err
            })
        }"#;
    let module = tempfile::tempdir().unwrap();
    let path = |name| module.path().join(name);
    fs::create_dir(path("hold")).unwrap();
    fs::copy(format!("{EXAMPLES}/hold.go"), path("hold/hold.go")).unwrap();
    fs::write(path("main.go"), MAIN).and(fs::write(path("go.mod"), "module app\ngo 1.22")).unwrap();
    assert!(Command::new("go").arg("build").env("CGO_ENABLED", "0").current_dir(&module).status().unwrap().success());
    holds_while_it_works(&[path("app").to_str().unwrap()]);
}
