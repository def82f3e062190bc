//! The manual's commands, as they are written. `make test-dist` runs this.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use idlefirst_tests::*;

/// The code blocks that have yet to be run.
struct Manual(RefCell<Vec<String>>);

impl Manual {
    /// The quickstart and the README have scenarios of their own, and the plugin's tests check the YAML with a pod's settings.
    fn read() -> Self {
        let pages = fs::read_dir(repository("docs")).unwrap().map(|page| page.unwrap().path());
        let pages = pages.filter(|page| !page.ends_with("quickstart.md"));
        let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
        let code = |block: &str| match block.split_once('\n')? {
            ("sh", script) => Some(script.to_owned()),
            ("console", session) => {
                Some(session.split_inclusive('\n').filter_map(|line| line.strip_prefix("$ ")).collect())
            }
            ("yaml", yaml) if !yaml.starts_with("metadata:") && !yaml.starts_with("idlefirst.io/") => Some(yaml.into()),
            _ => None,
        };
        Self(RefCell::new(text.split("```").skip(1).step_by(2).filter_map(code).collect()))
    }

    #[track_caller]
    fn take(&self, words: &str) -> String {
        let mut found: Vec<_> = self.0.borrow_mut().extract_if(.., |block| block.contains(words)).collect();
        assert_eq!(found.len(), 1, "blocks with {words:?}");
        found.remove(0)
    }
}

#[test]
#[ignore = "needs the files of a release: make test-dist"]
fn every_command_of_the_manual_works_as_written() {
    let (t, manual) = (Setup::private(1).without_chart().start(), Manual::read());
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, text: &str| fs::write(folder.path().join(file), text).unwrap();
    let shell = |script: &str| {
        let script = script.replace("TAG", "dev").replace("node-3", "node1").replace("/usr/local/bin", "bin");
        let script = script.replace(" jobs ", &format!(" {} ", t.namespace));
        let script = script.replace("/jobs/", &format!("/{}/", t.namespace));
        crate::release::shell(t.command("bash"), folder.path(), &format!("export KUBECONFIG=$PWD/config\n{script}"))
    };
    let run = |words: &str| shell(&manual.take(words));
    shell(&format!(
        "cp {0}/target/dist/* . && cp {1}/admin.conf config && ln -s {0}/deploy .
        mkdir bin && tar -xzf kubectl-idlefirst_*.tar.gz -C bin && kubectl config set-context --current --namespace jobs ",
        repository("").display(),
        t.cluster_dir().display()
    ));
    let rolled_out = "kubectl rollout status -n idlefirst daemonset,deployment";

    run("helm template idlefirst deploy/chart -n idlefirst --set image.tag=TAG | kubectl apply");
    shell(rolled_out);
    let worker = |name| t.worker(name).gauge().set("stop", "signal:TSTP").uninjected();
    let pod = worker("first").pod();
    t.start_job(&pod, Job::sleep());
    t.wait_pod(&pod, "is protected", Pod::is_protected);
    shell("helm template idlefirst deploy/chart -n idlefirst | kubectl delete -f -");
    assert!(t.pod(&pod).is_protected());
    run("clean-up.yaml");
    assert!(!t.pod(&pod).is_protected());
    t.end_jobs(&pod);
    t.delete(&pod);

    write("values.yaml", &manual.take("autoscaledNodeLabels"));
    write("presets.yaml", &manual.take("acme-worker"));
    shell("helm install idlefirst deploy/chart -n idlefirst --set image.tag=TAG -f values.yaml -f presets.yaml --wait");
    run("helm rollback");
    run("max-drain-timeout");

    // Only the preset's log patterns can show this sleeping job.
    let script = "exec -a acme-worker /worker --log-jobs --on-term=finish";
    let acme = t.worker("rq").shell(script, &[]).uninjected().deployment(1).remove(0);
    t.start_job(&acme, Job::sleep());
    let address = shell("kubectl get service -n idlefirst idlefirst-controller -o jsonpath={.spec.clusterIP}");
    let ask = manual.take("/v1/in-flight/").replace("idlefirst-controller.idlefirst.svc", &address);
    let ask = format!("NO_PROXY='*' {}", ask.replace("/jobs/", &format!("/{}/", t.namespace)));
    eventually("the job is in flight", || t.on_node("node1", &ask) == r#"{"live":1.0,"draining":0.0,"pods":1}"#);
    t.end_jobs(&acme);

    let stock = t.worker("worker").unlabelled().arg("--port=9090");
    stock.clone().deployment(1);
    let template = stock.patch(json!({"metadata": {"labels": {"app": "set"}}})).template();
    let spec = json!({"selector": {"matchLabels": {"app": "set"}}, "template": template});
    t.apply_object(
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "worker"}, "spec": spec}),
    );
    t.wait_ready("worker-0");
    run("adopt deployment");
    let pod = t.settled("worker").remove(0);
    assert!(t.pod(&pod).has_hook() && t.pod("worker-0").has_hook());
    let on_pod = |words: &str| manual.take(words).replace("worker-7xk2p", &pod).replace("POD", &pod);
    shell(&on_pod("unhold"));
    t.wait_event(&pod, "HoldEnded");
    assert!(shell(&format!("yes | {}", on_pod("release worker"))).contains("released"));
    // `doctor` exits with 1 when it finds something.
    assert!(shell(&on_pod("why POD").replace("idlefirst doctor", "idlefirst doctor || (($? == 1))")).contains(&pod));
    for words in ["--log-start", "doctor deployment"] {
        assert!(shell(&format!("{} || (($? == 1))", manual.take(words).trim())).contains("in deployment/worker"));
    }
    assert!(run("idlefirst report").contains("deployment/worker"));

    let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manifest"}});
    let mut template = worker("manifest").template();
    json_patch::merge(&mut template, &manifest);
    write("worker.yaml", &template.to_string());
    run("doctor -f worker.yaml");
    shell("kubectl idlefirst inject -f worker.yaml --image idlefirst:dev >injected.yaml");
    assert!(!run("uninject").contains("drain-hook") && t.pod("manifest").has_hook());
    run("kubectl_complete-idlefirst");
    assert!(shell("kubectl __complete idlefirst stat").contains("status"));

    let upgrade_and_ask = manual.take("customMetrics.enabled");
    let (upgrade, ask) = upgrade_and_ask.split_once('\n').unwrap();
    shell(upgrade);
    eventually("the metric is served", || shell(&format!("{} || true", ask.trim())).contains(&pod));

    run("kubectl label namespace");
    let script = format!(
        "cd /tmp; printf '#!/shell/sh\\n/worker once' >take-and-run-one-job; chmod +x *\n{}sleep 1000",
        manual.take("drain-hook run")
    );
    let held = t.worker("held").set("holds", "true").unlabelled().scratch("/tmp").shell(&script, &[]).pod();
    t.start_job(&held, Job::sleep());
    t.wait_state(&held, "busy");
    let calls = manual.take("curl -X PUT").replace('\'', "\"");
    let answers = t.on_node(
        "node1",
        &format!("nsenter -n -t $(pgrep -f '^/drain-hook sidecar') env NO_PROXY='*' sh -ec '{calls}'"),
    );
    let page = fs::read_to_string(repository("docs/holds.md")).unwrap();
    assert!(
        answers.split_inclusive('}').filter(|answer| page.contains(answer.trim()) && answer.contains("job-42")).count()
            == 2,
        "{answers}"
    );
    assert_eq!(t.jobs_cut(), 0);

    write("prometheus.yaml", &format!("scrape_configs:\n{}", manual.take("job_name")));
    // Debian's promtool is built without Kubernetes' discovery, so the server reads it.
    let server = Path::new(promtool().get_program()).with_file_name("prometheus");
    let flags = "--config.file=prometheus.yaml --web.listen-address=127.0.0.1:0";
    shell(&format!("grep -m1 'Completed loading' <(timeout 20 {} {flags} 2>&1)", server.display()));
    write("policy.yaml", &manual.take("NetworkPolicy"));
    shell("kubectl apply -f policy.yaml");

    run("helm uninstall");
    assert!(t.pods("").iter().all(|pod| pod.state().is_none()));
    let history = || shell("kubectl get configmaps -n idlefirst -l app.kubernetes.io/component=history -o name");
    assert_ne!(history(), "");
    run("component=history");
    assert_eq!(history(), "");
    // `release.rs` runs both of its lines.
    manual.take("cargo install");
    assert_eq!(*manual.0.borrow(), Vec::<String>::new(), "these have no test");
}
