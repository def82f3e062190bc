//! From each release to this build and back, under busy pods that keep the hooks and sidecars that they started with.

use std::collections::BTreeSet;
use std::path::Path;

use idlefirst_tests::*;

const VALUES: &[&str] = &["controller.replicas=1"];

#[test]
fn an_upgrade_from_0_1_and_back_cuts_no_job_drops_no_protection_and_loses_no_name() {
    upgrade_and_roll_back(RELEASES[0]);
}

#[test]
fn an_upgrade_from_0_2_and_back_cuts_no_job_drops_no_protection_and_loses_no_name() {
    upgrade_and_roll_back(RELEASES[1]);
}

fn upgrade_and_roll_back(release: &str) {
    let t = Setup::private(1).without_chart().start();
    t.install_released(release, VALUES);
    // Work was protected from its start in 0.1, which has no such setting.
    let worker = |name| match t.worker(name).uninjected() {
        worker if release == RELEASES[0] => worker.unset("protect-after"),
        worker => worker,
    };
    let pods = [
        worker("draining").gauge().create_pod(),
        worker("held").holds().create_pod(),
        worker("stopped").gauge().set("stop", "signal:TSTP").create_pod(),
        worker("stubborn").gauge().arg("--on-term=ignore").create_pod(),
    ];
    let [draining, _, stopped, stubborn] = &pods;
    let control = worker("control").stock().pod();
    t.start_job(&control, Job::sleep());
    for pod in &pods {
        t.start_job(pod, Job::sleep());
        let spec = json!(t.wait_pod(pod, "is protected", Pod::is_protected).spec);
        assert_eq!(spec["initContainers"][0]["image"], RELEASED_IMAGE);
    }
    t.delete(draining);
    t.wait_event(draining, "Draining");
    let (old_json, old_series) =
        (json_shown(&t, &released(release, "target/debug/kubectl-idlefirst")), series_served(&t));
    let history = t.history();

    t.install(VALUES);
    wait_running(&t, &image());
    assert!(t.admit(&worker("new").template()).unwrap().has_hook());
    // Its series start with the first call, and the upgrade's own may have reached the old replica.
    t.webhooks().post("/check", t.review(json!({}))).unwrap();
    eventually("every JSON field is still there", || {
        let missing = missing_fields(&old_json, &json_shown(&t, &repository("target/debug/kubectl-idlefirst")));
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    });
    eventually("every series is still there", || {
        let missing = &old_series - &series_served(&t);
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    });

    pods.iter().chain([&control]).for_each(|pod| t.delete(pod));
    pods.iter().for_each(|pod| t.wait_draining(pod));
    t.wait_gone(&control);
    holds_for(secs(6), "the jobs outlast their grace", || pods.iter().all(|pod| t.is_working(pod)));
    for pod in &pods {
        let versions = history.of(pod);
        assert!(!versions.is_empty() && versions.iter().all(|version| version.pod.is_protected()), "{versions:#?}");
        t.end_jobs(pod);
    }
    // Only the new agent can send these, and only if it has understood the old hooks.
    for pod in &pods {
        t.wait_event(pod, "Drained");
        t.wait_gone(pod);
    }
    t.wait_event(stubborn, "GraceEnforced");
    assert_eq!(t.notes(stopped), ["up", "signal TSTP", "signal TERM"]);
    roll_back_under_new_pods(&t, &history);
    assert_eq!(t.workers_cut(), [control]);
}

fn roll_back_under_new_pods(t: &Test, history: &History) {
    let worker = |name| t.worker(name).unset("protect-after").uninjected();
    let pods = [
        worker("new-draining").gauge().create_pod(),
        worker("new-gauge").gauge().create_pod(),
        worker("new-labelled").sees_light_jobs().create_pod(),
        worker("new-held").holds().set("protect-after", "0s").create_pod(),
    ];
    for pod in &pods {
        t.start_job(pod, if pod == "new-labelled" { Job::light() } else { Job::sleep() });
        t.wait_pod(pod, "is protected", Pod::is_protected);
    }
    t.delete(&pods[0]);
    t.wait_draining(&pods[0]);

    t.helm(&["rollback", "idlefirst", "1", "--wait"]);
    wait_running(t, RELEASED_IMAGE);
    pods.iter().for_each(|pod| t.delete(pod));
    holds_for(secs(8), "the jobs outlast their grace", || pods.iter().all(|pod| t.is_working(pod)));
    for pod in &pods {
        let versions = history.of(pod);
        let mut since_protected = versions.iter().skip_while(|version| !version.pod.is_protected());
        assert!(since_protected.all(|version| version.pod.is_protected()), "{versions:#?}");
        t.end_jobs(pod);
    }
    pods.iter().for_each(|pod| t.wait_gone(pod));
}

fn wait_running(t: &Test, image: &str) {
    eventually(&format!("only {image} runs"), || {
        let parts = [t.system_pods("agent"), t.system_pods("controller")].concat();
        parts.len() == 2 && parts.iter().all(|pod| pod.is_ready() && json!(pod.spec)["containers"][0]["image"] == image)
    });
}

/// What the agent and the plugin say of the pods.
fn json_shown(t: &Test, plugin: &Path) -> Value {
    let printed = |command: &str| {
        let words: Vec<_> = command.split(' ').chain(["-o", "json"]).collect();
        let output = t.plugin_at(plugin, &words, "");
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{command}: {output:?}"))
    };
    let commands = ["status", "status --nodes", "why draining", "doctor"];
    json!({
        "node": t.agent_get("node1", "/v1/pods").json(),
        "pod": t.agent_view("draining"),
        "presets": printed("presets airflow"),
        "plugin": Value::from_iter(commands.map(|command| (command, printed(&format!("{command} -n {}", t.namespace))))),
    })
}

/// Each with its labels, and each metric's type.
fn series_served(t: &Test) -> BTreeSet<String> {
    let pages = t.agent_get("node1", "/metrics").body + &t.controller_metrics(&t.controllers()[0]);
    let name = |line: &str| match line.strip_prefix('#') {
        Some(comment) => comment.starts_with(" TYPE").then(|| line.to_owned()),
        None => line.split(' ').next().map(str::to_owned),
    };
    pages.lines().filter_map(name).collect()
}
