//! What the environment chooses, and where the build put things.
//!
//! | `IDLEFIRST_TEST_…` | Effect |
//! |---|---|
//! | `KEEP=1` | Keeps the shared cluster between runs, and reloads a changed image. `make cluster-down` removes it |
//! | `NODES` | Nodes of the shared cluster (3) |
//! | `LOAD` | The summed weight of the scenarios that run at once (10 for each core) |
//! | `SMALL=1` | Shrinks the benchmarks, to check that they run |
//! | `SEED` | The seed of the chaos and differential scenarios |
//! | `RELEASED=1` | Runs the scenarios against the last release, to see that a new one fails there |
//! | `KUBECONFIG` | Uses that cluster instead |
//! | `IMAGE`, `WORKER_IMAGE` | The images' names there |
//! | `KARPENTER`, `KARPENTER_CRDS` | The path of Karpenter with its kwok provider, and of a folder with the CRDs of both |
//! | `CLUSTER_AUTOSCALER` | The path of Cluster Autoscaler with its kwok provider. The harness cuts its delays to seconds |
//! | `ARGO_ROLLOUT_CRD` | The path of the CRD of Argo's Rollout, for the test of `adopt` |
//! | `KEDA` | A folder with KEDA's programs `operator` and `adapter`, and its CRDs in `crds` |
//!
//! To look at a kept cluster: `CLUSTER_DIR=/tmp/idlefirst-$(basename "$PWD")-kept tests/cluster/cluster kubectl get pods -A`.
//!
//! For a cluster of your own, run `make test-images`, load `target/image/idlefirst.tar` and `target/image/worker.tar` into
//! it, and run `make scenarios` with `kubectl` and `helm` on your PATH. The chart stays installed. Tests that need a node's
//! insides or a cluster to themselves fail with `NOT RUN`.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub const BUSYBOX_IMAGE: &str = "busybox:test";
/// The commit of each release, oldest first.
pub const RELEASES: [&str; 2] = ["f93d993", "e6a46d0"];
pub const RELEASED_IMAGE: &str = "idlefirst:released";

pub(crate) fn setting(name: &str) -> Option<String> {
    std::env::var(format!("IDLEFIRST_TEST_{name}")).ok().filter(|value| !value.is_empty())
}

/// The short form for `make test`, or the long one for `make soak`.
pub fn count<T>(short: T, soak: T) -> T {
    if setting("SOAK").is_some() { soak } else { short }
}

/// The seed of a random scenario: fixed in the short form, new each time in the long one, unless it is given.
pub fn seed() -> u64 {
    let given = setting("SEED").map(|seed| seed.parse().expect("IDLEFIRST_TEST_SEED is a number"));
    given.unwrap_or_else(|| count(1, fastrand::u64(..1 << 32)))
}

pub fn image() -> String {
    setting("IMAGE").unwrap_or_else(|| if against_released() { RELEASED_IMAGE } else { "idlefirst:dev" }.into())
}

/// Whether the scenarios run against the last release, to see that one fails without the change that it is for.
pub(crate) fn against_released() -> bool {
    setting("RELEASED").is_some()
}

pub fn worker_image() -> String {
    setting("WORKER_IMAGE").unwrap_or_else(|| "idlefirst-worker:test".into())
}

/// A path in the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace").join(path)
}

/// A path in the copy of a release that `make scenarios` builds.
pub fn released(commit: &str, path: &str) -> PathBuf {
    repository("target/released").join(commit).join(path)
}

pub(crate) fn last_released(path: &str) -> PathBuf {
    released(RELEASES[RELEASES.len() - 1], path)
}

/// A path in the checkout, or in the last release if the scenarios run against that.
pub(crate) fn under_test(path: &str) -> PathBuf {
    if against_released() { last_released(path) } else { repository(path) }
}

/// Ends the whole run, past the test runner's capture: the same line from every test would bury it.
pub(crate) fn refuse(reason: &str) -> ! {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{reason}");
    std::process::exit(1)
}

#[track_caller]
pub(crate) fn output(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

#[track_caller]
pub(crate) fn stdout(command: &mut Command) -> String {
    let output = output(command);
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
