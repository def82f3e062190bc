//! Installing as users do, in a folder outside the checkout. `make test-dist` runs these.

use std::path::Path;

use idlefirst_tests::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs a script in the folder, with `bin` there on its PATH.
#[track_caller]
pub fn shell(mut bash: std::process::Command, folder: &Path, script: &str) -> String {
    let script = format!("cd {}; PATH=$PWD/bin:$PATH; {script}", folder.display());
    let output = bash.args(["-euc", &script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Situation A, with the label alone. It leaves two busy pods, and returns the image of their hook.
fn keeps_the_busy_pods(t: &Test, folder: &Path, name: &str) -> String {
    let pods = t.worker(name).gauge().uninjected().deployment(4);
    let (busy, idle) = pods.split_at(2);
    busy.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    busy.iter().for_each(|pod| drop(t.wait_pod(pod, "is protected", Pod::is_protected)));
    idle.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
    let status =
        shell(t.command("bash"), folder, &format!("kubectl idlefirst status -n {} -l app={name}", t.namespace));
    assert_eq!(status.matches("gauge: 1").count(), 2, "{status}");

    assert_eq!(t.scale(name, 2), busy);
    t.delete(&busy[0]);
    holds_for(secs(6), "a deleted pod's job runs on", || t.is_working(&busy[0]));
    t.end_jobs(&busy[0]);
    t.wait_gone(&busy[0]);
    json!(t.pod(&busy[1]).spec)["initContainers"][0]["image"].as_str().unwrap().into()
}

fn assert_nothing_is_published(t: &Test) {
    assert!(t.pods("").iter().all(|pod| pod.state().is_none() && !pod.is_protected()));
}

#[test]
#[ignore = "needs the files of a release: make test-dist"]
fn the_files_of_a_release_install_it_with_helm_and_without() {
    let t = Setup::private(1).without_chart().start();
    let folder = tempfile::tempdir().unwrap();
    let run = |script: &str| shell(t.command("bash"), folder.path(), script);
    run(&format!("cp {}/* . && sha256sum --check SHA256SUMS", repository("target/dist").display()));
    run("mkdir bin && tar -xzf kubectl-idlefirst_*.tar.gz -C bin");
    t.load_image(&folder.path().join(run("ls idlefirst-image_*.tar").trim()));

    run("helm install idlefirst idlefirst-*.tgz -n idlefirst --create-namespace --wait");
    assert_eq!(keeps_the_busy_pods(&t, folder.path(), "helm"), format!("idlefirst:{VERSION}"));
    run("helm uninstall idlefirst -n idlefirst --wait && kubectl delete namespace idlefirst");
    assert_nothing_is_published(&t);

    run("kubectl apply -f idlefirst.yaml && kubectl rollout status -n idlefirst daemonset,deployment");
    eventually("pods are injected", || t.admit(&t.worker("w").template()).is_ok_and(|pod| pod.has_hook()));
    assert_eq!(keeps_the_busy_pods(&t, folder.path(), "plain"), format!("idlefirst:{VERSION}"));
    run("kubectl delete -f idlefirst.yaml && kubectl apply -f idlefirst-clean-up.yaml
        kubectl wait -n idlefirst --for=condition=complete job/idlefirst-uninstall --timeout=5m
        kubectl delete -f idlefirst-clean-up.yaml");
    assert_nothing_is_published(&t);
    assert_eq!(t.jobs_cut(), 0);
}

/// The commands have only the files of a release, `kubectl`, `helm` and a kubeconfig.
#[test]
#[ignore = "needs the files of a release: make test-dist"]
fn the_quickstart_works_as_written() {
    let t = Setup::private(1).without_chart().start();
    let folder = tempfile::tempdir().unwrap();
    let run = |script: &str| shell(t.command("bash"), folder.path(), script);
    run(&format!(
        "cp {}/* . && cp {}/admin.conf config",
        repository("target/dist").display(),
        t.cluster_dir().display()
    ));
    // In place of a registry.
    t.load_image(&folder.path().join(run("ls idlefirst-image_*.tar").trim()));
    t.on_node("node1", &format!("ctr -n k8s.io images tag docker.io/library/{{{BUSYBOX_IMAGE},busybox:1.37}}"));

    let page = std::fs::read_to_string(repository("docs/quickstart.md")).unwrap();
    let blocks = |language: &str| -> String {
        page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
    };
    std::fs::write(folder.path().join("quickstart.sh"), blocks("sh")).unwrap();
    let said = run("env -i PATH=$PATH HOME=$PWD KUBECONFIG=$PWD/config bash -eo pipefail quickstart.sh");
    for line in ["idlefirst   0 of 2", "process: 1", "job started\njob finished"] {
        assert!(said.contains(line) && page.contains(line), "{line:?} is not in the page, or not in:\n{said}");
    }
    assert!(!t.kubectl(&["get", "namespaces,mutatingwebhookconfigurations"]).contains("idlefirst"));
}

/// Of the last commit. The checkout's compiled dependencies are copied in, to save a quarter of an hour.
#[test]
#[ignore = "builds a clone: make test-dist"]
fn a_clone_installs_it_and_cargo_installs_the_plugin() {
    let (folder, checkout) = (tempfile::tempdir().unwrap(), repository("").canonicalize().unwrap());
    let build = format!(
        "git clone -q file://{0} clone && mkdir clone/target && cp -a {0}/target/{{release,*-linux-*}} clone/target
        env -u MAKEFLAGS make -C clone target/image/idlefirst.tar
        CARGO_TARGET_DIR=clone/target cargo install --locked --git file://{0} idlefirst-cli --root .",
        checkout.display()
    );
    shell(std::process::Command::new("bash"), folder.path(), &build);

    let t = Setup::private(1).without_chart().start();
    t.load_image(&folder.path().join("clone/target/image/idlefirst.tar"));
    let install = "helm install idlefirst clone/deploy/chart -n idlefirst --create-namespace \
        --set image.repository=idlefirst,image.tag=dev --wait";
    shell(t.command("bash"), folder.path(), install);
    keeps_the_busy_pods(&t, folder.path(), "clone");
    assert_eq!(t.jobs_cut(), 0);
}
