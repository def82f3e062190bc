//! The demo for one's own cluster.

use std::process::Stdio;

use idlefirst_tests::*;

use super::{assert_has, assert_refused};

#[test]
fn the_demo_shows_a_cut_on_stock_alone_and_deletes_only_its_own_namespace() {
    let t = Test::shared();
    assert_refused(&t, "demo", "already exists");
    let own = format!("d-{}", t.namespace);
    let output = t.plugin(&["demo", "-n", &own, "--image", BUSYBOX_IMAGE], "");
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !said.contains("stock       0"), "{output:?}");
    assert_has(&said, &["idlefirst 0 of 2"]);
    let phase = |name| t.kubectl(&["get", "namespace", name, "--ignore-not-found", "-o", "jsonpath={.status.phase}"]);
    assert!(phase(&own) != "Active" && phase(&t.namespace) == "Active");
    // The shared cluster does not empty a deleted namespace.
    t.kubectl(&["delete", "deployments", "--all", "-n", &own]);
}

#[test]
fn a_demo_that_cannot_get_its_image_or_is_ended_says_so_and_leaves_nothing() {
    let t = Test::shared();
    let phase =
        |name: &str| t.kubectl(&["get", "namespace", name, "--ignore-not-found", "-o", "jsonpath={.status.phase}"]);
    let (missing, ended) = (format!("m-{}", t.namespace), format!("e-{}", t.namespace));
    // The kubelet refuses this name itself, so no registry is asked.
    let output = t.plugin(&["demo", "-n", &missing, "--image", "Busybox:test"], "");
    assert_has(&String::from_utf8_lossy(&output.stderr), &["cannot get an image", "InvalidImageName"]);

    let mut plugin = t.command(repository("target/debug/kubectl-idlefirst"));
    plugin.args(["demo", "-n", &ended, "--image", BUSYBOX_IMAGE]).env("NO_PROXY", "*");
    let demo = plugin.stderr(Stdio::piped()).spawn().unwrap();
    eventually("it has made its namespace", || phase(&ended) == "Active");
    rustix::process::kill_process(rustix::process::Pid::from_child(&demo), rustix::process::Signal::TERM).unwrap();
    assert_has(&String::from_utf8_lossy(&demo.wait_with_output().unwrap().stderr), &["interrupted"]);
    for own in [missing, ended] {
        assert_ne!(phase(&own), "Active");
        t.kubectl(&["delete", "deployments", "--all", "-n", &own]);
    }
}
