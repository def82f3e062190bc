//! The README's path for workloads that run already, with its own commands.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use idlefirst_tests::*;

use super::adopt::wait_hooked;
use super::{assert_has, assert_refused, printed, status_rows};

const STYLES: [&str; 3] = ["text", "json", "bare"];

/// The dry run, the label, `report`, `doctor`, the step to a live run, and `adopt`.
fn commands(t: &Test) -> [String; 6] {
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let block =
        readme.split("## A workload that runs already").nth(1).and_then(|rest| rest.split("```").nth(1)).unwrap();
    let lines = block.lines().skip(1).map(|line| line.replacen(" jobs ", &format!(" {} ", t.namespace), 1));
    lines.collect::<Vec<_>>().try_into().unwrap()
}

fn shell(t: &Test, line: &str) -> Command {
    let mut bash = t.command("bash");
    bash.args(["-ec", &format!("PATH=$PWD/target/debug:$PATH; {line}")])
        .current_dir(repository(""))
        .env("NO_PROXY", "*");
    bash
}

fn run(t: &Test, line: &str) -> String {
    let output = shell(t, line).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Any further question gets no answer, which is a no.
fn start_and_agree(t: &Test, line: &str, questions: usize) -> Child {
    let mut child = shell(t, line).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all("y\n".repeat(questions).as_bytes()).unwrap();
    child
}

#[test]
fn the_readmes_path_leads_from_a_dry_run_to_a_managed_workload() {
    let t = Setup::private(1).without_chart().start();
    let [dry_run, label, report, _, go_live, adopt] = &commands(&t);
    let pods = t.worker("worker").gauge().unlabelled().deployment(6);
    pods.iter().for_each(|pod| drop(t.start_job(pod, Job::sleep())));
    run(&t, dry_run);
    run(&t, label);
    eventually("status shows six busy pods", || {
        status_rows(&t, "").iter().filter(|row| row["state"] == "busy").count() == 6
    });
    assert_has(&printed(&t, &format!("why {}", pods[0])), &["This is a dry run", "gauge 1"]);
    assert_has(&printed(&t, "doctor --ignore=no-stop"), &["1 managed workload"]);
    assert!(t.pods("idlefirst.io/mode").is_empty());
    t.scale("worker", 0);
    eventually("the report has them all", || {
        let report: Value = serde_json::from_str(&printed(&t, "report -o json")).unwrap();
        let worker = &report["workloads"][0];
        (worker["name"] == "worker" && worker["cut"] == 6 && worker["clean"] == 0).then_some(()).ok_or(report)
    });
    assert_has(&run(&t, report), &["deployment/worker counted 0 6", "6 pods lost work"]);
    assert_eq!(t.jobs_cut(), 6);

    let pod = t.scale("worker", 1).remove(0);
    t.start_job(&pod, Job::sleep());
    assert_refused(&t, "adopt deployment/worker", "dry run");
    run(&t, go_live);
    let mut adopting = start_and_agree(&t, adopt, 1);
    t.wait_state(&pod, "busy");
    holds_for(secs(5), "the job runs on", || t.is_working(&pod));
    t.end_jobs(&pod);
    assert!(eventually("adopt ends", || adopting.try_wait().unwrap()).success());
    wait_hooked(&t, "worker", 1);
    assert_eq!(t.jobs_cut(), 6);
}

/// A pod's spec that runs one of the real programs, on a cluster that has their image.
fn real_program(t: &Test, command: &[&str], redis: &str) -> Value {
    let environment = [("LEDGER", t.ledger_address().to_string()), ("REDIS_URL", format!("redis://{redis}"))];
    json!({
        "terminationGracePeriodSeconds": 1, "dnsPolicy": "Default",
        "volumes": [{"name": "programs", "hostPath": {"path": real_programs().join("usr")}}],
        "containers": [{
            "name": "app", "image": "workers:test", "command": command, "workingDir": "/app",
            "volumeMounts": [{"name": "programs", "mountPath": "/usr", "readOnly": true}],
            "env": environment.map(|(name, value)| json!({"name": name, "value": value})),
        }],
    })
}

#[test]
fn the_readmes_path_takes_three_home_made_workers_in_mid_job_to_counted_and_loses_none() {
    real_programs();
    let t = Setup::private(1).without_chart().start();
    let [dry_run, label, report, doctor, go_live, adopt] = &commands(&t);
    assert!(
        Command::new(repository("tests/workers/load-image.sh"))
            .env("CLUSTER_DIR", t.cluster_dir())
            .status()
            .unwrap()
            .success()
    );
    let mut spec = real_program(&t, &["redis-server", "--protected-mode", "no", "--save", ""], "127.0.0.1");
    spec["containers"][0]["startupProbe"] =
        json!({"tcpSocket": {"port": 6379}, "periodSeconds": 1, "failureThreshold": 240});
    let metadata = json!({"name": "broker", "labels": {"idlefirst.io/mode": "off"}});
    t.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    let redis = std::net::SocketAddr::new(t.wait_ready("broker").ip().unwrap(), 6379).to_string();
    let push =
        |style: &str, kinds: &[&str]| t.exec("broker", &[&["python3", "chores.py", "push", style], kinds].concat());
    for style in STYLES {
        let template = json!({"metadata": {"labels": {"app": style}}, "spec": real_program(&t, &["python3", "chores.py", style], &redis)});
        let spec = json!({"selector": {"matchLabels": {"app": style}}, "template": template});
        t.apply_object(
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": style}, "spec": spec}),
        );
        push(style, &["sleep-0.2", "fail", "sleep-0.5", "sleep-0.2", "sleep-0.3", "fail", "sleep-0.2", "wait"]);
    }
    let old = STYLES.map(|style| t.settled(style).remove(0));
    eventually("each is in its long job", || old.iter().all(|pod| t.runs(pod).len() == 6));

    for line in [dry_run, label, report] {
        run(&t, line);
    }
    let advice = String::from_utf8(shell(&t, doctor).output().unwrap().stdout).unwrap();
    assert_eq!(advice.matches("7 paired, of which 2 failed, and 1 still open").count(), 3, "{advice}");
    assert!(!advice.contains("Not sure"), "{advice}");
    run(&t, go_live);
    let mut adopting = start_and_agree(&t, adopt, 1 + STYLES.len());
    eventually("their logs show their jobs", || old.iter().all(|pod| t.agent_view(pod)["reason"] == "logs: 1"));
    holds_for(secs(15), "the jobs outlast idle-after", || old.iter().all(|pod| t.is_working(pod)));
    old.iter().for_each(|pod| t.end_jobs(pod));
    assert!(eventually("adopt ends", || adopting.try_wait().unwrap()).success());

    let new = STYLES.map(|style| {
        eventually("only its new pod is left", || t.pods(&format!("app={style}")).len() == 1);
        push(style, &["fail", "wait"]);
        t.settled(style).remove(0)
    });
    for pod in &new {
        eventually("it is in its job", || t.is_working(pod));
        eventually("that job alone is counted", || t.agent_view(pod)["reason"] == "logs: 1");
        assert_eq!(t.agent_view(pod)["coverage"], "counted");
        t.delete(pod);
    }
    holds_for(secs(5), "the drains wait", || new.iter().all(|pod| t.is_working(pod)));
    new.iter().for_each(|pod| t.end_jobs(pod));
    assert_eq!(t.jobs_cut(), 0);
}
