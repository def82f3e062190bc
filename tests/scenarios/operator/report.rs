//! `report` agrees with the ledger, whatever has gone or restarted since.

use std::time::SystemTime;

use idlefirst_core::history::{Date, slots};
use idlefirst_tests::*;

use super::{assert_has, follow, plugin, printed};

const HISTORY: &str = "app.kubernetes.io/name=idlefirst,app.kubernetes.io/component=history";

fn row(t: &Test, workload: &str) -> Value {
    let report: Value = serde_json::from_str(&printed(t, "report -o json")).unwrap();
    report["workloads"].as_array().unwrap().iter().find(|row| row["name"] == workload).cloned().unwrap_or_default()
}

/// Saved, cut and unverified.
#[track_caller]
fn wait_counts(t: &Test, workload: &str, counts: [usize; 3]) {
    eventually(&format!("the report has {counts:?} for {workload}"), || {
        let row = row(t, workload);
        if json!([row["saved"], row["cut"], row["unverified"]]) == json!(counts) { Ok(()) } else { Err(row) }
    });
}

/// It asks the agent, since a dry run publishes nothing.
fn make_busy(t: &Test, pods: &[String]) {
    for pod in pods {
        t.start_job(pod, Job::sleep());
        eventually(&format!("{pod} is busy"), || t.agent_view(pod)["state"] == "busy");
    }
}

fn scale_to_zero(t: &Test, deployment: &str) {
    t.kubectl(&["scale", "-n", &t.namespace, &format!("deployment/{deployment}"), "--replicas=0"]);
}

/// Deletes a busy pod that has no hook.
fn cut_one(t: &Test) {
    let pod = t.worker("plain").gauge().unhooked_pod();
    make_busy(t, std::slice::from_ref(&pod));
    t.delete(&pod);
    t.wait_gone(&pod);
}

fn history_writes(t: &Test) -> usize {
    t.api_writes("idlefirst-agent").iter().filter(|write| write["objectRef"]["resource"] == "configmaps").count()
}

#[test]
fn the_report_outlives_a_dry_run_a_restart_of_every_part_and_the_nodes() {
    let t = Setup::private(2).value("controller.replicas=1").value("dryRun=true").start();
    let pods = t.worker("worker").gauge().uninjected().on_node("node2").deployment(2);
    let blind = t.worker("blind").uninjected().on_node("node1").deployment(1);
    make_busy(&t, &pods);
    t.start_job(&blind[0], Job::sleep());
    ["worker", "blind"].into_iter().for_each(|deployment| scale_to_zero(&t, deployment));
    wait_counts(&t, "worker", [0, 2, 0]);
    wait_counts(&t, "blind", [0, 0, 1]);
    let text = printed(&t, "report");
    assert_has(&text, &["2 pods lost it in a dry run", "1 pod ended unverified", "jobs of deployment/blind,"]);
    assert_eq!(row(&t, "blind")["coverage"], "cpu-only");

    t.install(&["controller.replicas=1"]);
    eventually("pods are injected", || t.admit(&t.worker("new").uninjected().template()).unwrap().has_hook());
    let pods = t.scale("worker", 3);
    make_busy(&t, &pods);
    t.patch_node("node2", json!({"spec": {"unschedulable": true}}));
    scale_to_zero(&t, "worker");
    pods.iter().for_each(|pod| t.wait_draining(pod));
    t.end_jobs(&pods[0]);
    t.wait_gone(&pods[0]);
    t.kubectl(&["delete", "pods", "--all", "-n", SYSTEM_NAMESPACE]);
    t.wait_draining(&pods[1]);
    t.end_jobs(&pods[1]);
    t.wait_gone(&pods[1]);
    wait_counts(&t, "worker", [2, 2, 0]);
    eventually("the leaving node's agent has stored its results", || {
        let unsaved = t.agent_get("node2", "/v1/workloads").json()["recent"]["unsaved"].take();
        unsaved.as_array().unwrap().iter().all(|batch| batch["pods"] == json!({}))
    });

    // The last pod goes down with its node, where nobody sees its end.
    t.remove_node("node2");
    t.stop_agents();
    wait_counts(&t, "worker", [2, 2, 1]);
    let (worker, cut) = (row(&t, "worker"), t.cut_runs());
    let runs: Vec<_> = t.records().runs.into_iter().filter(|run| run.worker.starts_with("worker-")).collect();
    assert_eq!((runs.len(), runs.iter().filter(|run| run.finished.is_some()).count(), cut.len()), (5, 2, 4));
    assert_eq!(json!([worker["clean"], worker["cutInDryRun"], worker["deletedWhileBusy"]]), json!([2, 2, 5]));
    let seconds = |field: &str| worker[field].as_f64().unwrap();
    assert!(seconds("workLostSeconds") > 0.0 && seconds("nodeHeldSeconds") > 0.0, "{worker}");
    assert!(seconds("nodeHeldSeconds") <= seconds("permanentProtectionSeconds"), "{worker}");
}

#[test]
fn a_history_that_cannot_be_read_is_left_and_named_and_counting_goes_on() {
    let t = Setup::private(1).audit().value("controller.enabled=false").start();
    let in_system = |words: &str| t.kubectl(&words.split(' ').chain(["-n", SYSTEM_NAMESPACE]).collect::<Vec<_>>());
    let [today, tomorrow] =
        [0, 24 * 3600].map(|ahead| slots::names(Date::of((SystemTime::now() + secs(ahead)).into())));
    let unreadable = [(&today[0], r#"{"v":1,"sin"#), (&tomorrow[0], r#"{"v":2}"#)];
    for (name, text) in unreadable {
        in_system(&format!("create configmap {name} --from-literal=day.json={text}"));
    }
    let resting = t.worker("resting").pod();
    t.wait_state(&resting, "idle");
    eventually("time is counted", || row(&t, "resting")["permanentProtectionSeconds"].as_f64() >= Some(10.0));
    assert_eq!(history_writes(&t), 0, "a cluster at rest writes nothing");
    follow(&t, &printed(&t, "report").replace("doctor", "doctor --fail-on error"), "count them: ");

    cut_one(&t);
    wait_counts(&t, "plain", [0, 1, 0]);
    t.restart_agent("node1");
    wait_counts(&t, "plain", [0, 1, 0]);
    let (_, _, warnings) = plugin(&t, "report");
    assert_has(
        &warnings,
        &[&format!("{}, which is damaged", today[0]), &format!("{}, which has format 2", tomorrow[0])],
    );
    for (name, text) in unreadable {
        assert_eq!(in_system(&format!(r"get configmap {name} -o jsonpath={{.data.day\.json}}")).trim(), text);
    }

    let as_agent = format!("--as=system:serviceaccount:{SYSTEM_NAMESPACE}:idlefirst-agent");
    let may = |verb: &str, name: &str| {
        let words = ["auth", "can-i", verb, &format!("configmaps/{name}"), "-n", SYSTEM_NAMESPACE, &as_agent];
        t.command("kubectl").args(words).output().unwrap().status.success()
    };
    let last = "idlefirst-history-63";
    assert_eq!([may("create", last), may("delete", last), may("create", "idlefirst-pause")], [true, false, false]);

    // Someone who may ask the agents, and may not read ConfigMaps.
    in_system("create role asks --verb=get,list --resource=pods,pods/proxy");
    in_system("create rolebinding asks --role=asks --user=sam");
    let (code, shown, warnings) = plugin(&t, "report --as sam");
    assert!(code == 0 && shown.contains("pod/resting") && !shown.contains("pod/plain"), "{shown}{warnings}");
    assert_has(&warnings, &["no permission to list configmaps"]);

    in_system("delete rolebinding idlefirst-history");
    cut_one(&t);
    eventually("the refusal is told", || plugin(&t, "report").2.contains("cannot write the history"));
    wait_counts(&t, "plain", [0, 2, 0]);
    t.install(&["controller.enabled=false"]);
    eventually("the agent writes again", || !plugin(&t, "report").2.contains("cannot write the history"));

    t.helm(&["uninstall", "idlefirst"]);
    t.install(&["controller.enabled=false"]);
    wait_counts(&t, "plain", [0, t.jobs_cut(), 0]);
    in_system(&format!("delete configmaps -l {HISTORY}"));
    assert_eq!(row(&t, "plain"), Value::Null);
}

#[test]
fn the_report_outlives_a_rollback_to_0_2_and_the_upgrade_after_it() {
    let (t, values) = (Setup::private(1).without_chart().start(), &["controller.enabled=false"]);
    t.install_released(RELEASES[1], values);
    t.install(values);
    cut_one(&t);
    wait_counts(&t, "plain", [0, 1, 0]);
    eventually("it is stored", || {
        t.kubectl(&["get", "configmaps", "-n", SYSTEM_NAMESPACE, "-l", HISTORY, "-o", "yaml"]).contains(r#""cut":1"#)
    });

    t.helm(&["rollback", "idlefirst", "1", "--wait"]);
    eventually("0.2 runs", || json!(t.agent("node1").spec)["containers"][0]["image"] == RELEASED_IMAGE);
    cut_one(&t);
    wait_counts(&t, "plain", [0, t.jobs_cut(), 0]);

    // The agent of 0.2 has stored nothing, so its one count goes with it.
    t.install(values);
    eventually("this build runs", || json!(t.agent("node1").spec)["containers"][0]["image"] == image());
    cut_one(&t);
    wait_counts(&t, "plain", [0, 2, 0]);
    assert_eq!(t.jobs_cut(), 3);
}

#[test]
fn agents_that_write_at_the_same_moment_lose_no_count() {
    let (t, nodes) = (Setup::private(1).fleet().value("controller.enabled=false").start(), 12);
    let fleet = t.fleet(|_| secs(0));
    (0..nodes).for_each(|node| fleet.add_node(&format!("fleet-{node}"), "200m"));
    t.worker("w").cpu("100m").in_fleet().uninjected().deployment(0);
    t.kubectl(&["scale", "-n", &t.namespace, "deployment/w", &format!("--replicas={}", 2 * nodes)]);
    let pods = t.settled("w");
    pods.iter().for_each(|pod| drop(t.wait_state(pod, "idle")));
    scale_to_zero(&t, "w");
    eventually("every pod is deleted", || t.pods("").iter().all(Pod::is_terminating));
    t.kubectl(&["delete", "pods", "-n", &t.namespace, "--all", "--force", "--wait=false"]);

    // The plugin cannot reach these agents, so it has only what they have stored.
    eventually("each pod has its result stored", || {
        let stored = t.kubectl(&["get", "configmaps", "-n", SYSTEM_NAMESPACE, "-l", HISTORY, "-o", "yaml"]);
        let row = row(&t, "w");
        let ended: u64 = ["clean", "cut", "unverified"].iter().filter_map(|result| row[result].as_u64()).sum();
        if ended == pods.len() as u64 && !stored.contains("awaited") { Ok(()) } else { Err(stored) }
    });
    let is_conflict =
        |write: &&Value| write["objectRef"]["resource"] == "configmaps" && write["responseStatus"]["code"] == 409;
    let conflicts = t.api_writes("idlefirst-agent").iter().filter(is_conflict).count();
    announce(&format!("{nodes} agents: {} writes of the history, {conflicts} in conflict", history_writes(&t)));
}
