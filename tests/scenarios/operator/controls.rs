//! `hold`, `release`, `pause` and a namespace's caps.

use idlefirst_tests::*;

use super::{assert_has, assert_refused, finding, follow, plugin, printed, status_rows};

fn start_protected(t: &Test, pod: &str) {
    t.start_job(pod, Job::sleep());
    t.wait_pod(pod, "is protected", Pod::is_protected);
}

fn wait_unprotected(t: &Test, pod: &str) {
    t.wait_pod(pod, "is not protected", |pod| !pod.is_protected());
}

#[test]
fn a_hold_protects_an_idle_pod_until_it_lapses_or_is_ended() {
    let t = Test::shared();
    let pod = t.worker("w").holds().unset("protect-after").pod();
    t.wait_state(&pod, "idle");
    assert_refused(&t, "hold none --for 1h", "no pod none");
    assert_refused(&t, "hold w --for 2", "needs a unit");
    t.kubectl(&["create", "role", "read", "--verb=get,list", "--resource=pods"]);
    t.kubectl(&["create", "rolebinding", "read", "--role=read", "--user=reader"]);
    for command in ["hold w --for 1h", "release w --yes"] {
        eventually("it is refused", || {
            plugin(&t, &format!("{command} --as=reader")).2.contains("no permission to patch pods")
        });
    }
    printed(&t, "hold w --for 1h --dry-run");
    assert_eq!(t.pod(&pod).annotation("idlefirst.io/busy-until"), None);

    let history = t.history();
    printed(&t, "hold w --for 15s");
    history.when(&pod, std::time::UNIX_EPOCH, |change| change.pod.is_protected());
    assert!(!t.wait_state(&pod, "idle").is_protected());

    printed(&t, "hold w --for 2h --reason=heap\u{1b}[2Jdump");
    t.wait_pod(&pod, "is protected", Pod::is_protected);
    for text in [printed(&t, "why w"), t.wait_event(&pod, "dump")] {
        assert!(text.contains("[2Jdump") && !text.contains('\u{1b}'), "{text}");
    }
    t.delete(&pod);
    holds_for(secs(6), "the drain waits", || t.exists(&pod));
    printed(&t, "unhold w");
    t.wait_gone(&pod);
}

#[test]
fn the_release_that_why_prints_ends_a_drain_and_one_of_a_running_pod_lapses() {
    let t = Test::shared();
    let [stuck, running] = ["stuck", "running"].map(|name| t.worker(name).gauge().arg("--on-term=ignore").pod());
    [&stuck, &running].into_iter().for_each(|pod| start_protected(&t, pod));
    t.delete(&stuck);
    t.wait_draining(&stuck);
    let why = printed(&t, "why stuck");
    assert_has(&why, &["It holds its node while it drains"]);
    let fix = why
        .lines()
        .find_map(|line| line.split_once("kubectl idlefirst release -n "))
        .and_then(|(_, rest)| rest.split(' ').nth(1))
        .unwrap();
    let (code, _, said) = plugin(&t, &format!("release {fix}"));
    assert_has(&format!("{code} {said}"), &["1 at risk", "stuck is busy", "pass --yes"]);
    assert!(t.pod(&stuck).is_protected());
    printed(&t, &format!("release {fix} --yes"));
    t.wait_gone(&stuck);
    assert_has(&t.wait_event(&stuck, "WorkCut"), &["released"]);

    assert!(t.plugin(&["release", &running, "-n", &t.namespace], "y\n").status.success());
    holds_for(secs(3), "it is not protected", || !t.pod(&running).is_protected());
    assert_eq!(status_rows(&t, "")[0]["released"], true);
    t.end_jobs(&running);
    t.wait_state(&running, "idle");
    start_protected(&t, &running);
    assert_eq!(t.workers_cut(), [stuck]);
}

#[test]
fn a_hold_says_at_once_that_a_services_drain_is_shorter() {
    let t = Test::shared();
    t.worker("w").mode("service").set("drain-timeout", "20s").pod();
    assert_has(&printed(&t, "hold w --for 2h"), &["held until", "a deletion waits for it for only 20s"]);
    assert!(!printed(&t, "hold w --for 10s").contains("deletion"));
}

#[test]
fn a_workloads_release_and_a_namespaces_pause_end_only_their_own_drains() {
    let t = Test::shared();
    t.patch_namespace(json!({"metadata": {"annotations": {"idlefirst.io/max-protect-for": "6h"}}}));
    let caps = || t.kubectl(&["get", "namespace", &t.namespace, "-o", "jsonpath={.metadata.annotations}"]);
    let own_caps = caps();
    let [first, second] = ["first", "second"].map(|name| t.worker(name).gauge().deployment(1).remove(0));
    let running = t.worker("running").gauge().pod();
    [&first, &second, &running].into_iter().for_each(|pod| start_protected(&t, pod));
    t.kubectl(&["delete", "deployments", "--all"]);
    [&first, &second].into_iter().for_each(|pod| t.wait_draining(pod));

    assert_refused(&t, "release deployment/none --yes", "deployment/none has no managed pod");
    assert_has(&printed(&t, "release deploy/first --yes"), &["1 pod released"]);
    t.wait_gone(&first);
    assert_has(&plugin(&t, "pause").2, &["End the drain of 1 pod?", "pass --yes"]);
    assert!(t.is_working(&second));
    for _ in 0..2 {
        printed(&t, "pause --yes");
    }
    t.wait_gone(&second);
    wait_unprotected(&t, &running);
    let system = ["get", "configmaps", "idlefirst-pause", "--ignore-not-found", "-n", SYSTEM_NAMESPACE];
    assert_eq!(t.kubectl(&system), "", "the cluster is not paused");

    follow(&t, &finding(&t, "", "paused", &t.namespace), "Run ");
    assert_eq!(caps(), own_caps);
    t.wait_pod(&running, "is protected again", Pod::is_protected);
    assert_eq!(t.workers_cut(), [first, second]);
}

#[test]
fn a_namespaces_caps_bind_its_pods() {
    let t = Test::shared();
    let early = t.worker("early").gauge().pod();
    t.patch_namespace(json!({"metadata": {"annotations": {"idlefirst.io/max-drain-timeout": "4s", "idlefirst.io/max-protect-for": "5s"}}}));
    t.start_job(&early, Job::sleep());
    t.wait_event(&early, "ProtectionExpired");
    assert_has(&printed(&t, "why early"), &["4s at most"]);
    t.delete(&early);
    t.wait_gone(&early);
    eventually("a new pod's grace is capped", || {
        let admitted = t.admit(&t.worker("late").set("drain-timeout", "9h").template()).unwrap();
        admitted.pod["spec"]["terminationGracePeriodSeconds"] == 7
    });
    assert_eq!(t.workers_cut(), [early]);
}

#[test]
fn a_pause_outlasts_restarts_and_a_node_is_freed_by_its_release() {
    let t = Setup::private(1).value("controller.replicas=1").start();
    t.patch_node("node1", json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}}));
    let node_is_protected = || t.nodes()[0].annotations().contains_key(DO_NOT_DISRUPT);
    let [busy, draining] = ["busy", "draining"].map(|name| t.worker(name).gauge().pod());
    let bare = t.worker("bare").gauge().unhooked_pod();
    [&busy, &draining, &bare].into_iter().for_each(|pod| start_protected(&t, pod));
    t.delete(&draining);
    eventually("the node is protected for the drain", node_is_protected);
    eventually("the guard refuses", || t.would_refuse_eviction(&bare));

    assert_has(&String::from_utf8_lossy(&t.plugin(&["pause", "--as=nobody"], "").stderr), &["no permission"]);
    let asked = t.plugin(&["pause"], "");
    assert!(!asked.status.success() && String::from_utf8_lossy(&asked.stderr).contains("is draining"), "{asked:?}");
    assert!(t.plugin(&["pause"], "y\n").status.success());
    t.wait_gone(&draining);
    wait_unprotected(&t, &busy);
    eventually("the node is free", || !node_is_protected());
    t.restart_agent("node1");
    t.kubectl(&["delete", "pods", "-n", SYSTEM_NAMESPACE, "-l", "app.kubernetes.io/component=controller"]);
    eventually("a controller is ready", || t.system_pods("controller").iter().any(Pod::is_ready));
    holds_for(secs(4), "it stays paused", || {
        !t.pod(&busy).is_protected()
            && !t.would_refuse_eviction(&bare)
            && !t.admit(&t.worker("new").template()).unwrap().has_hook()
    });
    let fix = finding(&t, "", "paused", "Cluster");
    assert_refused(&t, "resume", "the whole cluster is paused");
    follow(&t, &fix, "Run ");
    t.wait_pod(&busy, "is protected again", Pod::is_protected);
    eventually("pods are injected again", || t.admit(&t.worker("new").template()).unwrap().has_hook());

    assert_refused(&t, "release node/none --yes", "no node none");
    t.delete(&busy);
    assert_has(&printed(&t, "release node/node1 --yes"), &["2 pods released"]);
    t.wait_gone(&busy);
    wait_unprotected(&t, &bare);

    // As a host-network pod would, from the address of the kubelet's probes.
    let crowd = "for n in $(seq 600); do exec {fd}<>/dev/tcp/127.0.0.1/9477; done; \
        exec 3<>/dev/tcp/127.0.0.1/9477; printf 'GET /healthz HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3";
    assert_has(&t.on_node("node1", crowd), &["200 OK"]);

    t.stop_agents();
    assert_has(&printed(&t, "report -o json"), &[r#""nodesNotAnswering": [ "node1" ]"#]);
    assert_eq!(t.workers_cut(), [busy, draining]);
}
