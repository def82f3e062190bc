//! `status` and `why`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use idlefirst_tests::*;

use super::{assert_has, assert_refused, plugin, printed, status_rows};

#[test]
fn the_replica_set_deletes_in_the_order_that_status_shows() {
    let t = Setup::shared().weight(2).start();
    let probe = json!({"httpGet": {"path": "/healthz", "port": WORKER_PORT}, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 60});
    let pods = t.worker("w").gauge().container(json!({"readinessProbe": probe})).deployment(5);
    for (index, pod) in pods.iter().enumerate() {
        (index < 2).then(|| t.start_job(pod, Job::sleep()));
        t.wait_state(pod, if index < 2 { "busy" } else { "idle" });
    }
    t.http(&pods[0], WORKER_PORT, "GET", "/sicken").unwrap();
    t.wait_pod(&pods[0], "is not Ready", |pod| !pod.is_ready());
    t.patch::<Pod>(&pods[2], json!({"metadata": {"annotations": {COST: "2000000000"}}}));

    let mut gone = Vec::new();
    for replicas in (1..pods.len()).rev() {
        let mut shown = status_rows(&t, "");
        shown.retain(|row| row["order"].is_u64());
        assert!(shown.iter().zip(1..).all(|(row, place)| row["order"] == place), "{shown:?}");
        let staying = t.scale("w", replicas);
        let victim = shown.iter().find(|row| !staying.iter().any(|pod| row["name"] == **pod)).unwrap();
        // The two idle pods may tie, and other tests' pods can change their nodes' ranks at any moment.
        let has_moved = |row: &Value| {
            t.get::<Pod>(row["name"].as_str().unwrap()).is_some_and(|pod| json!(pod.cost()) != row["cost"])
        };
        let is_open =
            victim["state"] == shown[0]["state"] && (victim["cost"] == shown[0]["cost"] || shown.iter().any(has_moved));
        assert!(*victim == shown[0] || is_open, "{victim} went, of {shown:#?}");
        gone.push(victim["name"].as_str().unwrap().to_owned());
    }
    assert_eq!([&gone[0], &gone[3]], [&pods[0], &pods[1]], "not Ready goes first, and busy goes after idle");
    assert_eq!(t.jobs_cut(), 0);
}

#[test]
fn a_drain_can_be_followed_by_someone_who_may_read_only_its_namespace() {
    let t = Test::shared();
    t.patch_namespace(json!({"metadata": {"annotations": {"idlefirst.io/drain-timeout": "2h"}}}));
    t.apply(
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: reader}\n\
         rules: [{apiGroups: [''], resources: [pods], verbs: [get, list, watch]}]\n---\n\
         apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\nmetadata: {name: reader}\n\
         roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}\nsubjects: [{kind: User, name: reader}]",
    );
    let pod = t.worker("w").gauge().set("stop", "signal:TSTP").uninjected().deployment(1).remove(0);
    t.wait_state(&pod, "idle");
    let mut watch = t.command("timeout");
    watch.arg("300").arg(repository("target/debug/kubectl-idlefirst"));
    let mut watch =
        watch.args(["status", "--watch", "--as=reader", "-n", &t.namespace]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut watch_shows =
        |words: &str| assert!(lines.any(|line| line.contains(&pod) && line.contains(words)), "{words}");
    watch_shows(" idle ");

    t.start_job(&pod, Job::sleep());
    watch_shows("gauge: 1");
    let why = printed(&t, &format!("why {pod}"));
    assert_has(
        &why,
        &[
            "Readings: gauge 1",
            "drain-timeout 2h the namespace",
            "cpu off default",
            "idle-after 1s the pod's annotation",
        ],
    );
    assert_has(&why, &["by SIGTSTP", "2h at most", "for being busy", "holds its node until"]);
    assert_has(
        &printed(&t, &format!("why pod/{pod} --as=reader")),
        &["busy for", "None live", "from the pod's annotation"],
    );
    let (_, nodes, note) = plugin(&t, "status --nodes --as=reader");
    assert_has(&nodes, &[&format!("{} held 1 0 0 {}/{pod}", t.pod(&pod).node(), t.namespace)]);
    assert_has(&note, &["others may hold these nodes too"]);
    let (code, _, note) = plugin(&t, "doctor --as=reader");
    assert_eq!(code, 0);
    assert_has(&note, &["for want of permission to list deployments"]);

    t.delete(&pod);
    watch_shows(" of 2h");
    assert_has(&printed(&t, "status -o wide"), &["of 2h job yes"]);
    assert_has(&printed(&t, &format!("why {pod}")), &["It is terminating", "waiting for the work to end (gauge: 1)"]);
    assert_has(&printed(&t, "status -o yaml -l app=w"), &["drain: since:"]);

    assert_refused(&t, "status -A --as=reader", "no permission to list pods cluster-wide");
    assert_refused(&t, "status --as=nobody", "no permission to list pods in namespace");
    assert_refused(&t, "status -l a==b==c", "cannot list pods");
    assert_refused(&t, "why w", "no pod w in namespace");

    // The watch ends at its next line, once nobody reads it.
    drop(lines);
    assert_eq!(t.jobs_cut(), 0);
    t.wait_gone(&pod);
    assert!(watch.wait().unwrap().success());
}
