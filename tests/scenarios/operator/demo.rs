//! The demo for one's own cluster.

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
